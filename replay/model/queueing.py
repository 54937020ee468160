"""Where a run stands in the merge queue, and what it waits for there."""

from typing import Literal

import msgspec

from sandreel.events import landing, queue
from sandreel.events.base import Event
from sandreel.events.life import StepFailed
from sandreel.replay.wording import awaited

QUEUE_EVENTS = frozenset(
    {
        queue.PlaceChanged,
        queue.ReportSent,
        queue.OrderReceived,
        landing.CandidateRequested,
        landing.AncestryFound,
        landing.LandingFinished,
        StepFailed,
    }
)


class Waiting(msgspec.Struct, frozen=True, gc=False):
    """As a `Place`. Outside the line, a run may wait for the branch's `lock` or for a `slot`."""

    position: int | None
    waits_for: Literal["check", "own_check", "ahead", "max_checks", "lock", "slot"]
    run: str | None = None

    @property
    def words(self) -> str:
        """What it waits for, such as "the check of fix-7"."""
        return awaited(self.waits_for, self.run)


class Queueing:
    """Of one log. Give it each of the `QUEUE_EVENTS`."""

    def __init__(self) -> None:
        self.waiting: Waiting | None = None
        self._before: Waiting | None = None
        self._in_line = False

    def see(self, event: Event) -> None:
        match event:
            case queue.PlaceChanged(place):
                self.waiting = Waiting(place.position, place.waits_for, place.run)
            case queue.ReportSent(queue.Report("joined")):
                self._in_line = True
            case queue.ReportSent(queue.Report("wants_slot")):
                self.waiting = Waiting(None, "slot")
            case queue.ReportSent(queue.Report("left")) | landing.LandingFinished():
                self.waiting, self._in_line = None, False
            case queue.OrderReceived(queue.Order("check")) if not self._in_line:
                self.waiting = None
            case landing.CandidateRequested(needs_lock=True):
                self._before = self.waiting
                self.waiting = Waiting(1 if self._in_line else None, "lock")
            case landing.AncestryFound() | StepFailed() if self.waiting:
                self.waiting = self._before if self.waiting.waits_for == "lock" else self.waiting
