"""A fleet's script, as `Calls` and `FleetShell` serve it: stages of calls that go side by side."""

from functools import partial

from msgspec.structs import replace

from sandreel.actors.fleet.machine import FleetMachine
from sandreel.actors.queue.machine import QueueMachine
from sandreel.events import fleet
from sandreel.events.agent import UsageReported
from sandreel.events.base import FORMAT, REVISION, VERSION
from sandreel.events.life import StopRequested
from sandreel.events.queue import OrderGiven, SlotFreed
from sandreel.events.values import STORAGE_FAULTS, Failure
from sandreel.replay.logs.fleet_tally import FleetTally
from tests.simulation.checks import fail
from tests.simulation.clock import Flag
from tests.simulation.connections import draw_network
from tests.simulation.log import Log
from tests.simulation.queues import FakeQueue, queue_spec
from tests.simulation.runs import Run, next_spec
from tests.simulation.settings import HOOKS, draw_budget, draw_site, draw_spec
from tests.simulation.stories import Block, Warm
from tests.simulation.world import Task

CROWD = "a b c d e"
"""Runs that are alike enough to land in batches."""
SCRIPTS = (
    "a b",
    "a b c",
    "a, step, b",
    "a b, step",
    "a step, b",
    "box",
    "box",
    "box a",
    CROWD,
    CROWD,
    CROWD,
)
STRATEGIES = ("merge", "merge", "branch")
KINDS = {"step": "step", "box": "sandbox"}


class Fleet:
    def __init__(self, world, scripts=SCRIPTS):
        self.world, self.stages = world, [one.split() for one in world.pick(*scripts).split(",")]
        self.tasks, self.logs = {}, []
        self.warm = Warm(world, strategies=STRATEGIES) if "box" in self.stages[0] else None
        is_crowd = world.is_crowd = self.stages == [CROWD.split()]
        self._alike = {}
        if is_crowd:
            world.causes.add("check")
            self._alike = {
                "check": world.pick(None, *["check"] * 4),
                "hooks": world.pick((), HOOKS),
            }
        self.spec = fleet.FleetSpec(
            fleet_id="fleet",
            name="fleet",
            repository="/repo",
            branch="main",
            max_parallel=world.pick(2, 5, 5) if is_crowd else world.pick(1, 2, 2),
            max_checks=world.pick(None, 1, 2, 5),
            budget=draw_budget(world),
            origin=fleet.Origin(cwd="/repo"),
            nonce="0000",
        )

    def draw(self, key):
        world, alike = self.world, self._alike and self.world.chance(0.85)
        site = draw_site(world, key, strategies=("merge",) if alike else STRATEGIES)
        if alike:
            site["hooks"] = self._alike["hooks"]
            site["gateway"] = draw_network(world, site["git"], site["hooks"])
        spec = draw_spec(world, key, site, owner="fleet")
        if alike and "check" not in world.rules:
            spec = replace(spec, rules=replace(spec.rules, check=self._alike["check"]))
        return spec

    def live(self):
        spec = self.spec
        if self.logs:
            first, *rest = self.logs[-1].lines
            tally, retry = FleetTally(first.event.spec), self.world.chance(0.3)
            for record in rest:
                tally.see(record)
            parent = fleet.FleetParent(
                fleet_id=tally.spec.fleet_id,
                hash="",
                calls=tally.record(retry),
                seconds=tally.seconds,
            )
            fleet_id = f"fleet.{len(self.logs) + 1}"
            spec = replace(spec, fleet_id=fleet_id, parent=parent, retry_failed=retry)
        yield from _Script(self, spec).run()


