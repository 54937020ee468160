"""Replay: feed a log's events to fresh machines, and compare what they decide with the record.

Each machine gets what it got in the run, in the same order: facts, and the other actors' recorded
decisions. Nothing here touches a repository, an engine or a clock.

The machines know only today's rules. A log of another revision is checked as far as they agree with
it, and the rest is unchecked: that is no divergence.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.catalog import actors_for
from sandreel.actors.errors import SandreelError
from sandreel.actors.fleet.machine import FleetMachine
from sandreel.actors.machine import Machine, UnexpectedEvent
from sandreel.actors.queue.machine import QueueMachine
from sandreel.events.base import (
    REVISION,
    VERSION,
    Decision,
    Event,
    Record,
    TimerFired,
    UnknownEvent,
)
from sandreel.events.commands import CommandOutput
from sandreel.events.comparing import decided
from sandreel.events.fleet import FleetEnded, FleetStarted
from sandreel.events.life import RunEnded, RunStarted
from sandreel.events.reader import LogError, LogReader
from sandreel.events.secrets import MASK

_LAST = (RunEnded, FleetEnded)


class Divergence(msgspec.Struct, frozen=True):
    """The first difference. Either side is null where it has no decision.

    `field` is the path to the value that differs, if both decisions are of one type.
    `note` says so if another version wrote the log.
    """

    seq: int
    actor: str
    recorded: dict[str, Any] | None
    recomputed: dict[str, Any] | None
    note: str | None = None
    field: tuple[str | int, ...] = ()


class Replay(msgspec.Struct, kw_only=True):
    """`unchecked` counts a user's own agent's decisions, and events of unknown types.

    `version` is that of the Sandreel that wrote the log, and `revision` that of its rules. If they
    are not today's, all decisions from event `unchecked_from` on are unchecked too.
    """

    log: str
    version: str = VERSION
    revision: int = REVISION
    events: int = 0
    decisions: int = 0
    unchecked: int = 0
    finished: bool = False
    divergence: Divergence | None = None
    unchecked_from: int | None = None

    @property
    def note(self) -> str | None:
        """Why part of the log is unchecked, and what can check it."""
        if self.unchecked_from is None:
            return None
        return (
            f"From event {self.unchecked_from} on, the log is unchecked: it follows revision "
            f"{self.revision} of the rules, and this is revision {REVISION}. "
            f"Sandreel {self.version} can check it."
        )


def machines_for(log: Path, first: Event, own: Sequence[Agent]) -> list[Machine[Any]]:
    if isinstance(first, FleetStarted):
        return [FleetMachine(first.spec), QueueMachine(first.spec)]
    assert isinstance(first, RunStarted)
    try:
        return [machine for machine, _ in actors_for(first.spec, own)]
    except (msgspec.ValidationError, SandreelError) as error:
        problem = f"the settings, written by Sandreel {first.version}, cannot be used ({error})"
        raise LogError(log, 1, problem) from None


def shown(cause: int | None, event: Event) -> dict[str, Any]:
    return {"cause": cause, **msgspec.json.decode(msgspec.json.encode(event))}


def _alike(recorded: Any, recomputed: Any) -> bool:
    """A decision is masked after it is made, which replay cannot do: a new mask stands for text."""
    if isinstance(recorded, str) and isinstance(recomputed, str):
        theirs = set(re.findall(MASK, recomputed))
        late = set(re.findall(MASK, recorded)) - theirs
        if not late or any(mask not in recorded for mask in theirs):
            return recorded == recomputed
        first, *rest = re.split("|".join(map(re.escape, late)), recorded)
        if not recomputed.startswith(first):
            return False
        at = len(first)
        for piece in rest[:-1]:
            if (at := recomputed.find(piece, at + 1)) < 0:
                return False
            at += len(piece)
        return len(recomputed) > at + len(rest[-1]) and recomputed.endswith(rest[-1])
    if isinstance(recorded, dict) and isinstance(recomputed, dict):
        return _alike(list(map(list, recorded.items())), list(map(list, recomputed.items())))
    if isinstance(recorded, list) and isinstance(recomputed, list):
        return len(recorded) == len(recomputed) and all(map(_alike, recorded, recomputed))
    return bool(recorded == recomputed)


def _path_to(recorded: Any, recomputed: Any) -> tuple[str | int, ...]:
    """The keys that lead to the innermost value in which the two first differ."""
    keys: Iterable[str | int] = ()
    if type(recorded) is type(recomputed) is dict and recorded.keys() == recomputed.keys():
        keys = recorded
    elif type(recorded) is type(recomputed) is list and len(recorded) == len(recomputed):
        keys = range(len(recorded))
    for key in keys:
        if not _alike(recorded[key], recomputed[key]):
            return (key, *_path_to(recorded[key], recomputed[key]))
    return ()


class Replayer:
    """One log's machines. Give each record to `compare`, then to `feed`."""

    def __init__(self, log: Path, first: Event, adapters: Sequence[Agent] = ()) -> None:
        assert isinstance(first, RunStarted | FleetStarted)
        self.report = Replay(log=str(log), version=first.version, revision=first.revision)
        self.machines = {one.actor: one for one in machines_for(log, first, adapters)}
        self.expected = {actor: deque[tuple[int, Event]]() for actor in self.machines}
        """Decisions that are made and have yet to appear in the log, each with its cause."""
        self.crashed: dict[str, Divergence] = {}
        self._takers: dict[type[Event], list[Machine[Any]]] = {}

    def compare(self, record: Record[Event]) -> Divergence | None:
        event = record.event
        if type(event) is CommandOutput:  # Nearly all of a log.
            return None
        if not isinstance(event, Decision):
            self.report.unchecked += type(event) is UnknownEvent
            return None
        divergence = None if self.report.unchecked_from else self._differs(record)
        if divergence and self.report.revision != REVISION:
            self.report.unchecked_from = record.seq
        if self.report.unchecked_from:
            self.report.unchecked += 1
            return None
        return divergence

    def _differs(self, record: Record[Event]) -> Divergence | None:
        event, expected = record.event, self.expected.get(record.actor)
        if expected:
            cause, recomputed = expected.popleft()
            data = self.report.revision == REVISION
            same = recomputed == event or _alike(
                decided(event, data=data), decided(recomputed, data=data)
            )
            if cause != record.cause or not same:
                sides = shown(record.cause, event), shown(cause, recomputed)
                field = ("cause",) if same else _path_to(decided(event), decided(recomputed))
                alike = type(event) is type(recomputed)
                return Divergence(record.seq, record.actor, *sides, field=field if alike else ())
            self.report.decisions += 1
        elif expected is None and record.actor == "agent":
            self.report.unchecked += 1
        elif not _ends_after_bug(record):
            crash = self.crashed.get(record.actor)
            recorded = shown(record.cause, event)
            return Divergence(
                record.seq, record.actor, recorded, crash.recomputed if crash else None
            )
        return None

    def takers(self, record: Record[Event]) -> list[Machine[Any]]:
        kind = type(record.event)
        found = self._takers.get(kind)
        if found is None:
            alive = (one for actor, one in self.machines.items() if actor not in self.crashed)
            found = [machine for machine in alive if machine.wants(record)]
            if kind is not TimerFired:  # Who takes a timer depends on whose it is.
                self._takers[kind] = found
        return found

    def feed(self, record: Record[Event]) -> list[tuple[str, Event]]:
        """Returns all that the machines make of it, with the actor of each."""
        made, takers = [], self._takers.get(type(record.event))
        for machine in self.takers(record) if takers is None else takers:
            try:
                found = machine.take(record)
            except Exception as error:  # As it did in the run, or else the next decision shows it.
                if isinstance(error, UnexpectedEvent) and self.report.revision != REVISION:
                    continue  # Other rules asked for it.
                raised = {"cause": record.seq, "raised": repr(error)}
                self.crashed[machine.actor] = Divergence(record.seq, machine.actor, None, raised)
                self._takers = {}
                continue
            for event in found:
                made.append((machine.actor, event))
                if isinstance(event, Decision) and not self.report.unchecked_from:
                    self.expected[machine.actor].append((record.seq, event))
        return made

    def follow(self, record: Record[Event]) -> list[tuple[str, Event]]:
        """Compare and feed, for a reader that goes on past a divergence."""
        divergence = self.compare(record)
        if divergence and not self.report.divergence:
            self.diverged(divergence)
        return self.feed(record)

    def diverged(self, divergence: Divergence) -> None:
        note = None
        if self.report.version != VERSION:
            note = (
                f"Sandreel {self.report.version} wrote this log, and this is {VERSION}, which may "
                "decide otherwise. To tell that from a changed log, replay it with the former."
            )
        self.report.divergence = msgspec.structs.replace(divergence, note=note)

    def never_recorded(self) -> Divergence | None:
        if self.report.revision != REVISION:  # Today's rules may well decide more.
            return None
        extra = [
            Divergence(expected[0][0], actor, None, shown(*expected[0]))
            for actor, expected in self.expected.items()
            if expected
        ]
        return min([*extra, *self.crashed.values()], key=lambda one: one.seq, default=None)


