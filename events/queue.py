"""A fleet's merge queue. A run reports to it and gets orders, and both logs have each of these."""

from typing import Literal, TypeAlias

from sandreel.events.base import Decision, Fact, Request
from sandreel.events.landing import BranchMoved
from sandreel.events.values import Value

ReportKind: TypeAlias = Literal[
    "joined",
    "built",
    "blocked",
    "passed",
    "failed",
    "called_off",
    "moved",
    "raced",
    "refused",
    "wants_check",
    "withdrawn",
    "left",
    "wants_slot",
]
OrderKind: TypeAlias = Literal[
    "lead",
    "build",
    "check",
    "call_off",
    "move",
    "landed",
    "at_fault",
    "known_good",
    "released",
    "slot",
]


class Report(Value, frozen=True, omit_defaults=True):
    """What a run tells the queue.

    It has `built` its candidate `commit` on top of `onto`, or is `blocked` from doing so. With
    `needs_check`, the check must pass first. Runs of one `group` have the same check, so one pass
    can land them all. A run with no group lands alone. A check that `shares_ports` uses the host's.
    """

    kind: ReportKind
    branch: str | None = None
    onto: str | None = None
    commit: str | None = None
    needs_check: bool = False
    group: int | None = None
    shares_ports: bool = False


class Order(Value, frozen=True, omit_defaults=True):
    """What the queue tells a run.

    The first run is to `lead`: to take the branch's lock, and build on its tip. One behind it is to
    `build` on `commit`. The first is also the one to `move` the branch to a batch's `commit`, on
    which the check of the run `by` has passed. `tip` is where the branch was last seen.
    """

    kind: OrderKind
    commit: str | None = None
    tip: str | None = None
    by: str | None = None


class Place(Value, frozen=True, omit_defaults=True):
    """A run's `position` in the queue, from 1, and what it waits for. `run` is a call's key.

    It waits for the `check` of that run, which may be its own; for that run and the others `ahead`
    to land; or for `max_checks` to allow one more.
    """

    position: int
    waits_for: Literal["check", "own_check", "ahead", "max_checks"]
    run: str | None = None


class Placed(Value, frozen=True):
    """The place of the run of the call `key`."""

    key: str
    place: Place


class ReportSent(Decision, frozen=True):
    """In a run's log: it tells its fleet's queue."""

    report: Report


class OrderReceived(Fact, frozen=True):
    """In a run's log: the queue has decided."""

    order: Order


class PlaceChanged(Fact, frozen=True):
    """In a run's log: where it stands in the queue."""

    place: Place


class BatchLanded(Request[BranchMoved], frozen=True):
    """Another run has moved the branch to `commit`, which has this run's work."""

    branch: str
    commit: str


class ReportReceived(Fact, frozen=True):
    """In a fleet's log: the run `run_id` of the call `key` tells the queue."""

    key: str
    run_id: str
    report: Report


class OrderGiven(Decision, frozen=True):
    """In a fleet's log: the run of the call `key` is to do this next."""

    key: str
    order: Order


class PlacesChanged(Decision, frozen=True):
    """In a fleet's log: the new places."""

    places: tuple[Placed, ...]


class SlotFreed(Decision, frozen=True):
    """The run waits for a check, so it does not count against `max_parallel` meanwhile."""

    key: str
