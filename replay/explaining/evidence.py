"""How things stood at one event of a log: all that an explanation draws on, read in one pass."""

import re
from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path

from sandreel.actors.agent.adapters.catalog import CLIS
from sandreel.actors.agent.machine import AgentMachine
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.gateway import hosts
from sandreel.actors.landing.failing_tests import FailingTests, failing_tests
from sandreel.actors.watch import TAIL
from sandreel.events import agent, commands, fleet, gateway, landing, life, workspace
from sandreel.events.base import Event, Record
from sandreel.events.outcome import Iteration
from sandreel.events.reader import LogError
from sandreel.events.spec import RunSpec
from sandreel.events.tally import Tally
from sandreel.events.values import Failure
from sandreel.replay.debugging.states import Inspector, no_such_event
from sandreel.replay.explaining.causes import Causes
from sandreel.replay.explaining.tool_history import ToolHistory
from sandreel.replay.logs.fleet_tally import FleetTally
from sandreel.replay.logs.verdict import Verdict
from sandreel.replay.model.activities import (
    InputPrinted,
    OutputPrinted,
    ToolCall,
)
from sandreel.replay.model.agents import stream_format
from sandreel.replay.model.fold import RunModel
from sandreel.replay.sentences import output_sentence, sentence
from sandreel.replay.wording import call_of, gist

MOST_MEANINGS = 200
MOST_FAILURES = 20
# Where a failure first shows. What a stop has killed carries the stop's failure too.
_STOPS = (life.AbortRequested, fleet.FleetHalted)
_FAULTS = (
    agent.AgentFinished,
    agent.ExpansionFailed,
    workspace.SetupFinished,
    life.StepFailed,
    landing.CheckFinished,
    landing.LandingFinished,
    fleet.ScriptEnded,
)


def _of_a_view(update: InputPrinted | OutputPrinted) -> str:
    """What no event tells: a subagent's call, or a call's output so far."""
    call = update.call
    who, what = "a subagent" if call.subagent else "the agent", gist(call_of(call.name, call.text))
    if isinstance(update, InputPrinted):
        return f"{who} printed a call of {what}"
    return f"{who} printed output of {what}"