def _ends_after_bug(record: Record[Event]) -> bool:
    event = record.event
    failure = event.outcome.error if isinstance(event, RunEnded) else None
    return record.actor == "runtime" and failure is not None and failure.kind == "internal"


def replay(
    log: Path | str,
    adapters: Sequence[Agent] = (),
    on_event: Callable[[Record[Event]], object] | None = None,
    *,
    until: int | None = None,
) -> Replay:
    """Recompute every decision of a log, or those up to event `until`.

    `adapters` are the user's own agents that it names. `on_event` gets what an observer of the run
    got. Raises `LogError` if the log is damaged.
    """
    records = iter(LogReader(Path(log)))
    first = next(records)
    replayer = Replayer(Path(log), first.event, adapters)
    report, compare, feed = replayer.report, replayer.compare, replayer.feed
    for record in chain([first], records):
        report.events += 1
        if divergence := compare(record):
            break
        if on_event:
            on_event(record)
        report.finished = type(record.event) in _LAST
        # In a log that a crash or a bug cut short, the last decisions may never have been written.
        whole = report.finished and not _ends_after_bug(record)
        if whole and (divergence := replayer.never_recorded()):
            break
        made = feed(record)
        if on_event:
            for actor, event in made:
                if not isinstance(event, Decision):
                    on_event(Record(record.seq, record.time, record.clock, actor, event))
        if record.seq == until:
            break
    if divergence:
        replayer.diverged(divergence)
    return report
