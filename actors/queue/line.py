"""The runs that wait to land on one branch: what each builds on, and which of them land together.

Each run builds its candidate on that of the run before it, so the candidates form a chain, and a
pass of the check on one of them lands all the work up to it as a batch.

- The branch moves only to a candidate that has passed, and all of a batch have the same check.
- Only the first run is ever at fault: its candidate is the branch and its own work, nothing else.
  Until then a failure only says that the fault lies at or before that candidate.
- Nobody overtakes a run that has a candidate, so each comes to the front, and gets its verdict.
- A run has one order at a time, apart from the call-off of a check and its last order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeAlias

from sandreel.events.queue import Order, OrderKind, Place, Report

LONGEST_CHAIN = 32
"""Unless `max_checks` is higher. A fault makes every candidate behind it worthless."""
TRUSTED_AFTER = 3
"""After this many full chains have landed, a batch is expected to pass, and gets one check."""
UNCHECKED_BATCH = 8
"""With no check, a move waits for this many if more are being built. Their slots wait with it."""


@dataclass(eq=False)
class Entry:
    key: str
    run_id: str
    ticket: int
    """The order of arrival, among all that wait for a check."""
    has_check: bool
    shares_ports: bool
    built: Report | None = None
    """Its latest `built` or `blocked`."""
    passed: bool | None = None
    doing: OrderKind | None = None
    called_off: bool = False
    leads: bool = False
    """It holds the branch's lock, and has seen its candidate's base to be the branch's tip."""
    overtaken: bool = False
    alone: bool = False
    withdrawn: bool = False

    @property
    def commit(self) -> str | None:
        return self.built.commit if self.built else None

    @property
    def group(self) -> int | None:
        return self.built.group if self.built and not self.alone else None

    @property
    def is_checking(self) -> bool:
        return self.doing == "check" and not self.called_off

    def lands_with(self, other: "Entry") -> bool:
        return self.group is not None and self.group == other.group


Orders: TypeAlias = list[tuple[Entry, Order]]


