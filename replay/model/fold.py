"""The one fold of a run's log into attempts, agent turns, commands and tool calls.

- Give it each record in turn. It returns updates, and keeps only what is open or latest, so a
  reader chooses what to hold on to.
- Each activity gets one `Began` and, by `close` at the latest, one `Ended`. A tool call ends
  before its agent's turn, and that before its attempt.
- It runs no machine, so it reads the logs of any revision.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

from sandreel.actors.agent.protocol import Turn
from sandreel.actors.agent.tools import MOST_OPEN_TOOLS
from sandreel.events import agent, commands, life, workspace
from sandreel.events.base import Event, Record
from sandreel.events.reader import LogError
from sandreel.events.spec import Limits, RunSpec
from sandreel.events.values import Failure, Usage
from sandreel.replay.model.activities import (
    AgentTurn,
    Attempt,
    Began,
    Command,
    Ended,
    Printed,
    ToolCall,
    Update,
)
from sandreel.replay.model.agents import model_of, stream_format
from sandreel.replay.model.queueing import QUEUE_EVENTS, Queueing
from sandreel.replay.model.stream import ModelFinder, StreamReader
from sandreel.replay.model.work import WORK_EVENTS, Work

Depth: TypeAlias = Literal["events", "model", "output"]
"""What is read: events alone, also as much output as names an agent's model, or all output."""
Updates: TypeAlias = Sequence[Update]

_LONGEST_LINE = Limits().stream_line
_REFUSALS = ("auth", "rate_limit", "overloaded")


def difference(total: Usage, before: Usage) -> Usage:
    """What was added. A count that stands still may not have been reported, so it is unknown."""
    added = Usage.of(amount or None for amount in (total - before).amounts)
    return added.marked(total.partial, total.estimated) if any(added.amounts) else added


