"""Add up a fleet's log into the record that a resume takes over."""

from msgspec.structs import replace

from sandreel.events.base import Event, Record
from sandreel.events.fleet import (
    Call,
    CallEnded,
    CallMade,
    CallRefused,
    CallSpent,
    FleetEnded,
    FleetSpec,
    FleetStarted,
)
from sandreel.events.reader import LogError, LogReader
from sandreel.events.values import Usage


class FleetTally:
    def __init__(self, spec: FleetSpec) -> None:
        self.spec = spec
        self.calls = {call.key: call for call in (spec.parent.calls if spec.parent else ())}
        """Those that have ended are in the order in which they did, which is that of release."""
        self.ended: FleetEnded | None = None
        self._clock = 0.0

    @classmethod
    def read(cls, reader: LogReader) -> "FleetTally":
        records = iter(reader)
        first = next(records).event
        if not isinstance(first, FleetStarted):
            raise LogError(reader.path, 1, "this is not the log of a fleet")
        tally = cls(first.spec)
        for record in records:
            tally.see(record)
        return tally

    def see(self, record: Record[Event]) -> None:
        calls, self._clock = self.calls, record.clock
        match record.event:
            case CallMade(key, kind, request, _, run_id) if key not in calls:
                calls[key] = Call(key=key, kind=kind, request=request, run_id=run_id)
            case CallMade(key, _, request) if not calls[key].settled:
                if request == calls[key].request:
                    calls[key] = replace(calls[key], status=None, hash=None, error=None)
            case CallRefused(key, failure) if failure.kind != "script_changed":
                calls[key] = replace(calls[key], error=failure)
            case CallSpent(key, usage):
                calls[key] = replace(calls[key], usage=usage)
            case CallEnded(call):
                del calls[call.key]
                calls[call.key] = call
            case FleetEnded() as ended:
                self.ended = ended

    @property
    def seconds(self) -> float:
        return self._clock + (self.spec.parent.seconds if self.spec.parent else 0)

    @property
    def usage(self) -> Usage:
        return sum((call.usage for call in self.calls.values()), Usage())
