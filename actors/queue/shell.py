"""The Queue's shell: it copies reports into the fleet's log, and orders into the runs' logs."""

import msgspec

from sandreel.actors.runtime import Bus
from sandreel.events.base import Event, Fact, Record
from sandreel.events.fleet import CallEnded, ScriptEnded
from sandreel.events.queue import (
    Order,
    OrderGiven,
    OrderReceived,
    PlaceChanged,
    PlacesChanged,
    Report,
    ReportReceived,
)

ACTOR = "queue"


class QueueShell:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._runs: dict[str, Bus] = {}
        self._checks: list[object] = []
        self._closed = False

    def group_of(self, check: object) -> int:
        """A number for all that decides how a check goes. It holds secrets, so it is not logged."""
        if check not in self._checks:
            self._checks.append(check)
        return self._checks.index(check)

    def send(self, key: str, run_id: str, run: Bus, report: Report) -> None:
        self._runs[key] = run
        if self._closed:
            self._turn_away(key)
        else:
            self._bus.post("script", ReportReceived(key, run_id, run.secrets.unmask_value(report)))

    def carry_out(self, record: Record[Event]) -> None:
        match record.event:
            case OrderGiven(key, order):
                self._tell(key, OrderReceived(order))
            case PlacesChanged(places):
                for one in places:
                    self._tell(one.key, PlaceChanged(one.place))
            case CallEnded(call) if (run := self._runs.get(call.key)) and run.ended.is_set():
                del self._runs[call.key]
            case ScriptEnded():
                self._closed = True
                for key in self._runs:
                    self._turn_away(key)

    def _tell(self, key: str, fact: Fact) -> None:
        if run := self._runs.get(key):
            run.post(ACTOR, self._bus.secrets.unmask_value(fact))

    def _turn_away(self, key: str) -> None:
        """A task outside the fleet's block may hold a run that outlives a script which raised."""
        self._runs[key].stop("Its fleet has ended.")
        self._tell(key, OrderReceived(Order("released")))


class QueueLink(msgspec.Struct, frozen=True):
    """One call's line to its fleet's queue."""

    shell: QueueShell
    key: str