class RunModel:
    def __init__(self, log: Path, spec: RunSpec, depth: Depth = "events") -> None:
        self._log, self.spec, self._depth = log, spec, depth
        self.work = Work(spec)
        self.queue = Queueing()
        self.usage = spec.progress.usage
        """With that of the logs that this one resumes."""
        self.iterations = len(spec.progress.iterations)
        """How many have ended, in those logs too."""
        self.tool_calls = 0
        """How many the top-level agent has made in this log."""
        self.attempt: Attempt | None = None
        """The latest, which may have ended."""
        self.turn: AgentTurn | None = None
        """The latest, which may have ended."""
        self.commands: dict[str, Command] = {}
        """Those that run."""
        self.open_calls: dict[str, ToolCall] = {}
        """Those of the top-level agent that have not returned, oldest first."""
        self.stuck_calls: list[ToolCall] = []
        """Those that were open when this attempt's agent was killed or ended."""
        self.blind = False
        """Whether an agent ran whose output does not show its tool calls."""
        self.killed = False
        """Whether the latest turn's agent has been told to stop."""
        self._attempt_is_open = self._turn_is_open = self._plain_text = False
        self._usage_before = self.usage
        self._stream: StreamReader | None = None
        self._finder: ModelFinder | None = None

    def see(self, record: Record[Event]) -> Updates:
        event, handler = record.event, _HANDLERS.get(type(record.event))
        try:
            if type(event) in WORK_EVENTS:
                self.work.see(record)
            if type(event) in QUEUE_EVENTS:
                self.queue.see(event)
            return (handler and handler(self, record, event)) or ()
        except (LookupError, ValueError, OverflowError):
            raise LogError(self._log, record.seq, "this event does not fit its log") from None

    def close(self, failure: Failure | None = None) -> Updates:
        """End all that is open, where the log stops. `failure` is why the run did, if known."""
        updates = [*self._end_attempt(None, failure), *map(Ended, self.commands.values())]
        self.commands = {}
        return updates

    def _iteration_started(self, record: Record[Event], event: life.IterationStarted) -> Updates:
        updates = self._end_attempt(None, None)
        self.attempt = Attempt(began=record, iteration=event.iteration, number=event.attempt)
        self._attempt_is_open, self.stuck_calls = True, []
        return [*updates, Began(self.attempt)]

    def _prompt_expanded(self, record: Record[Event], event: agent.PromptExpanded) -> None:
        if self.attempt and self.attempt.prompt is None:
            self.attempt.prompt = event.text

    def _work_saved(self, record: Record[Event], event: workspace.WorkSaved) -> None:
        if self.attempt and not self.attempt.result:
            self.attempt.work = event.work

    def _restart_scheduled(self, record: Record[Event], event: life.RestartScheduled) -> Updates:
        return self._end_attempt(record, event.failure)

    def _iteration_ended(self, record: Record[Event], event: life.IterationEnded) -> Updates:
        self.iterations += 1
        if self.attempt:
            self.attempt.result = event.iteration
        return self._end_attempt(record, event.iteration.error)

    def _end_attempt(self, record: Record[Event] | None, failure: Failure | None) -> list[Update]:
        updates = self._end_turn(None, failure)
        if self.attempt and self._attempt_is_open:
            self.attempt.ended, self.attempt.failure, self._attempt_is_open = record, failure, False
            updates.append(Ended(self.attempt))
        return updates

    def _agent_requested(self, record: Record[Event], event: agent.AgentRequested) -> Updates:
        updates, chosen = self._end_turn(None, None), self.spec.agents[event.agent]
        self.turn = AgentTurn(
            began=record,
            agent=event.agent,
            name="none" if self.spec.only_lands else chosen.name,
            model=model_of(chosen),
            usage_seq=record.seq,
            unpriced=not self.spec.only_lands,
        )
        self._turn_is_open, self.killed, self.stuck_calls = True, False, []
        self._usage_before = self.usage
        return [*updates, Began(self.turn)]

    def _usage_reported(self, record: Record[Event], event: agent.UsageReported) -> None:
        self.usage = event.total
        self._spend(record, difference(event.total, self._usage_before))

    def _agent_finished(self, record: Record[Event], event: agent.AgentFinished) -> Updates:
        if not self.spec.only_lands:
            turn = self._spend(record, event.usage)
            turn.conversation = event.conversation.id if event.conversation else None
            if event.failure and event.failure.kind in _REFUSALS and not event.usage.tokens:
                turn.unpriced = False
        return self._end_turn(record, event.failure)

    def _spend(self, record: Record[Event], usage: Usage) -> AgentTurn:
        if not (turn := self.turn):
            raise LookupError("no agent has started")
        turn.usage_seq, turn.usage, turn.unpriced = record.seq, usage, usage.cost_usd is None
        return turn

    def _end_turn(self, record: Record[Event] | None, failure: Failure | None) -> list[Update]:
        updates = [*self._close_stream(), *map(Ended, self.open_calls.values())]
        self.stuck_calls += self.open_calls.values()
        self.open_calls = {}
        if self.turn and self._turn_is_open:
            self.turn.ended, self.turn.failure, self._turn_is_open = record, failure, False
            updates.append(Ended(self.turn))
        return updates

    def _command_started(self, record: Record[Event], event: commands.CommandStarted) -> Updates:
        name, invocation = event.command, event.invocation
        command = Command(began=record, name=name, invocation=invocation)
        updates: list[Update] = [Ended(self.commands[name])] if name in self.commands else []
        self.commands[name] = command
        if invocation.agent is not None:
            updates += self._close_stream()
            self._open_stream(command, invocation.agent)
        return [*updates, Began(command)]

    def _open_stream(self, command: Command, number: int) -> None:
        spec, terminal = self.spec, command.invocation.terminal
        form = stream_format(spec.agents[number]) if 0 <= number < len(spec.agents) else None
        self._plain_text = form == "text" and not terminal
        self.blind |= terminal or (form == "text" and not spec.only_lands)
        for_model = self._depth == "model" and self.turn and not self.turn.model
        if terminal or form in (None, "text") or not (for_model or self._depth == "output"):
            return
        # Only now, so that `ls` starts quickly when it has every summary in its cache.
        from sandreel.actors.agent.adapters.catalog import CLIS

        if not (cli := CLIS.get(str(form))):
            return
        if self._depth == "output":
            # A run's lower limit must not hide a call from an audit.
            longest = max(spec.rules.limits.stream_line, _LONGEST_LINE)
            self._stream = StreamReader(cli().parser(Turn(views=True)), longest)
        elif cli.model_marker:
            self._finder = ModelFinder(lambda: cli().parser(Turn(views=True)), cli.model_marker)

    def _close_stream(self) -> list[Update]:
        stream, self._stream, self._finder = self._stream, None, None
        return stream.close() if stream else []

    def _command_output(self, record: Record[Event], event: commands.CommandOutput) -> Updates:
        is_stream = event.role == "agent" and event.stream == "stdout"
        if is_stream and self._finder and self.turn and not self.turn.model:
            self.turn.model = self._finder.feed(event)
        elif is_stream and self._stream:
            return self._from_stream(self._stream, self._stream.feed(record, event.data))
        elif self._depth == "output" and (command := self.commands.get(event.command)):
            words = is_stream and self._plain_text
            return [Printed(command, "words" if words else event.stream, event.readable)]
        return ()

    def _from_stream(self, stream: StreamReader, updates: Updates) -> Updates:
        if self.turn and not self.turn.model:
            self.turn.model = stream.model
        return updates

    def _kill_requested(self, record: Record[Event], event: commands.KillRequested) -> None:
        self.killed |= event.role == "agent"

    def _command_exited(self, record: Record[Event], event: commands.CommandExited) -> Updates:
        if not (command := self.commands.pop(event.command, None)):
            return ()
        command.ended, command.exit_code = record, event.exit_code
        stream = self._stream if event.role == "agent" else None
        last_line = self._from_stream(stream, stream.feed_end(record)) if stream else ()
        return [*last_line, Ended(command)]

    def _tool_called(self, record: Record[Event], event: agent.ToolCalled) -> Updates:
        self.tool_calls += 1
        id, calls = event.id, self.open_calls
        call = self._stream.claim(id) if self._stream else None
        call = call or ToolCall(began=record, id=id, name=event.name)
        call.began, call.summary, call.logged = record, event.summary, True
        crowded = id not in calls and len(calls) >= MOST_OPEN_TOOLS
        earlier = calls.pop(next(iter(calls)) if crowded else id, None)
        calls[id] = call
        return (Ended(earlier), Began(call)) if earlier else (Began(call),)

    def _tool_finished(self, record: Record[Event], event: agent.ToolFinished) -> Updates:
        if not (call := self.open_calls.pop(event.id, None)):
            return ()
        call.ended, call.failed = record, event.is_error
        if self.killed and len(self.stuck_calls) < MOST_OPEN_TOOLS:
            self.stuck_calls.append(call)  # A dying CLI may close its calls.
        return (Ended(call),)


_HANDLERS: dict[type[Event], Callable[[RunModel, Record[Event], Any], Updates | None]] = {
    life.IterationStarted: RunModel._iteration_started,
    agent.PromptExpanded: RunModel._prompt_expanded,
    workspace.WorkSaved: RunModel._work_saved,
    life.RestartScheduled: RunModel._restart_scheduled,
    life.IterationEnded: RunModel._iteration_ended,
    agent.AgentRequested: RunModel._agent_requested,
    agent.UsageReported: RunModel._usage_reported,
    agent.AgentFinished: RunModel._agent_finished,
    commands.CommandStarted: RunModel._command_started,
    commands.CommandOutput: RunModel._command_output,
    commands.KillRequested: RunModel._kill_requested,
    commands.CommandExited: RunModel._command_exited,
    agent.ToolCalled: RunModel._tool_called,
    agent.ToolFinished: RunModel._tool_finished,
}
