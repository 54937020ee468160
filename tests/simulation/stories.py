"""What the user does: a run by itself, or several in a warm sandbox.

A story's `live` is one process, from its start to its end or its crash. It is started again, as by
`sandreel resume`, for as long as something has struck it.
"""

from functools import partial

from msgspec.structs import replace

from sandreel.events import life
from sandreel.events.commands import CommandExited
from sandreel.events.spec import Budget
from tests.simulation.clock import Flag
from tests.simulation.forges import FORGE_FAULTS, WANTED, Forge
from tests.simulation.runs import Run, next_spec
from tests.simulation.settings import draw_site, draw_spec
from tests.simulation.workspaces import rescue
from tests.simulation.world import Task

USES = ("rr", "rer", "ere", "rre", "e")
"""What is asked of a warm sandbox, in order: `r` is a run, and `e` an `exec`."""


class Alone:
    def __init__(self, world):
        self._world = world
        spec = draw_spec(world, "run", draw_site(world, "run"))
        if world.chance(0.04):
            rules = replace(spec.rules, max_iterations=1)
            spec = replace(spec, mode="interactive", rules=rules, output=None, continues=None)
        self._task = Task(spec)

    def live(self):
        spec = next_spec(self._world, self._task)
        if spec is None:
            return
        so_far = spec.progress
        left = so_far.pending or so_far.unsaved or so_far.iterations
        if left or not (spec.parent and spec.mode == "interactive"):
            yield Run(self._world, self._task, spec).log.ended


class Proposed(Alone):
    """A run for a pull request, which is resumed a few times if only that is missing."""

    def __init__(self, world):
        self._world, self._resumes = world, 2
        world.forge = Forge(world)
        if not world.is_focused:
            world.faults |= {name: rate for name, rate in FORGE_FAULTS.items() if world.chance(0.5)}
        site = draw_site(world, "run", strategies=("branch",))
        site["git"] = replace(site["git"], strategy="pull_request", pull_request=WANTED)
        self._task = Task(draw_spec(world, "run", site))

    def live(self):
        while spec := next_spec(self._world, self._task):
            run = Run(self._world, self._task, spec)
            yield run.log.ended
            self._resumes -= 1
            if not (run.outcome.error and run.outcome.error.of_publishing) or self._resumes < 0:
                return


class Warm:
    """Outside a fleet, a warm sandbox is not resumed, and `gc` saves its work."""

    def __init__(self, world, **strategies):
        self._world, self._site = world, draw_site(world, "box", **strategies)
        spec = draw_spec(world, "box", self._site, mode="hold", collect=(), continues=None)
        self.task = Task(replace(spec, rules=replace(spec.rules, budget=Budget())))
        self.uses = [f"{use}{number}" for number, use in enumerate(world.pick(*USES), 1)]
        self._tasks = {}

    def live(self):
        if not self.task.logs:
            yield from Block(self._world, self, Keeper()).run()
        elif self._world.sites["box"].on_disk:
            rescue(self._world, "box")

    def task_of(self, name):
        if name not in self._tasks:
            self._tasks[name] = Task(draw_spec(self._world, name, self._site, borrowed=True))
        return self._tasks[name]


class Keeper:
    """Starts what a warm sandbox is asked for. A fleet's also records it."""

    retry = False

    def use(self, name, do):
        return do()

    def place(self, spec):
        return spec

    def started(self, name, run):
        pass


class Block:
    """One `async with open_sandbox(...)`, as `WarmSandbox` serves it."""

    def __init__(self, world, warm, keeper):
        self._world, self._warm, self._keeper = world, warm, keeper
        self._holder = self._handover = self._interrupt = None
        self._heads = ()
        self._landed, self._spoiled, self.cancelled = (), False, False
        self._changed = Flag(world.clock)

    def run(self):
        world, task = self._world, self._warm.task
        spec = self._keeper.place(next_spec(world, task))
        holder = self._holder = Run(world, task, spec, observers=[self._follow])
        self._keeper.started("box", holder)
        yield self._changed
        for name in self._warm.uses:
            if holder.log.ended.is_set or self.cancelled or self._spoiled:
                break
            yield world.moment()
            holder.site.maybe_die()
            do = partial(self._run if name[0] == "r" else self._exec, name)
            outcome = yield from self._keeper.use(name, do)
            if name[0] == "r" and outcome and outcome.branch == holder.spec.git.branch:
                self._landed += outcome.commits
        holder.site.maybe_die()
        holder.log.post("user", life.CloseRequested(not (self.cancelled or self._spoiled)))
        yield holder.log.ended
        return holder.outcome

    def _follow(self, record):
        kind = type(record.event)
        if kind is life.AbortRequested:
            self.cancelled = True
            if self._interrupt:
                self._world.clock.soon(self._interrupt)
        elif kind is life.SandboxHeld or kind is life.RunEnded:
            self._changed.set()
        elif kind is CommandExited and record.event.command.startswith("exec"):
            self._exited = record.event
            self._changed.set()

    def _exec(self, name):
        """Returns whether it ran."""
        log, command = self._holder.log, f"exec-{name}"
        if self.cancelled or (self._handover and self._handover.lost):
            return False
        self._changed = Flag(self._world.clock)
        self._interrupt = partial(log.post, "user", life.ExecCancelled(command))
        log.post("user", life.ExecRequested(command, "edit", 20, False))
        yield self._changed
        self._interrupt = None
        return not (self._exited.lost or self.cancelled)

    def _run(self, name):
        world, holder, task = self._world, self._holder, self._warm.task_of(name)
        if self.cancelled:
            return None
        spec = next_spec(world, task, self._keeper.retry)
        if spec is None:
            return task.logs[-1].ended_with.outcome
        lent = {"git": holder.spec.git, "landed": self._landed, "handover": self._handover}
        lent["landed_heads"] = self._heads
        spec = replace(spec, owner=holder.spec.run_id, **lent)
        holder.log.post("user", life.RunJoined(spec.run_id))
        run = Run(world, task, self._keeper.place(spec), holder.site)
        self._interrupt = run.log.stop
        self._keeper.started(name, run)
        yield run.log.ended
        outcome, self._interrupt = run.outcome, None
        self._handover = outcome.handover or self._handover
        self._spoiled = outcome.workspace is not None
        self._heads += (outcome.landed_head,) if outcome.landed_head else ()
        left = life.RunLeft(spec.run_id, outcome.status, "", self._handover, outcome.landed_head)
        holder.log.post("user", left)
        return outcome
