"""A night's fleet with a slow check and a few bad runs: how long it takes on the virtual clock."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from sandreel.events.commands import CommandStarted
from sandreel.events.landing import BranchMoved, CheckFinished
from sandreel.events.spec import DEFAULT_SIGNAL, Budget, PromptSpec, Rules, RunSpec
from tests.simulation.agents import FakeAgent
from tests.simulation.fleets import Fleet
from tests.simulation.histories import play
from tests.simulation.settings import PLAIN, draw_site

CHECK_SECONDS = 300
AGENT_SECONDS = (120, 600)


class Night(Fleet):
    """A bad run mends its work when it is told to. So does the later of a pair."""

    def __init__(self, world, runs, parallel, max_checks, bad, in_pairs):
        keys = [f"t{number}" for number in range(runs)]
        super().__init__(world, [" ".join(keys)])
        self.spec = replace(
            self.spec, max_parallel=parallel, max_checks=max_checks, budget=Budget()
        )
        chosen = world.random.sample(keys, bad + in_pairs)
        self.faults = [(key,) for key in chosen[:bad]]
        self.faults += zip(chosen[bad::2], chosen[bad + 1 :: 2], strict=True)
        self.first, self.mended = {}, {}
        world.causes.add("check")
        world.clock.most_steps *= runs
        world.check_seconds, world.repository.passes = CHECK_SECONDS, self.passes
        world.agent = partial(_Worker, self)

    def passes(self, tree):
        def is_in(key):
            return tree & self.first.get(key, 0) and not tree & self.mended.get(key, 0)

        return not any(all(map(is_in, fault)) for fault in self.faults)

    def draw(self, key):
        site = draw_site(self.world, key, strategies=("merge",))
        git = replace(site["git"], base=self.world.repository.branches["main"])
        return RunSpec(
            run_id=key,
            owner="fleet",
            repository="/repo",
            nonce="0000",
            agents=(PLAIN,),
            sandbox=replace(site["sandbox"], remote=True),
            git=replace(git, base_branch=None, ahead=False),
            prompt=PromptSpec(text=DEFAULT_SIGNAL),
            rules=Rules(max_iterations=2, check="check", idle_timeout=3600),
        )


class _Worker(FakeAgent):
    def __init__(self, night, process, run):
        super().__init__(process, run)
        self._night = night

    def run(self):
        repository, workspace, attempt = self._world.repository, self._site.workspace, self._attempt
        yield from self._process.sleep(self._world.random.uniform(*AGENT_SECONDS))
        attempt.pieces = repository.piece("work")
        made = self._night.first if attempt.number == 1 else self._night.mended
        made[self._spec.run_id] = attempt.pieces
        workspace.files |= attempt.pieces
        workspace.head = repository.commit(workspace.files, workspace.head)
        attempt.sound = attempt.done = True
        self._say(DEFAULT_SIGNAL)
        return 0


@dataclass
class Morning:
    hours: float
    told: int
    """Runs that got a failed check's feedback."""
    checks: int
    moves: int


def play_night(seed, runs=200, parallel=20, max_checks=None):
    """5% of the runs are bad alone and 1% only in pairs. Every invariant is checked throughout."""
    bad, in_pairs = round(runs * 0.05), 2 * max(round(runs * 0.005), 1)
    night = partial(
        Night, runs=runs, parallel=parallel, max_checks=max_checks, bad=bad, in_pairs=in_pairs
    )
    history = play(seed, {}, stories=[night], faults={})
    if history.violation:
        raise AssertionError(str(history.violation))
    fleet, *logs = history.world.logs
    seen, tips = Counter(), set()
    for event in (record.event for log in logs for record in log.lines):
        seen["checks"] += type(event) is CommandStarted and event.invocation.role == "check"
        seen["told"] += type(event) is CheckFinished and event.failure is not None
        tips |= {event.commit} if type(event) is BranchMoved else set()
    assert [run.status for run in fleet.ended_with.runs] == ["completed"] * runs
    return Morning(fleet.lines[-1].clock / 3600, seen["told"], seen["checks"], len(tips))
