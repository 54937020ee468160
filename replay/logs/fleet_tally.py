"""Add up a fleet's log into the record that a resume takes over."""

from collections import defaultdict
from collections.abc import Container

from msgspec.structs import replace

from sandreel.actors.fleet.faults import is_shared_fault
from sandreel.events.base import Event, Record
from sandreel.events.fleet import (
    AdmissionStopped,
    Call,
    CallEnded,
    CallMade,
    CallRefused,
    CallSpent,
    FleetEnded,
    FleetHalted,
    FleetSpec,
    FleetStarted,
    ScriptEnded,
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
        self._halted = False
        self._to_retry: set[str] = set()
        """The calls that stopped admissions, and those that then failed in such a way too."""
        self._faults: dict[str, int] = {}
        """The calls that failed in such a way, each with the number of the event that said so."""
        # A cancelled call is given up only once the script has gone on without it.
        self._unconfirmed: set[str] = set()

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
            case CallMade(call):
                known = calls.get(call.key)
                if not known or (known.request == call.request and not known.settled):
                    calls[call.key] = call
                self._unconfirmed.clear()
            case AdmissionStopped(_, keys):
                # Other calls may have ended between the decision's cause and its own line.
                since = (key for key, seq in self._faults.items() if seq >= (record.cause or 0))
                self._to_retry.update(keys, since)
            case FleetHalted():
                self._halted = True
            case ScriptEnded(None) if not self._halted:
                self._unconfirmed.clear()
            case CallRefused(key, failure) if key in calls and failure.kind != "script_changed":
                calls[key] = replace(calls[key], error=failure)
            case CallSpent(key, usage) if key in calls:
                calls[key] = replace(calls[key], usage=usage)
            case CallEnded(call):
                calls.pop(call.key, None)
                calls[call.key] = call
                if is_shared_fault(call):
                    self._faults[call.key] = record.seq
                    if self._to_retry:
                        self._to_retry.add(call.key)
                if call.given_up is not None:
                    self._unconfirmed.add(call.key)
            case FleetEnded() as ended:
                self.ended = ended

    def record(self, retry_failed: bool, told: Container[str] = ()) -> tuple[Call, ...]:
        """The calls as a resume takes them over: those that it must make anew are unsettled.

        `told` are the keys of those whose agents have a message waiting.
        """
        calls = dict(self.calls)
        inside: defaultdict[str | None, list[str]] = defaultdict(list)
        for key, call in self.calls.items():
            inside[call.within].append(key)
            if key in self._unconfirmed or retry_failed:
                calls[key] = replace(call, given_up=None)
            again = retry_failed or key in self._to_retry or key in told
            if call.resumable:  # It goes on as it is, and is not retried.
                calls[key] = replace(calls[key], failed_with=None)
            if call.resumable or (again and call.status == "failed"):
                calls[key] = replace(calls[key], status=None, hash=None, resumable=False)
        for box in [call for call in calls.values() if call.kind == "sandbox"]:
            inner = [calls[key] for key in inside[box.key]]
            closed = box.status == "finished"
            if closed and all(call.settled or call.given_up is not None for call in inner):
                continue
            calls[box.key] = replace(box, status=None)
            # What `exec` did since the last good run went with the workspace, so it is done again.
            lost = not closed
            for key in reversed(inside[box.key]):
                call = calls[key]
                lost = lost and not (
                    call.kind == "run" and call.status in ("completed", "finished")
                )
                if call.kind == "step" and lost:
                    calls[key] = replace(call, status=None, value=None)
                elif box.status == "cancelled":
                    calls[key] = replace(call, given_up=None)
        return tuple(calls.values())

    @property
    def runs(self) -> list[Call]:
        """Its runs and warm sandboxes, in the order in which the script asked for them."""
        calls = self.ended.runs if self.ended else self.calls.values()
        return sorted((call for call in calls if call.kind != "step"), key=lambda call: call.number)

    @property
    def seconds(self) -> float:
        return self._clock + (self.spec.parent.seconds if self.spec.parent else 0)

    @property
    def usage(self) -> Usage:
        return sum((call.usage for call in self.calls.values()), Usage())