class Line:
    def __init__(self, max_checks: int) -> None:
        self.entries: dict[str, Entry] = {}
        self.tip: str | None = None
        self.last_checked: Entry | None = None
        """The run whose check passed on what landed last."""
        self._moving: list[Entry] = []
        self._longest = max(LONGEST_CHAIN, max_checks)
        self._trust = TRUSTED_AFTER * self._longest
        """It grows by each run that lands and is halved by a fault, and limits the chain."""

    def take(self, entry: Entry, report: Report) -> Orders:
        """Note a run's answer to its order, or that it wants to leave."""
        if report.kind == "withdrawn":
            entry.withdrawn = True
            return [] if entry in self._moving else self._end([entry], Order("released"))
        done, entry.doing, entry.called_off = entry.doing, None, False
        match report.kind:
            case "built" | "blocked":
                if report != entry.built:
                    entry.built, entry.passed = report, None
                if report.kind == "built" and not report.needs_check:
                    entry.passed = True
                if done == "lead":
                    entry.leads, entry.overtaken, self.tip = True, False, report.onto
            case "passed" | "failed":
                entry.passed = report.kind == "passed"
            case "moved":
                return self._landed()
            case "raced" | "refused":
                entry.leads = False
                for member in self._moving if report.kind == "refused" else ():
                    member.alone = True  # So that only the one that is in the way is held.
                return self._move_failed()
        return []

    def drop(self, entry: Entry) -> Orders:
        """The run is gone without a word. If it moved the branch, the next to lead finds out."""
        del self.entries[entry.key]
        return self._move_failed() if entry.doing == "move" else []

    def _landed(self) -> Orders:
        batch, self._moving = self._moving, []
        last = batch[-1]
        for entry in takewhile(lambda one: one.ticket < last.ticket, self.entries.values()):
            entry.overtaken = True
        self.tip, self.last_checked = last.commit, last
        self._trust = min(self._trust + len(batch), TRUSTED_AFTER * self._longest)
        return self._end(batch, Order("landed", last.commit, by=last.run_id))

    def _move_failed(self) -> Orders:
        batch, self._moving = self._moving, []
        return self._end([entry for entry in batch if entry.withdrawn], Order("released"))

    def _end(self, entries: list[Entry], order: Order) -> Orders:
        here = [entry for entry in entries if self.entries.get(entry.key) is entry]
        for entry in here:
            del self.entries[entry.key]
        return [(entry, order) for entry in here]

    def _chain(self) -> tuple[list[Entry], Entry | None]:
        """The candidates that lead on from the tip, and the first run that has to build anew."""
        chain, base = list[Entry](), self.tip
        for entry in self.entries.values():
            if entry.overtaken:
                continue
            if entry.built is None or entry.built.onto != base:
                return chain, entry
            if entry.commit:
                chain.append(entry)
                base = entry.commit
        return chain, None

    def _batch(self, chain: list[Entry]) -> list[Entry]:
        """The most that can land with the first of the chain."""
        alike = [*chain[:1], *takewhile(lambda one: one.lands_with(chain[0]), chain[1:])]
        while alike and not alike[-1].passed:
            alike.pop()
        return alike

    def _undecided(self, chain: list[Entry]) -> tuple[list[Entry], Entry | None]:
        """Those whose check can still tell something, and the failed candidate that ends them."""
        rest = chain[len(self._batch(chain)) :]
        before = list(takewhile(lambda one: one.passed is not False, rest))
        return before, next(iter(rest[len(before) :]), None)

    @property
    def _is_building(self) -> bool:
        return any(entry.doing in ("lead", "build") for entry in self.entries.values())

    def advance(self) -> Orders:
        """All that is to be done next, other than starting checks."""
        if not self.entries:
            return []
        (chain, stale), front = self._chain(), next(iter(self.entries.values()))
        batch, (undecided, failed) = self._batch(chain), self._undecided(chain)
        if front.leads and not front.doing and front is failed and not batch:
            self._trust = max(min(self._trust, self._longest) // 2, 1)
            return self._end([front], Order("at_fault")) + self.advance()
        orders: Orders = []
        for entry in self.entries.values():
            if entry.is_checking and entry not in undecided:
                entry.called_off = True
                orders.append((entry, Order("call_off")))
        if not (front.leads or front.doing):
            orders.append(self._order(front, Order("lead")))
        has_room = not failed and len(chain) < min(self._trust, self._longest)
        base = chain[-1].commit if chain else self.tip
        if stale and not stale.doing and has_room and base:
            stale.built = None
            orders.append(self._order(stale, Order("build", base)))
        is_due = front.has_check or len(batch) >= UNCHECKED_BATCH or not self._is_building
        if batch and batch[0] is front and front.leads and not front.doing and is_due:
            self._moving = batch
            orders.append(self._order(front, Order("move", batch[-1].commit, by=batch[-1].run_id)))
        return orders

    def _order(self, entry: Entry, order: Order) -> tuple[Entry, Order]:
        entry.doing = order.kind
        return entry, order

    def start_check(self, entry: Entry) -> Order:
        return self._order(entry, Order("check", entry.commit, self.tip))[1]

    def next_to_check(self) -> Entry | None:
        """The end of a batch that no check covers, or else the middle of the most suspects."""
        if self._is_building:
            return None
        undecided, failed = self._undecided(self._chain()[0])
        widest: list[Entry] = []
        for unknown, cover in self._stretches(undecided, failed):
            if cover is None:
                return None if unknown[-1].doing else unknown[-1]
            if not cover.passed and len(unknown) > len(widest):
                widest = unknown
        if not widest or not (failed or self._trust < TRUSTED_AFTER * self._longest):
            return None
        middle = widest[(len(widest) - 1) // 2]
        return None if middle.doing else middle

    def _stretches(
        self, undecided: list[Entry], failed: Entry | None
    ) -> Iterator[tuple[list[Entry], Entry | None]]:
        """Runs in a row with no check of their own, and the next whose check covers them."""
        unknown: list[Entry] = []
        for entry in (*undecided, *filter(None, [failed])):
            if unknown and not unknown[-1].lands_with(entry):
                yield unknown, None
                unknown = []
            if entry.passed is None and not entry.is_checking:
                unknown.append(entry)
            elif unknown:
                yield unknown, entry
                unknown = []
        if unknown:
            yield unknown, None

    def places(self) -> dict[str, Place]:
        """Of those who wait for a check, and so for more than a moment."""
        undecided, failed = self._undecided(self._chain()[0])
        waits: dict[Entry, Place] = {}
        if not self._is_building:
            for unknown, cover in self._stretches(undecided, failed):
                if cover and cover.is_checking:
                    waits |= dict.fromkeys(unknown, Place(0, "check", cover.key))
                elif not (cover and cover.passed):
                    waits |= dict.fromkeys(unknown, Place(0, "max_checks"))
        places: dict[str, Place] = {}
        ahead, behind_a_check = None, False
        for position, entry in enumerate(self.entries.values(), 1):
            behind_a_check |= entry.has_check
            if entry.is_checking:
                places[entry.key] = Place(position, "own_check")
            elif entry in waits:
                places[entry.key] = Place(position, waits[entry].waits_for, waits[entry].run)
            elif ahead and behind_a_check:
                places[entry.key] = Place(position, "ahead", ahead)
            ahead = entry.key
        return places

    @property
    def is_settled(self) -> bool:
        """Whether its places will hold for longer than git takes over a step."""
        return not (self._is_building or self._moving)
