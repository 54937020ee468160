"""The Queue machine: a line for each branch, and who of all the fleet's runs may run a check.

A run that joins a line gets one last order: `landed`, `at_fault` or `released`. One that wants a
check outside any line gets `check`, `known_good` or `released`. Either way it then says that it has
`left`, which ends its check if that was still running. Whoever came first is checked first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import TypeAlias

from sandreel.actors.machine import MOST_NAMES, Machine, Snapshot
from sandreel.actors.queue.line import Entry, Line, Orders
from sandreel.events.base import Decision, Record
from sandreel.events.fleet import CallEnded, FleetSpec, ScriptEnded
from sandreel.events.queue import (
    Order,
    OrderGiven,
    Place,
    Placed,
    PlacesChanged,
    Report,
    ReportReceived,
    SlotFreed,
)

QueueInput: TypeAlias = ReportReceived | CallEnded | ScriptEnded
EXACT_PLACES = 20
"""Further back, a run is told only when it has moved up by a tenth, or the logs would swell."""
MOST_WAITING = 100
"""Further back, a run keeps its slot. Each has a sandbox, and more would land no sooner."""


@dataclass
class _Asker:
    """A run that wants a check outside any line."""

    key: str
    ticket: int
    shares_ports: bool


class QueueMachine(Machine[QueueInput]):
    actor = "queue"

    def __init__(self, spec: FleetSpec) -> None:
        self._max_checks = spec.max_checks or spec.max_parallel
        self._may_share_ports = spec.max_checks is not None
        self._lines: dict[str, Line] = {}
        self._line_of: dict[str, Line] = {}
        self._askers: dict[str, _Asker] = {}
        self._checking: dict[str, bool] = {}
        """Those whose check runs, and whether it uses the host's ports."""
        self._at_fault: set[str] = set()
        self._places: dict[str, Place] = {}
        self._freed: set[str] = set()
        self._tickets = count(1)
        self._ended = False

    def step(self, record: Record[QueueInput]) -> Sequence[Decision]:
        event = record.event
        self._ended |= isinstance(event, ScriptEnded)
        if self._ended or isinstance(event, ScriptEnded):
            return []
        if isinstance(event, CallEnded):
            self._at_fault.discard(event.call.key)
            decisions = self._forget(event.call.key)
        else:
            decisions = self._hear(event.key, event.run_id, event.report)
        for line in self._lines.values():
            decisions += self._give(line.advance())
        return [*decisions, *self._start_checks(), *self._tell_places()]

    def snapshot(self) -> Snapshot:
        lines = {branch: line.entries for branch, line in self._lines.items() if line.entries}
        busy = bool(lines or self._askers or self._checking)
        return {
            "phase": "checking" if self._checking else "landing" if busy else "idle",
            "waits_for": ["ReportReceived"] if busy else [],
            "lines": {branch: list(islice(line, MOST_NAMES)) for branch, line in lines.items()},
            "checking": list(islice(self._checking, MOST_NAMES)),
            "want_a_check": list(islice(self._askers, MOST_NAMES)),
        }

    def _hear(self, key: str, run_id: str, report: Report) -> list[Decision]:
        match report.kind:
            case "joined":
                assert report.branch
                decisions = self._forget(key)
                line = self._lines.setdefault(report.branch, Line(self._max_checks))
                self._line_of[key], ticket = line, next(self._tickets)
                entry = Entry(key, run_id, ticket, report.needs_check, report.shares_ports)
                line.entries[key] = entry
                return decisions
            case "wants_check":
                return self._ask(key, report)
            case "withdrawn" if self._askers.pop(key, None):
                return [OrderGiven(key, Order("released"))]
            case "left":
                return self._forget(key)
            case "passed" | "failed" | "called_off":
                self._checking.pop(key, None)
        # A report may have crossed the order that took its run out of the line.
        found = self._line_of.get(key)
        return self._give(found.take(found.entries[key], report)) if found else []

    def _ask(self, key: str, report: Report) -> list[Decision]:
        line = self._lines.get(report.branch or "")
        last = line.last_checked if line and report.group is not None else None
        if last and (last.commit, last.group) == (report.commit, report.group):
            return [OrderGiven(key, Order("known_good", last.commit, by=last.run_id))]
        # The run at fault has had its wait, and its agent has work to do once the cause is known.
        ticket = 0 if key in self._at_fault else next(self._tickets)
        self._at_fault.discard(key)
        self._askers[key] = _Asker(key, ticket, report.shares_ports)
        return []

    def _forget(self, key: str) -> list[Decision]:
        for table in (self._askers, self._checking, self._places):
            table.pop(key, None)
        self._freed.discard(key)
        line = self._line_of.pop(key, None)
        return self._give(line.drop(line.entries[key])) if line else []

    def _give(self, orders: Orders) -> list[Decision]:
        for entry, order in orders:
            if order.kind in ("landed", "at_fault", "released"):
                del self._line_of[entry.key]
            if order.kind == "at_fault":
                self._at_fault.add(entry.key)
        return [OrderGiven(entry.key, order) for entry, order in orders]

    def _start_checks(self) -> Iterator[Decision]:
        while len(self._checking) < self._max_checks:
            ports_taken = not self._may_share_ports and any(self._checking.values())
            wanted = (*self._askers.values(), *map(Line.next_to_check, self._lines.values()))
            able = (one for one in wanted if one and not (one.shares_ports and ports_taken))
            if not (first := min(able, key=lambda one: one.ticket, default=None)):
                return
            self._checking[first.key] = first.shares_ports
            if isinstance(first, Entry):
                yield OrderGiven(first.key, self._line_of[first.key].start_check(first))
            else:
                del self._askers[first.key]
                yield OrderGiven(first.key, Order("check"))

    def _tell_places(self) -> Iterator[Decision]:
        askers = sorted(self._askers.values(), key=lambda one: one.ticket)
        places = {one.key: Place(at, "max_checks") for at, one in enumerate(askers, 1)}
        for line in self._lines.values():
            found, settled = line.places(), line.is_settled
            places |= {k: one for k, one in found.items() if settled or k not in self._places}
        news = {key: one for key, one in places.items() if _is_news(self._places.get(key), one)}
        self._places |= news
        if news:
            yield PlacesChanged(tuple(Placed(key, place) for key, place in news.items()))
        for key, place in news.items():
            # The first in line keeps its slot, so runs that go one at a time each see the last.
            waits = place.position > 1 or place.waits_for != "own_check"
            if waits and place.position <= MOST_WAITING and key not in self._freed:
                self._freed.add(key)
                yield SlotFreed(key)


def _is_news(old: Place | None, new: Place) -> bool:
    if old and new.position > EXACT_PLACES and old.waits_for == new.waits_for:
        return new.position <= old.position * 0.9
    return new != old
