"""What led to each event of a log.

A decision names its cause. A reply names its request. For other facts the place in the chain is
worked out here: output leads back to its command's start, an exit to the kill or else to the last
output, and a timer to what set its deadline.
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sandreel.actors.agent.machine import GRACE_CAP
from sandreel.events import agent, checks, commands, fleet, landing, life, queue, workspace
from sandreel.events.base import Decision, Event, Record, TimerFired
from sandreel.events.catalog import REPLIES
from sandreel.events.reader import LogReader
from sandreel.events.spec import RunSpec

_NOT_TOLD = (agent.PriceRequested, agent.UsageReadRequested)
REQUESTS: tuple[type[Event], ...] = tuple(
    kind
    for kind, replies in REPLIES.items()
    if life.StepFailed in replies and kind not in _NOT_TOLD
)
"""Those that the world answers."""
# A reply names its request, except in logs of 0.1.0. There, only one is open at a time.
_FOLLOWS: dict[type[Event], tuple[type[Event], ...]] = {
    reply: tuple(kind for kind in REQUESTS if reply in REPLIES[kind])
    for request in REQUESTS
    for reply in REPLIES[request]
} | {
    landing.CandidateBuilt: (landing.CandidateRequested,),
    workspace.SandboxWaiting: (workspace.SandboxRequested, checks.CheckSandboxRequested),
    checks.SandboxGivenUp: (checks.CheckSandboxRequested,),
    queue.OrderReceived: (queue.ReportSent,),
    queue.PlaceChanged: (queue.ReportSent,),
    life.QuotaNoticed: (life.IterationStarted,),
    life.ExecCancelled: (life.ExecRequested,),
    life.RunLeft: (life.RunJoined,),
    fleet.ScriptEnded: (fleet.FleetHalted, fleet.ResultReleased, fleet.CallRefused),
}
_CLOSE = 1e-4


@dataclass
class _Command:
    started: Record[Event]
    deadline: float | None
    heard: Record[Event]
    is_agent: bool
    killed: int = 0


class Causes:
    """Give it each record as `reader` yields it. It keeps 16 bytes of each."""

    def __init__(self, log: Path) -> None:
        self.reader = LogReader(log)
        self.last: dict[type[Event], Record[Event]] = {}
        """The latest record of each type."""
        self._before, self._offsets = array("q"), array("q", [0])
        self._commands: dict[str, _Command] = {}
        self._calls: dict[str, int] = {}
        self._agent_exit = 0

    def see(self, record: Record[Event], heartbeat: bool = False) -> None:
        before = self._of_decision(record) if record.cause else self._of_fact(record)
        self._before.append(before if 0 < before < record.seq else 0)
        self._offsets.append(self.reader.offset)
        self.last[type(record.event)] = record
        match record.event:
            case commands.CommandOutput(name) if name in self._commands and not heartbeat:
                self._commands[name].heard = record
            case commands.CommandStarted(name, invocation):
                deadline = invocation.timeout and record.clock + invocation.timeout
                self._commands[name] = _Command(
                    record, deadline, record, invocation.agent is not None
                )
            case commands.CommandKilled(name) | commands.CommandTimedOut(name):
                if name in self._commands:
                    self._commands[name].killed = record.seq
            case commands.CommandExited(name):
                ended = self._commands.pop(name, None)
                if ended and ended.is_agent:
                    self._agent_exit = record.seq
            case fleet.CallAdmitted(key) | fleet.CallRefused(key):
                self._calls[key] = record.seq

    def record(self, seq: int) -> Record[Event]:
        return self.reader.record_at(self._offsets[seq - 1])

    def back_from(self, seq: int) -> Iterator[Record[Event]]:
        """That event, then what led to it, and so on."""
        while seq:
            yield self.record(seq)
            seq = self._before[seq - 1]

    def latest(self, *kinds: type[Event]) -> int:
        return max((self.last[kind].seq for kind in kinds if kind in self.last), default=0)

    def _of_decision(self, record: Record[Event]) -> int:
        if isinstance(record.event, commands.KillRequested):
            # One timer makes both the reason and the kill, and the reason is the better story.
            for kind in (agent.IdleKilled, agent.GraceExpired):
                if kind in self.last and self.last[kind].cause == record.cause:
                    return self.last[kind].seq
        if isinstance(record.event, agent.AgentFinished) and self._agent_exit:
            # It may have waited for usage or a price, but the exit decided it.
            return self._agent_exit
        closed = self.last.get(checks.CheckSandboxClosed)
        if closed and closed.seq == record.cause:
            # The verdict waits for the check's sandbox to close, but what ran there decided it.
            return self.last[checks.CheckTeardownRequested].cause or 0
        return record.cause or 0

    def _of_fact(self, record: Record[Event]) -> int:
        match event := record.event:
            case commands.CommandOutput(name) if name in self._commands:
                return self._commands[name].started.seq
            case commands.CommandExited(name) if name in self._commands:
                return self._commands[name].killed or self._commands[name].heard.seq
            case TimerFired(deadline):
                return self._set_deadline(record.actor, deadline)
            case fleet.CallSpent(key) | fleet.CallEnded(fleet.Call(key=key)):
                return self._calls.get(key, 0)
            case Decision():  # Only a run that a bug has ended has one without a cause.
                return record.seq - 1
        before = record.reply_to or self.latest(*_FOLLOWS.get(type(event), ()))
        if isinstance(event, life.StepFailed):  # What a sandbox waited for says why it failed.
            return max(before, self.latest(workspace.SandboxWaiting))
        return before

    def _set_deadline(self, actor: str, deadline: float) -> int:
        first = self.last.get(life.RunStarted) or self.last[fleet.FleetStarted]
        assert isinstance(first.event, life.RunStarted | fleet.FleetStarted)
        spec = first.event.spec
        running = {name: one for name, one in self._commands.items() if not one.killed}
        if actor == "sandbox":
            due = [(one.deadline, one.started.seq) for one in running.values() if one.deadline]
            return min(due, default=(0, 0))[1]
        if actor == "agent" and isinstance(spec, RunSpec):
            heard = [one.heard.seq for one in running.values() if one.is_agent]
            grace = self.latest(agent.GraceStarted)
            if grace and (signalled := self._before[grace - 1]):
                cap = self.record(signalled).clock + GRACE_CAP * spec.rules.grace
                if abs(cap - deadline) < _CLOSE:
                    return grace
            return max([*heard, grace])
        if isinstance(spec, RunSpec):
            budget, spent = spec.rules.budget.seconds, spec.progress.seconds
        else:
            budget, spent = spec.budget.seconds, spec.parent.seconds if spec.parent else 0
        if budget is not None and abs(budget - spent - deadline) < _CLOSE:
            return first.seq
        return self.latest(life.RestartScheduled, life.QuotaParked, fleet.CallMade)
