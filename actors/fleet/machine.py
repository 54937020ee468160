"""The Fleet machine: which calls start and when, the budget, and the recall of recorded results.

A resumed script runs again from its top. Its calls are matched to the record by key, and results
are released in their recorded order, so that it takes the same turns as before.
"""

from collections.abc import Sequence
from typing import TypeAlias, assert_never, get_args

from msgspec.structs import replace

from sandreel.actors.budget import out_of_time, overspent
from sandreel.actors.machine import Machine
from sandreel.events.base import Decision, Record, TimerFired
from sandreel.events.fleet import (
    Call,
    CallAdmitted,
    CallEnded,
    CallMade,
    CallRefused,
    CallSpent,
    FleetEnded,
    FleetHalted,
    FleetSpec,
    FleetStarted,
    ResultReleased,
    ScriptEnded,
)
from sandreel.events.life import StopRequested, WarningRaised
from sandreel.events.values import Failure, Status, Usage

FleetInput: TypeAlias = (
    FleetStarted | CallMade | CallSpent | CallEnded | StopRequested | ScriptEnded | TimerFired
)
PATIENCE = 2.0
"""How long others wait for a recorded call that the script may never make again."""


class FleetMachine(Machine[FleetInput]):
    actor = "fleet"
    takes = get_args(FleetInput)

    def __init__(self, spec: FleetSpec) -> None:
        self._spec = spec
        recorded = spec.parent.calls if spec.parent else ()
        self._calls = {call.key: call for call in recorded}
        self._recorded = frozenset(self._calls)
        self._usage = sum((call.usage for call in recorded), Usage())
        self._made: dict[str, CallMade] = {}
        self._to_recall = dict.fromkeys(call.key for call in recorded if call.settled)
        self._to_release: list[str] = []
        self._waiting: dict[str, CallMade] = {}
        self._in_slots: set[str] = set()
        self._halt: Failure | None = None
        self._warnings: list[str] = []
        self._patient_until: float | None = None
        self._out_of_time_at = None
        if spec.budget.seconds is not None:
            self._out_of_time_at = spec.budget.seconds - (spec.parent.seconds if spec.parent else 0)

    def step(self, record: Record[FleetInput]) -> Sequence[Decision]:
        event = record.event
        if isinstance(event, ScriptEnded):
            self.deadline = None
            return [*self._warn_of_unmade(list(self._calls)), self._end(event.failure)]
        recalls_before = len(self._to_recall)
        decisions = self._decide(event) + self._release() + self._admit()
        blocked = self._to_release or self._waiting or any(k in self._made for k in self._to_recall)
        if not (self._to_recall and blocked):
            self._patient_until = None
        elif self._patient_until is None or len(self._to_recall) < recalls_before:
            self._patient_until = record.clock + PATIENCE
        timers = [time for time in (self._patient_until, self._out_of_time_at) if time is not None]
        self.deadline = min(timers, default=None)
        return decisions

    def _decide(
        self, event: FleetStarted | CallMade | CallSpent | CallEnded | StopRequested | TimerFired
    ) -> list[Decision]:
        budget = self._spec.budget
        match event:
            case FleetStarted():
                pass
            case CallMade():
                return self._match(event)
            case CallSpent():
                self._update(replace(self._calls[event.key], usage=event.usage))
            case CallEnded(call):
                self._update(call)
                self._in_slots.discard(call.key)
                self._waiting.pop(call.key, None)
                if call.settled:
                    self._to_release.append(call.key)
            case StopRequested():
                return self._stop(event.failure)
            case TimerFired() if event.deadline == self._out_of_time_at:
                self._out_of_time_at = None
                return self._stop(out_of_time(budget, "fleet"))
            case TimerFired():
                return self._skip_unmade()
            case _:
                assert_never(event)
        return self._stop(overspent(budget, self._usage, "fleet"))

    def _update(self, call: Call) -> None:
        changed = call.usage != self._calls[call.key].usage
        self._calls[call.key] = call
        if changed:
            self._usage = sum((call.usage for call in self._calls.values()), Usage())

    def _match(self, made: CallMade) -> list[Decision]:
        self._made[made.key] = made
        record = self._calls.get(made.key)
        if record and record.request != made.request:
            self._to_recall.pop(made.key, None)
            message = (
                f"The script has changed: its call `{made.key}` no longer asks for what is on "
                "record. Change it back, give the call another name, or start a new fleet."
            )
            return [CallRefused(made.key, Failure("script_changed", message))]
        if record and record.settled:
            return [] if made.key in self._to_recall else [ResultReleased(made.key, True)]
        self._calls[made.key] = Call(
            key=made.key,
            kind=made.kind,
            request=made.request,
            run_id=record.run_id if record else made.run_id,
            usage=record.usage if record else Usage(),
        )
        self._waiting[made.key] = made
        return []

    def _release(self) -> list[Decision]:
        released: list[Decision] = []
        while self._to_recall and (key := next(iter(self._to_recall))) in self._made:
            del self._to_recall[key]
            released.append(ResultReleased(key, True))
        if not self._to_recall:
            released += [ResultReleased(key, False) for key in self._to_release]
            self._to_release = []
        return released

    def _admit(self) -> list[Decision]:
        decisions: list[Decision] = []
        for key, made in list(self._waiting.items()):
            # Past the budget, the script may still tidy up: only what spends is refused.
            if self._halt and (made.kind != "step" or self._halt.kind != "budget"):
                self._calls[key] = replace(self._calls[key], error=self._halt)
                decisions.append(CallRefused(key, self._halt))
            elif (made.slot and len(self._in_slots) >= self._spec.max_parallel) or (
                self._to_recall and key not in self._recorded
            ):
                continue
            else:
                if made.slot:
                    self._in_slots.add(key)
                decisions.append(CallAdmitted(key, self._calls[key].run_id))
            del self._waiting[key]
        return decisions

    def _skip_unmade(self) -> list[Decision]:
        skipped = []
        while self._to_recall and (key := next(iter(self._to_recall))) not in self._made:
            del self._to_recall[key]
            skipped.append(key)
        # A call in a warm sandbox is only late: it is made once that sandbox has had its turn.
        late = any(call.kind == "sandbox" for call in self._calls.values())
        return [] if late else self._warn_of_unmade(skipped, "has not made")

    def _warn_of_unmade(self, keys: list[str], verb: str = "did not make") -> list[Decision]:
        unmade = [key for key in keys if key not in self._made and self._calls[key].settled]
        if not unmade or self._halt:
            return []
        names = ", ".join(unmade[:5]) + (", …" if len(unmade) > 5 else "")
        message = f"The script may have changed: it {verb} these recorded calls again: {names}."
        self._warnings.append(message)
        return [WarningRaised(message)]

    def _stop(self, failure: Failure | None) -> list[Decision]:
        halt = self._halt
        if not failure or (halt and (halt.kind != "budget" or failure.kind == "budget")):
            return []
        self._halt = failure
        return [FleetHalted(failure)]

    def _end(self, error: Failure | None) -> FleetEnded:
        runs = tuple(call for call in self._calls.values() if call.kind != "step")
        # Every run but one that the script gave up on, by a timeout or a race of its own.
        failed = [run for run in runs if run.status == "failed" or (run.error and not run.status)]
        halt = self._halt
        status: Status = "failed" if error or failed else "completed"
        if halt and halt.kind != "budget":
            status, error = "cancelled" if halt.kind == "cancelled" else "failed", halt
        elif failed and not error:
            error = halt or Failure("runs", f"{len(failed)} of {len(runs)} runs failed.")
        elif not error and any(run.kind == "run" and run.status != "completed" for run in runs):
            status = "finished"
        return FleetEnded(
            status=status, usage=self._usage, runs=runs, warnings=tuple(self._warnings), error=error
        )
