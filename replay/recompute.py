"""Replay: feed a log's events to fresh machines, and compare what they decide with the record.

Each machine gets what it got in the run, in the same order: facts, and the other actors' recorded
decisions. Nothing here touches a repository, an engine or a clock.
"""

import re
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.cast import cast_for
from sandreel.actors.fleet.machine import FleetMachine
from sandreel.actors.machine import Machine
from sandreel.events.base import Decision, Event, Record, UnknownEvent
from sandreel.events.fleet import FleetEnded, FleetStarted
from sandreel.events.life import RunEnded, RunStarted
from sandreel.events.reader import LogReader
from sandreel.events.secrets import MASK


class Divergence(msgspec.Struct, frozen=True):
    """The first difference. Either side is null where it has no decision."""

    seq: int
    actor: str
    recorded: dict[str, Any] | None
    recomputed: dict[str, Any] | None


class Replay(msgspec.Struct, kw_only=True):
    """`unchecked` counts a user's own agent's decisions, and events of unknown types."""

    log: str
    events: int = 0
    decisions: int = 0
    unchecked: int = 0
    finished: bool = False
    divergence: Divergence | None = None


def _machines(first: Event, own: Sequence[Agent]) -> list[Machine[Any]]:
    if isinstance(first, FleetStarted):
        return [FleetMachine(first.spec)]
    assert isinstance(first, RunStarted)
    return list(filter(None, cast_for(first.spec, own)))


def _shown(cause: int | None, event: Event) -> dict[str, Any]:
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


class _Replayer:
    def __init__(self, report: Replay, machines: list[Machine[Any]]) -> None:
        self._report, self._machines = report, machines
        self._expected = {machine.actor: deque[tuple[int, Event]]() for machine in machines}
        self._crashed: dict[str, Divergence] = {}

    def compare(self, record: Record[Event]) -> Divergence | None:
        event, expected = record.event, self._expected.get(record.actor)
        if isinstance(event, UnknownEvent):
            self._report.unchecked += 1
        elif not isinstance(event, Decision) or _ends_after_bug(record):
            pass
        elif expected is None and record.actor == "agent":
            self._report.unchecked += 1
        elif not expected:
            missing = Divergence(record.seq, record.actor, _shown(record.cause, event), None)
            crash = self._crashed.get(record.actor)
            return msgspec.structs.replace(missing, recomputed=crash and crash.recomputed)
        else:
            if (recomputed := expected.popleft()) != (record.cause, event):
                sides = _shown(record.cause, event), _shown(*recomputed)
                if not _alike(*sides):
                    return Divergence(record.seq, record.actor, *sides)
            self._report.decisions += 1
        return None

    def feed(self, record: Record[Event]) -> list[Record[Event]]:
        """Returns what the machines say only to observers."""
        views = []
        for machine in self._machines:
            if machine.actor in self._crashed or not machine.wants(record):
                continue
            try:
                found = machine.take(record)
            except Exception as error:  # As it did in the run, or else the next decision shows it.
                raised = {"cause": record.seq, "raised": repr(error)}
                self._crashed[machine.actor] = Divergence(record.seq, machine.actor, None, raised)
                continue
            for event in found:
                if isinstance(event, Decision):
                    self._expected[machine.actor].append((record.seq, event))
                else:
                    views.append(msgspec.structs.replace(record, actor=machine.actor, event=event))
        return views

    def never_recorded(self) -> Divergence | None:
        extra = [
            Divergence(expected[0][0], actor, None, _shown(*expected[0]))
            for actor, expected in self._expected.items()
            if expected
        ]
        return min([*extra, *self._crashed.values()], key=lambda one: one.seq, default=None)


def _ends_after_bug(record: Record[Event]) -> bool:
    event = record.event
    failure = event.outcome.error if isinstance(event, RunEnded) else None
    return record.actor == "runtime" and failure is not None and failure.kind == "internal"


def replay(
    log: Path | str,
    adapters: Sequence[Agent] = (),
    on_event: Callable[[Record[Event]], object] = lambda _: None,
) -> Replay:
    """Recompute every decision of a log. `adapters` are the user's own agents that it names.

    Raises `LogError` if the log is damaged.
    """
    report, replayer = Replay(log=str(log)), None
    for record in LogReader(Path(log)):
        replayer = replayer or _Replayer(report, _machines(record.event, adapters))
        report.events += 1
        report.divergence = replayer.compare(record)
        if report.divergence:
            break
        on_event(record)
        report.finished = isinstance(record.event, RunEnded | FleetEnded)
        # In a log that a crash or a bug cut short, the last decisions may never have been written.
        if report.finished and not _ends_after_bug(record):
            report.divergence = replayer.never_recorded()
            if report.divergence:
                break
        for view in replayer.feed(record):
            on_event(view)
    return report
