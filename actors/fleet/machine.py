"""The Fleet machine: which calls start and when, the budget, and the recall of recorded results.

A resumed script runs again from its top. Its calls are matched to the record by key, and results
are released in their recorded order, so that it takes the same turns as before.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import TypeAlias, assert_never

from msgspec.structs import replace

from sandreel.actors.budget import left_of, out_of_time, overspent, unkept
from sandreel.actors.fleet.faults import Faults
from sandreel.actors.machine import MOST_NAMES, Machine, Snapshot, usage_snapshot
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
from sandreel.events.life import FleetBudgetNoticed, StopRequested, WarningRaised
from sandreel.events.queue import Order, OrderGiven, ReportReceived, SlotFreed
from sandreel.events.values import Failure, Status, Usage

FleetInput: TypeAlias = (
    FleetStarted
    | CallMade
    | CallSpent
    | CallEnded
    | StopRequested
    | ScriptEnded
    | TimerFired
    | SlotFreed
    | ReportReceived
)
PATIENCE = 2.0
"""How long others wait for a recorded call that the script may never make again."""


def _may_pass(made: CallMade, halt: FleetHalted) -> bool:
    """Past a budget the script may still tidy up, and unless time is up, land what is paid for."""
    tidying = made.call.kind == "step" and halt.failure.kind == "budget"
    return tidying or (halt.gentle and not made.spends)


class FleetMachine(Machine[FleetInput]):
    actor = "fleet"

    def __init__(self, spec: FleetSpec) -> None:
        self._spec = spec
        recorded = spec.parent.calls if spec.parent else ()
        self._calls = {call.key: call for call in recorded}
        self._usage = sum((call.usage for call in recorded), Usage())
        self._made: set[str] = set()
        self._to_recall = OrderedDict.fromkeys(call.key for call in recorded if call.settled)
        self._to_release: list[str] = []
        self._recalls_made = 0
        # Calls that wait: new ones behind the recalls, then each for a slot if it needs one.
        self._behind_recalls: OrderedDict[str, CallMade] = OrderedDict()
        self._waiting = {slot: OrderedDict[str, CallMade]() for slot in (False, True)}
        self._in_slots: set[str] = set()
        self._gave_up_slot: set[str] = set()
        self._want_slot_back: OrderedDict[str, None] = OrderedDict()
        self._halt: FleetHalted | None = None
        self._faults = Faults()
        self._spenders: set[str] = set()
        self._ended = False
        self._patient_until: float | None = None
        self._out_of_time_at = None
        if spec.budget.seconds is not None:
            self._out_of_time_at = spec.budget.seconds - (spec.parent.seconds if spec.parent else 0)

    def step(self, record: Record[FleetInput]) -> Sequence[Decision]:
        event = record.event
        if self._ended:
            return []
        if isinstance(event, ScriptEnded):
            self._ended, self.deadline = True, None
            return [self._end(event.failure)]
        recalls_before = len(self._to_recall)
        if isinstance(event, SlotFreed | ReportReceived):
            decisions = self._note_slot(event)
        else:
            decisions = self._decide(event)
        decisions += self._release() + self._return_slots() + self._admit()
        blocked = self._to_release or self._behind_recalls or self._recalls_made
        if not (self._to_recall and blocked):
            self._patient_until = None
        elif self._patient_until is None or len(self._to_recall) < recalls_before:
            self._patient_until = record.clock + PATIENCE
        timers = [time for time in (self._patient_until, self._out_of_time_at) if time is not None]
        self.deadline = min(timers, default=None)
        return decisions

    def snapshot(self) -> Snapshot:
        waiting = len(self._behind_recalls) + sum(map(len, self._waiting.values()))
        phase = "recalling results" if self._to_recall else "running its script"
        return {
            "phase": "halted" if self._halt else phase,
            "waits_for": ["CallMade", "CallEnded", "ScriptEnded"],
            "calls": len(self._calls),
            "running": sorted(self._in_slots)[:MOST_NAMES],
            "waiting": waiting,
            "to_recall": len(self._to_recall),
            "usage": usage_snapshot(self._usage),
            "stopping": self._halt and self._halt.failure.kind,
        }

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
                self._gave_up_slot.discard(call.key)
                self._want_slot_back.pop(call.key, None)
                for queue in (self._behind_recalls, *self._waiting.values()):
                    queue.pop(call.key, None)
                if call.settled:
                    self._to_release.append(call.key)
                return self._judge(call)
            case StopRequested():
                return self._stop(event.failure)
            case TimerFired() if event.deadline == self._out_of_time_at:
                self._out_of_time_at = None
                return self._stop(out_of_time(budget, "fleet"))
            case TimerFired():
                return self._skip_unmade()
            case _:
                assert_never(event)
        return self._stop(overspent(budget, self._usage, "fleet"), gentle=True)

    def _note_slot(self, event: SlotFreed | ReportReceived) -> list[Decision]:
        key = event.key
        if isinstance(event, SlotFreed):
            # A warm sandbox keeps its slot, since its script may start an agent at any time.
            if key in self._in_slots and self._calls[key].kind == "run":
                self._in_slots.remove(key)
                self._gave_up_slot.add(key)
        elif event.report.kind == "wants_slot":
            if key not in self._gave_up_slot:
                return [OrderGiven(key, Order("slot"))]
            self._want_slot_back[key] = None
        return []

    def _return_slots(self) -> list[Decision]:
        """Work that is under way goes before work that has not begun."""
        returned: list[Decision] = []
        while self._want_slot_back and len(self._in_slots) < self._spec.max_parallel:
            key, _ = self._want_slot_back.popitem(last=False)
            self._gave_up_slot.remove(key)
            self._in_slots.add(key)
            returned.append(OrderGiven(key, Order("slot")))
        return returned

    def _judge(self, call: Call) -> list[Decision]:
        budget = self._spec.budget
        stopped = None if self._halt else self._faults.see(call, call.key in self._spenders)
        unpriced = budget.usd is not None and call.usage.unpriced
        spent = unkept("fleet") if unpriced else overspent(budget, self._usage, "fleet")
        return [*([stopped] if stopped else []), *self._stop(spent, gentle=True)]

    def allowance(self, key: str) -> FleetBudgetNoticed:
        others = self._usage - self._calls[key].usage
        return FleetBudgetNoticed(left_of(self._spec.budget, others), max(len(self._in_slots), 1))

    def _update(self, call: Call) -> None:
        self._usage += call.usage - self._calls[call.key].usage
        self._calls[call.key] = call

    def _match(self, made: CallMade) -> list[Decision]:
        key = made.call.key
        self._made.add(key)
        if made.spends:
            self._spenders.add(key)
        record = self._calls.get(key)
        if record and record.request != made.call.request:
            self._to_recall.pop(key, None)
            message = (
                f"The script has changed: its call `{key}` no longer asks for what is on "
                "record. Change it back, give the call another name, or start a new fleet."
            )
            return [CallRefused(key, Failure("script_changed", message, data={"key": key}))]
        if key in self._to_recall:
            self._recalls_made += 1
            return []
        if record and record.settled:
            return [ResultReleased(key, True)]
        if made.call.given_up is not None:
            message = (
                f"`{key}` waits up to {made.call.given_up:.0f} s for the script to cancel it, as "
                "it did before. To start it now, resume with --retry-failed."
            )
            return [WarningRaised(message)]
        self._calls[key] = made.call
        (self._waiting[made.slot] if record else self._behind_recalls)[key] = made
        return []

    def _release(self) -> list[Decision]:
        released: list[Decision] = []
        while self._to_recall and (key := next(iter(self._to_recall))) in self._made:
            del self._to_recall[key]
            self._recalls_made -= 1
            released.append(ResultReleased(key, True))
        if not self._to_recall:
            released += [ResultReleased(key, False) for key in self._to_release]
            self._to_release = []
        return released

    def _admit(self) -> list[Decision]:
        halt, decisions = self._halt, list[Decision]()
        if not halt and self._faults.stopped:
            halt = FleetHalted(self._faults.stopped.failure, gentle=True)
        while self._behind_recalls and (halt or not self._to_recall):
            key, made = self._behind_recalls.popitem(last=False)
            self._waiting[made.slot][key] = made
        for slot, queue in self._waiting.items():
            while queue and (halt or not slot or len(self._in_slots) < self._spec.max_parallel):
                key, made = queue.popitem(last=False)
                if halt and not _may_pass(made, halt):
                    self._calls[key] = replace(self._calls[key], error=halt.failure)
                    decisions.append(CallRefused(key, halt.failure))
                    continue
                if slot:
                    self._in_slots.add(key)
                decisions.append(CallAdmitted(key, self._calls[key].run_id))
        return decisions

    def _skip_unmade(self) -> list[Decision]:
        skipped = []
        while self._to_recall and (key := next(iter(self._to_recall))) not in self._made:
            del self._to_recall[key]
            skipped.append(key)
        # Only a new call in their place suggests a change: else they may just be late.
        return (
            [*map(WarningRaised, _unmade(skipped, "has not made"))] if self._behind_recalls else []
        )

    def _stop(self, failure: Failure | None, gentle: bool = False) -> list[Decision]:
        halt = self._halt
        if not failure or (halt and (gentle or halt.failure.kind != "budget")):
            return []
        self._halt = FleetHalted(failure, gentle)
        return [self._halt]

    def _end(self, error: Failure | None) -> FleetEnded:
        runs = tuple(call for call in self._calls.values() if call.kind != "step")
        judged = _without_answered(runs)
        failed = [run for run in judged if run.error or run.status in ("failed", "cancelled")]
        halt = self._halt.failure if self._halt else None
        unmade = [k for k, call in self._calls.items() if call.settled and k not in self._made]
        warnings = () if halt or error or self._faults.stopped else _unmade(unmade, "did not make")
        status: Status = "failed" if error or failed else "completed"
        if halt and halt.kind != "budget":
            status, error = "cancelled" if halt.kind == "cancelled" else "failed", halt
        elif failed and not error:
            stopped = self._faults.stopped.failure if self._faults.stopped else None
            message = f"{len(failed)} of {len(runs)} runs did not end well."
            some = Failure("runs", message, data={"failed": len(failed), "runs": len(runs)})
            error = stopped or halt or some
        elif not error and any(run.kind == "run" and run.status != "completed" for run in judged):
            status = "finished"
        # The running total has the marks of every report so far, so it is added up afresh.
        usage = sum((call.usage for call in self._calls.values()), Usage())
        return FleetEnded(status=status, usage=usage, runs=runs, warnings=warnings, error=error)


def _without_answered(runs: tuple[Call, ...]) -> list[Call]:
    """A question is no failure of the fleet's once its task has gone on."""
    last = {run.task: run.number for run in sorted(runs, key=lambda run: run.number)}
    return [
        run
        for run in runs
        if not (run.task and run.failed_with and run.failed_with.question)
        or last[run.task] == run.number
    ]


def _unmade(keys: list[str], verb: str) -> tuple[str, ...]:
    names = ", ".join(keys[:5]) + (", …" if len(keys) > 5 else "")
    message = f"The script may have changed: it {verb} these recorded calls again: {names}."
    return (message,) if keys else ()