class _Script:
    """It is also the keeper of its warm sandbox."""

    def __init__(self, story, spec):
        self._story, self._world, self._spec = story, story.world, spec
        self.retry = spec.retry_failed
        self._recorded = {call.key: call for call in spec.parent.calls} if spec.parent else {}
        self._log = Log(self._world, spec.fleet_id)
        self._answers, self._woken, self._runs = {}, {}, {}
        self._halt = self._failure = None
        self._no_credit = False
        self._in_slots, self._statuses = set(), set()
        self._queue = FakeQueue(self._world, self._log, spec)
        story.logs.append(self._log)

    @property
    def _cancelled(self):
        return self._halt and self._halt.failure.kind != "budget"

    def run(self):
        world, log = self._world, self._log
        started = fleet.FleetStarted(FORMAT, VERSION, self._spec, REVISION)
        shells = [(FleetMachine(self._spec), self._carry_out)]
        log.begin("fleet", started, [*shells, (QueueMachine(self._spec), self._queue.carry_out)])
        for stage in self._story.stages:
            if self._cancelled or self._failure:
                break
            flags = [Flag(world.clock) for _ in stage]
            for key, over in zip(stage, flags, strict=True):
                world.clock.spawn(self._task(key, over))
            yield from flags
        log.post("script", fleet.ScriptEnded(self._failure))
        yield log.ended
        status = log.ended_with.status
        if status in ("completed", "finished") and self._statuses - {"completed", status}:
            fail("no false success", f"the fleet is {status}, and its runs {self._statuses}")

    def _task(self, key, over):
        record = self._recorded.get(key)
        if key == "box" and record and record.status == "finished":
            for name in self._story.warm.uses:
                if name in self._recorded:
                    yield from self.use(name, partial(fail, "no false start", "the box is closed"))
        else:
            do = {"step": self._step, "box": self._box}.get(key, partial(self._run, key))
            change = record and self._world.fault("script changes")
            if not change or self._world.chance(0.5):  # Else the call is no longer made.
                yield from self._call(key, KINDS.get(key, "run"), do, changed=change)
        over.set()

    def use(self, name, do):
        return self._call(name, "run" if name[0] == "r" else "step", do, within="box")

    def place(self, spec):
        return replace(spec, queue=queue_spec(spec))

    def started(self, key, run):
        def spend(record):
            if isinstance(record.event, UsageReported):
                self._log.post("script", fleet.CallSpent(key, record.event.total))

        self._runs[key] = run
        self._queue.admit(key, run)
        run.log.observers.append(spend)
        self._pass_halt_on(key, run)

    def _pass_halt_on(self, key, run):
        if self._halt and not (key == "box" and self._halt.gentle):
            run.log.post("fleet", StopRequested(self._halt.failure, self._halt.gentle))

    def _carry_out(self, record):
        event = record.event
        if isinstance(event, fleet.CallEnded) and event.call.status == "failed":
            self._no_credit |= event.call.failed_with.kind == "auth"
        elif isinstance(event, fleet.CallAdmitted) and self._no_credit and event.run_id:
            fail("no false start", f"{event.key} is admitted after a fault of the account")
        if isinstance(event, SlotFreed):
            self._in_slots.discard(event.key)
        elif isinstance(event, OrderGiven):
            self._queue.carry_out(record)
        elif isinstance(event, fleet.CallAdmitted | fleet.CallRefused | fleet.ResultReleased):
            if event.key in self._woken:
                self._answers[event.key] = event
                self._woken[event.key].set()
        elif isinstance(event, fleet.FleetHalted):
            self._halt = event
            for key, run in self._runs.items():
                self._pass_halt_on(key, run)
            for flag in self._woken.values() if self._cancelled else ():
                flag.set()

    def _ask(self, key, event):
        """Returns the answer, or None if the script was cancelled first."""
        self._woken[key] = Flag(self._world.clock)
        self._log.post("script", event)
        if not self._cancelled:
            yield self._woken[key]
        del self._woken[key]
        self._log.sync()
        return self._answers.pop(key, None)

    def _call(self, key, kind, do, within=None, changed=False):
        """Returns a run's outcome, if there is one."""
        record, slot, result = self._recorded.get(key), kind != "step" and not within, None
        call = fleet.Call(
            key=key,
            kind=kind,
            request="other" if changed else "same",
            number=0,
            within=within,
            run_id=None if kind == "step" else key,
        )
        call = replace(call, usage=record.usage, failed_with=record.failed_with) if record else call
        settled = record and record.settled
        answer = yield from self._ask(key, fleet.CallMade(call, slot, kind != "step"))
        if isinstance(answer, fleet.CallAdmitted):
            if settled:
                fail("nothing lands twice", f"the call {key} is on record, and is made again")
            self._in_slots |= {key} if slot else set()
            if len(self._in_slots) > self._spec.max_parallel:
                fail("no false start", f"{key} starts past `max_parallel`")
            result = yield from do()
            self._in_slots.discard(key)
            call = _noted(call, result)
            if call.settled:
                yield from self._ask(key, fleet.CallEnded(call))
            else:
                self._log.post("script", fleet.CallEnded(call))
        elif isinstance(answer, fleet.ResultReleased):
            call = record
            if kind == "run" and within:
                result = self._story.warm.task_of(key).logs[-1].ended_with.outcome
        elif answer is None and not (settled or changed):
            self._log.post("script", fleet.CallEnded(call))
        elif answer and changed:
            self._failure = Failure("script", answer.failure.message)
        if kind == "run":
            self._statuses.add(call.status)
        return result

    def _step(self):
        yield self._world.moment()
        self._world.step(self._log, "the step is done")
        return True

    def _box(self):
        block = Block(self._world, self._story.warm, self)
        outcome = yield from block.run()
        return None if block.cancelled and outcome.status == "finished" else outcome

    def _run(self, key):
        world, tasks = self._world, self._story.tasks
        if key not in tasks:
            tasks[key] = Task(self._story.draw(key))
        record = self._recorded.get(key)
        spec = next_spec(world, tasks[key], self.retry or bool(record and record.failed_with))
        if spec:
            run = Run(world, tasks[key], self.place(spec))
            self.started(key, run)
            yield run.log.ended
        return tasks[key].logs[-1].ended_with.outcome


def _noted(call, result):
    if not result or call.kind == "step":
        return replace(call, status="completed" if result else None)
    call = replace(call, run_id=result.run_id, usage=result.usage)
    if result.error and result.error.kind == "log":
        return replace(call, error=result.error)
    resumable = bool(result.error) and result.error.kind in STORAGE_FAULTS
    failure = result.error if result.status == "failed" else None
    return replace(call, status=result.status, resumable=resumable, failed_with=failure)