class Evidence:
    """A log up to event `seq`, or else as far as it can be read: `damage` says what is wrong."""

    def __init__(self, log: Path, seq: int | None, adapters: Sequence[Agent] = ()) -> None:
        self.log, self.causes = log, Causes(log)
        records = iter(self.causes.reader)
        self.record = next(records)
        first = self.record.event
        assert isinstance(first, life.RunStarted | fleet.FleetStarted)
        self.spec = spec = first.spec
        self.tally = Tally(spec) if isinstance(spec, RunSpec) else FleetTally(spec)
        self.model = RunModel(log, spec, "output") if isinstance(spec, RunSpec) else None
        self.inspector = Inspector(log, first, adapters)
        self.damage: str | None = None
        self.restarts: Counter[str] = Counter()
        self.words = self.stderr = ""
        self.members: dict[str, None] = {}
        self.silence = 0.0
        """For how long the agent had made no progress when the run was told to stop."""
        self.tools = ToolHistory()
        self.unlisted_hosts: dict[str, None] = {}
        """Those that the Gateway refused only because `allow_hosts` lacks them."""
        self.full_contexts: dict[int, None] = {}
        """The iterations that ended because the model's context was full."""
        self.context_tokens = 0
        """The most that one request of the latest conversation had, if the Gateway counted."""
        self._check_output = FailingTests()
        self._check_command: str | None = None
        self._failures: deque[tuple[bool, int, Failure]] = deque(maxlen=MOST_FAILURES)
        self._meanings: deque[tuple[int, str]] = deque(maxlen=MOST_MEANINGS)
        self._see(self.record)
        try:
            while self.record.seq != seq and (record := next(records, None)):
                self._see(record)
        except LogError as error:
            if seq is not None:
                raise
            self.damage = str(error)
        if seq not in (None, self.record.seq):
            raise no_such_event(seq or 0, self.record.seq)
        self.verdict = Verdict(log)
        if self.verdict.damage and seq is None:
            self.damage = self.verdict.damage.message

    def _see(self, record: Record[Event]) -> None:
        self.record = record
        self.tally.see(record)
        meant: str | None = None
        if self.model:
            for update in self.model.see(record):
                self.tools.see(update, self.model.killed)
                if isinstance(update, InputPrinted | OutputPrinted):
                    meant = _of_a_view(update)
            self._see_surroundings(record.event)
        for _, made in self.inspector.see(record):
            if isinstance(made, agent.AgentSpoke):
                self.words = (self.words + made.text[-TAIL:])[-TAIL:]
                meant = (
                    output_sentence(agent.AgentSpoke(self.words)) if made.text.strip() else meant
                )
            elif isinstance(made, agent.ToolCalled | agent.ToolFinished):
                meant = output_sentence(made)
        self._see_progress(record)
        if meant and isinstance(record.event, commands.CommandOutput):
            self._meanings.append((record.seq, meant))
        match event := record.event:
            case commands.CommandOutput(stream="stderr", role="agent"):
                self.stderr = (self.stderr + event.readable[-TAIL:])[-TAIL:]
                self._see_refused_edits(record.seq, event.readable)
            case life.IterationStarted() | agent.AgentRequested():
                self.words = self.stderr = ""
                if isinstance(event, life.IterationStarted):
                    self._failures.clear()
            case agent.AgentFinished(text=text):
                self.words = text[-TAIL:]
            case life.RestartScheduled(failure):
                self.restarts[failure.kind] += 1
            case life.RunJoined(run_id):
                self.members[run_id] = None
        if isinstance(event, _STOPS + _FAULTS) and (fault := getattr(event, "failure", None)):
            self._failures.append((isinstance(event, _STOPS), record.seq, fault))

    def _see_refused_edits(self, seq: int, stderr: str) -> None:
        turn = self.model and self.model.turn
        cli = (
            self.model and turn and CLIS.get(str(stream_format(self.model.spec.agents[turn.agent])))
        )
        for found in re.finditer(cli.refused_edit, stderr) if cli and cli.refused_edit else ():
            self.tools.refused(seq, found["tool"], found["reason"].strip())

    def _see_surroundings(self, event: Event) -> None:
        match event:
            case commands.CommandOutput(self._check_command, stream):
                self._check_output.feed(event.readable, stream)
            case commands.CommandStarted(name, invocation) if invocation.role == "check":
                if invocation.in_check_sandbox:  # The other only tells whether set-up is at fault.
                    self._check_command, self._check_output = name, FailingTests()
            case gateway.ConnectionRefused(objection="not_allowed", routine=False):
                if len(self.unlisted_hosts) < MOST_FAILURES:
                    self.unlisted_hosts[hosts.shown(event.host, event.port)] = None
            case agent.AgentRequested():
                self.context_tokens = 0
            case gateway.ExchangeEnded(metered=gateway.TokenCount(usage)):
                self.context_tokens = max(self.context_tokens, usage.tokens)
            case life.IterationEnded(Iteration(error=Failure(kind="context")) as iteration):
                self.full_contexts[iteration.number] = None

    @property
    def failed_check(self) -> Failure | None:
        """The last check's failure, which may be from before a resume."""
        if record := self.causes.last.get(landing.CheckFinished):
            assert isinstance(record.event, landing.CheckFinished)
            return record.event.failure
        done = self.model.spec.progress.iterations if self.model else ()
        error = done[-1].error if done else None
        return error if error and error.kind == "check" else None

    @property
    def failing_tests(self) -> list[str]:
        """A failure keeps only the end of the output, and the log has all that this run saw."""
        failure = self.failed_check
        return (self._check_output.names or failing_tests(failure.message)) if failure else []

    def _see_progress(self, record: Record[Event]) -> None:
        machine, event = self.inspector.replayer.machines.get("agent"), record.event
        since = machine.silent_since(event) if isinstance(machine, AgentMachine) else None
        silence = record.clock - since if since else 0.0
        self.causes.see(record, heartbeat=silence > 0)
        if isinstance(event, life.AbortRequested):
            self.silence = silence

    def tell(self, record: Record[Event]) -> str:
        """A sentence in which the agent's recent output is what it meant, and not raw JSON."""
        return dict(self._meanings).get(record.seq) or sentence(record.event)

    @property
    def iteration(self) -> int | None:
        return self.model.attempt.iteration if self.model and self.model.attempt else None

    @property
    def open_tool(self) -> ToolCall | None:
        """The newest call that has not returned, or had not when the agent was killed."""
        calls = [*self.model.stuck_calls, *self.model.open_calls.values()] if self.model else []
        return max(calls, key=lambda call: call.began.seq, default=None)

    @property
    def quota_wait(self) -> life.QuotaParked | None:
        """The wait that no attempt has followed."""
        record = self.causes.last.get(life.QuotaParked)
        if record is None or record.seq < self.causes.latest(life.IterationStarted):
            return None
        assert isinstance(record.event, life.QuotaParked)
        return record.event

    def origin_of(self, error: Failure) -> int:
        """The event that brought the failure in which a run or fleet has ended."""
        restart = self.causes.latest(life.RestartScheduled)
        # Of those with its data, a stop, or else the first of the last try: a lost sandbox fails
        # the save that follows. The Supervisor may add to a message, but keeps the kind.
        alike = [
            (failure.data != error.data, not is_stop, seq < restart, seq)
            for is_stop, seq, failure in self._failures
            if failure.kind == error.kind
        ]
        if alike:
            return min(alike)[-1]
        kinds: dict[str, tuple[type[Event], ...]] = {
            "output": (life.OutputValidated, agent.AgentFinished),
            "no_progress": (agent.AgentFinished,),
            "unsaved": (workspace.WorkSaved,),
            "rate_limit": (life.QuotaNoticed,),
            "conflict": (landing.BranchRaced,),
            "sandbox": (commands.CommandExited, life.StepFailed),
        }
        if error.kind == "internal":
            crashes = self.inspector.replayer.crashed.values()
            return min((crash.seq for crash in crashes), default=self.record.seq - 1)
        return self.causes.latest(*kinds.get(error.kind, ()))
