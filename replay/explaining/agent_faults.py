"""The agent's part in how a run ended, and the command that lets its owner see that again."""

import shlex
from functools import cached_property

from sandreel.actors.watch import brief
from sandreel.events.agent import IdleKilled
from sandreel.events.gateway import ExchangeEnded, ExchangeRequested
from sandreel.events.life import IterationStarted
from sandreel.events.tally import Tally
from sandreel.replay.explaining.evidence import Evidence
from sandreel.replay.explaining.explanation import Explanation, OpenTool, most_telling
from sandreel.replay.explaining.tool_history import OUTPUT, ToldCall
from sandreel.replay.logs.finding import name_of
from sandreel.replay.rerunning.turns import Turns
from sandreel.replay.wording import call_of, gist, some_of

_OF_THE_AGENT = (
    *(None, "agent", "context", "no_progress", "output", "idle_timeout", "check"),
    *("failure_signal", "question", "budget", "limit", "cancelled"),
)
"""Ends that the agent's calls may explain. They say nothing of a conflict, or of a refused key."""


class AgentFaults:
    """`hung` says that a time budget ended an agent which had long made no progress."""

    def __init__(self, found: Explanation, evidence: Evidence, tally: Tally, hung: bool) -> None:
        self._found, self._evidence, self._tally = found, evidence, tally
        self._kind = found.error.kind if found.error else None
        self._run = name_of(evidence.log)
        idle = evidence.causes.last.get(IdleKilled)
        killed_in_call = bool(
            idle
            and idle.seq > evidence.causes.latest(IterationStarted)
            and isinstance(idle.event, IdleKilled)
            and idle.event.tool
        )
        self._hung_in_call = killed_in_call or (hung and found.open_tool is not None)

    @cached_property
    def _turns(self) -> Turns:
        return Turns(self._evidence.log, self._found.iteration or 0)

    def explain(self) -> None:
        """Calls that fail on the way are part of any job, so one that got done is spared them."""
        found, evidence, outcome = self._found, self._evidence, self._tally.outcome
        if evidence.full_contexts:
            found.context = self._context()
        changed = outcome and any(one.changed or one.commits for one in outcome.iterations)
        if found.status == "completed" and (changed or (outcome and outcome.output is not None)):
            return
        found.failing_tests = evidence.failing_tests
        if found.status != "completed":
            found.open_in_subagents = evidence.tools.stuck_in_subagents
        if self._hung_in_call and not found.open_in_subagents:
            self._find_hung_call_in_record()
        if self._kind in _OF_THE_AGENT:
            found.failed_calls, found.repeated_calls = (
                evidence.tools.failed,
                evidence.tools.repeated,
            )
        found.next = self._remedies()

    def _context(self) -> str:
        evidence = self._evidence
        numbers = [str(number) for number in evidence.full_contexts]
        lines = [f"The model's context was full in iteration {some_of(numbers, 8)}."]
        if self._found.iteration in evidence.full_contexts:
            if evidence.context_tokens:
                lines[0] += f" Its largest exchange had {evidence.context_tokens:,} tokens."
            if call := evidence.tools.largest:
                lines.append(
                    f"The longest tool result had {call.output_size:,} characters: "
                    f"{gist(call_of(call.name, call.summary))} (event {call.seq})."
                )
            lines.append("Each iteration begins a new context, so allow more or split the task.")
        return "\n".join(lines)

    def _find_hung_call_in_record(self) -> None:
        """Some CLIs print no subagent's calls, and one prints a call only once it has returned."""
        found, evidence = self._found, self._evidence
        parent, causes = evidence.open_tool, evidence.causes
        if parent and parent.input and parent.input.shell:
            return
        if causes.latest(ExchangeRequested) > (seq := causes.latest(ExchangeEnded)):
            return  # The calls had returned, and it was the model that did not answer.
        for call in self._turns.last_calls():
            if evidence.tools.has_seen(call.id) or (parent and parent.name == call.name):
                continue
            summary = brief(call.text, OUTPUT)
            if parent:
                within = call_of(parent.name, gist(parent.text, 80))
                told = ToldCall(seq=seq, id=call.id, name=call.name, summary=summary, within=within)
                found.open_in_subagents.append(told)
            else:
                found.open_tool = OpenTool(seq, call.name, summary)

    def _remedies(self) -> list[str]:
        """The likeliest to help comes first, and a fork, which is paid for, comes last."""
        found, spec, kind = self._found, self._tally.spec, self._kind
        usual, shell = found.next, f"sandreel shell {self._run}"
        if found.status == "running" or kind == "hook":
            return [*usual, shell]
        if found.status in ("crashed", "cancelled", "damaged") or found.iteration is None:
            return usual
        if kind not in _OF_THE_AGENT:
            return usual
        look = filter(None, [self._look(spec.rules.check)])
        is_question = found.error and found.error.question and (spec.task or kind == "question")
        return [*usual, *look] if is_question else [*look, *usual]

    def _look(self, check: str | None) -> str | None:
        """The command that shows the fault again, for nothing."""
        found, shell = self._found, f"sandreel shell {self._run}"
        rerun = f"sandreel rerun {self._run} --iteration {found.iteration}"
        if self._kind == "check" and check:
            return f"{shell} -- {shlex.quote(check)}"
        if self._hung_in_call:
            return f"{rerun} --shell" if self._turns.can_rerun else shell
        if calls := most_telling(found.failed_calls or found.repeated_calls, 1):
            call, turns = calls[0], self._turns
            if call.iteration != found.iteration:
                turns = Turns(self._evidence.log, call.iteration)
            turn = turns.can_rerun and turns.turn_of(call.id, call.name, call.summary, latest=True)
            where = f"{self._run} --iteration {call.iteration}"
            return (
                f"sandreel rerun {where} --until {turn} --shell"
                if turn
                else f"sandreel shell {where}"
            )
        return rerun if self._kind == "agent" and self._turns.can_rerun else None
