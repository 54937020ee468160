"""What-if: would any decision have differed under other settings?

Two sets of machines get the recorded events side by side, one with the recorded settings and one
with the new. The first event of which they make something different ends the comparison, since
the world's answer to another decision is not in the log.

A deadline that the new settings leave alone, or move by less than a timer's own lag, passes when
the recorded one did. Any other is timed on the log's clock, between the recorded events.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.machine import Machine, UnexpectedEvent
from sandreel.events.agent import SignalIgnored, UsageReported
from sandreel.events.base import Decision, Event, PauseNoticed, Record, TimerFired
from sandreel.events.commands import CommandRequested
from sandreel.events.comparing import decided
from sandreel.events.fleet import FleetEnded, FleetStarted
from sandreel.events.life import IterationStarted, RunEnded, RunStarted
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import RunSpec
from sandreel.events.values import Usage
from sandreel.replay.debugging.outcomes import Change, outcome_of
from sandreel.replay.debugging.recompute import Divergence, Replayer, machines_for, shown
from sandreel.replay.debugging.settings import with_settings
from sandreel.replay.model.fold import difference
from sandreel.replay.sentences import sentence
from sandreel.replay.wording import count, dollars, duration, first_unlike, with_cause

LAG = 0.025
"""A shell lets the readers run for this long before it posts a timer."""
_QUOTES = {"data", "seconds", "waited", "timeout", "budget_usd", "budgeted"}
"""Fields that only repeat a setting, or the time at which a timer went off."""


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """The first decision that differs. It comes after event `seq` of `log`, at `clock`.

    `recorded` or `recomputed` is null where that side decides nothing then. `outcome` says what
    that means for the run, and `really` how it did end.
    """

    log: str
    seq: int
    clock: float
    actor: str
    recorded: dict[str, Any] | None
    recomputed: dict[str, Any] | None
    after: str
    was: str
    would: str
    outcome: str
    really: str


def _essence(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _essence(one) for key, one in value.items() if key not in _QUOTES}
    return list(map(_essence, value)) if isinstance(value, list | tuple) else value


def _counted(events: Sequence[Event]) -> list[Event]:
    # An ignored mention is a remark, from which nothing follows.
    return [one for one in events if isinstance(one, Decision) and type(one) is not SignalIgnored]


def _first_unlike(old: list[Event], new: list[Event]) -> tuple[Event | None, Event | None] | None:
    if old == new:
        return None
    mine, theirs = (_essence(decided(side)) for side in (old, new))
    if mine == theirs:
        return None
    at = first_unlike(mine, theirs)
    # One that the other side makes a little later is not what differs.
    was = old[at] if old[at:] and mine[at] not in theirs[at:] else None
    would = new[at] if new[at:] and (theirs[at] not in mine[at:] or not was) else None
    return was, would


class Trial:
    """One log under new `values`, by the names in `settings`."""

    def __init__(self, log: Path, values: dict[str, Any], adapters: Sequence[Agent] = ()) -> None:
        self._log, self._records = log, iter(LogReader(log))
        first = self._last = next(self._records)
        assert isinstance(first.event, RunStarted | FleetStarted)
        spec: Any = first.event.spec
        changed = replace(first.event, spec=with_settings(spec, values))
        self.replayer = Replayer(log, first.event, adapters)
        self._new = {one.actor: one for one in machines_for(log, changed, adapters)}
        self._rules = [
            one.rules if isinstance(one, RunSpec) else None for one in (spec, changed.spec)
        ]
        self._iteration = len(spec.progress.iterations) if isinstance(spec, RunSpec) else 0
        self._usage = spec.progress.usage if isinstance(spec, RunSpec) else Usage()
        self._requests: dict[str, CommandRequested] = {}

    def run(self) -> Difference | Divergence | None:
        """A `Divergence` means that the log does not replay even under its own settings."""
        replayer = self.replayer
        for record in chain([self._last], self._records):
            replayer.report.events += 1
            if divergence := replayer.compare(record):
                replayer.diverged(divergence)
                return replayer.report.divergence
            if replayer.report.unchecked_from:
                return None
            if found := self._timers_before(record):
                return found
            if isinstance(record.event, IterationStarted):
                self._iteration = record.event.iteration
            elif isinstance(record.event, UsageReported):
                self._usage = record.event.total
            if found := self._both(record):
                return found
            self._last = record
        return None

    def _timers_before(self, record: Record[Event]) -> Difference | None:
        paused = record.event.seconds if isinstance(record.event, PauseNoticed) else 0
        for deadline, machine in sorted(self._due(record.clock - paused), key=lambda due: due[0]):
            clock = max(deadline, self._last.clock)
            timer = Record(self._last.seq, record.time, clock, machine.actor, TimerFired(deadline))
            if made := _counted(machine.take(timer)):
                was = f"nothing until {duration(record.clock)}, when {sentence(record.event)}"
                if isinstance(record.event, TimerFired) and record.actor == machine.actor:
                    was = f"that deadline came {record.event.deadline - deadline:.6g} s later"
                return self._difference(self._last, clock, machine.actor, None, made[0], was=was)
        return None

    def _due(self, now: float) -> Iterator[tuple[float, Machine[Any]]]:
        for actor, machine in self._new.items():
            deadline = machine.deadline
            if deadline is not None and deadline + LAG < now and actor not in self.replayer.crashed:
                recorded = self.replayer.machines[actor].deadline
                if recorded is None or deadline < recorded - LAG:
                    yield deadline, machine

    def _both(self, record: Record[Event]) -> Difference | None:
        takers, given = self.replayer.takers(record), self._as_it_would_be(record)
        old = self.replayer.feed(record)
        for actor in (one.actor for one in takers if one.actor not in self.replayer.crashed):
            machine = self._new[actor]
            deadline = machine.deadline
            try:
                new = _counted(machine.take(given)) if given else []
            except UnexpectedEvent:  # Older rules asked for it, so the replayer passed it over too.
                new = []
            for event in new:
                if isinstance(event, CommandRequested):
                    self._requests[event.command] = event
            if pair := _first_unlike(_counted([one for by, one in old if by == actor]), new):
                wait = deadline - record.clock if given is None and deadline is not None else None
                return self._difference(record, record.clock, actor, *pair, wait=wait)
        return None

    def _as_it_would_be(self, record: Record[Event]) -> Record[Event] | None:
        """The record for the new machines, or None for a timer that would not have gone off."""
        event = record.event
        if isinstance(event, CommandRequested):  # It carries its timeout to the Sandbox.
            return replace(record, event=self._requests.pop(event.command, event))
        if not isinstance(event, TimerFired) or record.actor not in self._new:
            return record
        deadline = self._new[record.actor].deadline
        if deadline is None or event.deadline != self.replayer.machines[record.actor].deadline:
            return None
        passed = deadline <= max(record.clock, event.deadline + LAG)
        return replace(record, event=TimerFired(deadline)) if passed else None

    def _difference(
        self,
        after: Record[Event],
        clock: float,
        actor: str,
        old: Event | None,
        new: Event | None,
        was: str | None = None,
        wait: float | None = None,
    ) -> Difference:
        would = None if wait is None else f"nothing yet: the deadline is {wait:.3f} s away"
        change = Change(
            old=old,
            new=new,
            clock=clock,
            iteration=self._iteration,
            old_rules=self._rules[0],
            new_rules=self._rules[1],
            wait=wait,
        )
        return Difference(
            log=str(self._log),
            seq=after.seq,
            clock=round(clock, 6),
            actor=actor,
            recorded=shown(after.seq, old) if old else None,
            recomputed=shown(after.seq, new) if new else None,
            after=sentence(after.event),
            was=was or (sentence(old) if old else "no such decision"),
            would=would or (sentence(new) if new else "no such decision"),
            outcome=outcome_of(change),
            really=self._real_end(),
        )

    def _real_end(self) -> str:
        last = self._last
        with suppress(LogError):
            last = deque(chain([last], self._records), maxlen=1)[0]
        match last.event:
            case RunEnded(outcome):
                how = with_cause(outcome.status, outcome.error, outcome.signal_missing)
                done = count(len(outcome.iterations), "iteration")
                told = f"{how} at {duration(last.clock)}, after {done}"
                later = difference(outcome.usage, self._usage)
                return told + f"; {dollars(later)} was spent from there on" * bool(later.cost_usd)
            case FleetEnded(status=status, error=error):
                return f"{with_cause(status, error)} at {duration(last.clock)}"
        return "its log has no end"
