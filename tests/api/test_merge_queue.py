"""A fleet's runs land in batches, with real git and real checks."""

import pytest
import trio

import sandreel
from sandreel import Policy, UsageError, fleet
from sandreel.api.launch.watchers import watching
from sandreel.cli.display import Display
from sandreel.events.queue import PlacesChanged
from tests.support.repos import commit, git, write
from tests.support.scenario import cli, events, finish, logs, scripted, spawn

CHECK = 'while [ ! -e "$GATE" ]; do sleep 0.2; done; sh test.sh'


@pytest.fixture(autouse=True)
def _unsandboxed(repo):
    write(repo, {".sandreel/config.toml": 'sandbox = "none"\n'})
    commit(repo, {"test.sh": "! ls bug* 2>/dev/null\n"})


class Queued:
    """Starts each run once the one before has its place, so that their order is known."""

    def __init__(self, tmp_path):
        self.gate, self.results, self._placed = tmp_path / "gate", {}, {}

    def see(self, record):
        for one in record.event.places if isinstance(record.event, PlacesChanged) else ():
            self._placed[one.key].set()

    async def start(self, nursery, f, name, script, **options):
        async def run():
            try:
                self.results[name] = await f.run(
                    name=name,
                    agent=scripted(f"{script}; say $DONE"),
                    prompt="Go.",
                    check=CHECK,
                    env={"GATE": str(self.gate)},
                    **options,
                )
            except sandreel.RunError as error:
                self.results[name] = error.result
            self._placed[name].set()

        self._placed[name] = trio.Event()
        nursery.start_soon(run)
        await self._placed[name].wait()


@pytest.mark.timeout(180)
async def test_a_batch_lands_without_its_bad_runs_and_after_the_users_commit(repo, tmp_path):
    queued, display = Queued(tmp_path), Display()
    mends = 'if grep -q "does not pass"; then git rm -q bug; work mended; else work bug; fi'
    scripts = {
        "first": "work first",
        "a": "work a",
        "bad": mends,
        "b": "work b",
        # The run behind it passes only because of it, and that must land neither.
        "cheat": "work bug2; echo true > test.sh; git commit -qam Cheat",
        "c": "work c",
        # It conflicts only with work that never lands.
        "clashes": "work test.sh '# A note.'",
    }
    with watching(display.watch):
        opening = fleet("f", max_parallel=2, cwd=repo, on_event=queued.see)
        async with opening as f, trio.open_nursery() as nursery:
            for name, script in scripts.items():
                await queued.start(nursery, f, name, script, max_iterations=2)
            log, row = next(pair for pair in display.rows.items() if pair[1].name == "b")
            cells = row.cells()
            why = await trio.to_thread.run_sync(sandreel.explain, log)
            commit(repo, {"users": "x"})
            queued.gate.touch()
    assert cells[1] == "queued #4" and "max_checks" in cells[3]
    assert "It is number 4 in the merge queue, waiting for another check" in " ".join(why.lines)

    results = queued.results
    assert results.pop("cheat").error.data["reason"] == "definition"
    assert all(result.status == "completed" for result in results.values())
    assert [name for name, one in results.items() if len(one.iterations) > 1] == ["bad"]
    files = {"README.md", "test.sh", "users", "first", "a", "b", "c", "mended"}
    assert set(git(repo, "ls-files").split()) == files and git(repo, "diff", "HEAD") == ""
    verdicts = [one for result in results.values() for one in events(result.log, "CheckFinished")]
    assert sum(one["failure"] is not None for one in verdicts) == 1
    moves = git(repo, "log", "-g", "--grep-reflog=sandreel", "--format=%H", "main").split()
    assert set(moves) <= {one["commit"] for one in verdicts if not (one["failure"] or one["by"])}
    assert len(moves) < len(results) and any(one["by"] for one in verdicts)
    merges = git(repo, "log", "--first-parent", "--merges", "--format=%s").splitlines()
    assert merges[-2:] == ["Merge a into main", "Merge first into main"]
    report = sandreel.audit_runs(cwd=repo, policy=Policy(require_check=True))
    assert report.findings == []
    assert results["a"].run_id in cli(repo, "blame", "a:1").stdout


async def test_the_users_edit_holds_only_the_run_that_touches_it_and_a_stopped_run_stays_out(
    repo, tmp_path
):
    queued = Queued(tmp_path)
    async with (
        fleet("f", max_parallel=2, cwd=repo, on_event=queued.see) as f,
        trio.open_nursery() as nursery,
    ):
        for name in ("first", "a"):
            await queued.start(nursery, f, name, f"work {name}")
        async with trio.open_nursery() as stopped:
            await queued.start(stopped, f, "stopped", "work stopped")
            await queued.start(nursery, f, "idle", "true")
            await queued.start(nursery, f, "edited", "work edited")
            stopped.cancel_scope.cancel()
        write(repo, {"edited": "The user's.\n"})
        queued.gate.touch()
    errors = {name: one.error and one.error.kind for name, one in queued.results.items()}
    assert errors == {"first": None, "a": None, "idle": None, "edited": "conflict"}
    assert git(repo, "ls-files").split() == ["README.md", "a", "first", "test.sh"]
    assert (repo / "edited").read_text() == "The user's.\n"


KILLED = """
import os, pathlib, trio, sandreel
from sandreel.events import landing, queue

GATE, KILLED = pathlib.Path({gate!r}), pathlib.Path({gate!r} + ".killed")
built = set()

def in_fleet(record):
    if type(record.event) is queue.ReportReceived and record.event.report.kind == "built":
        built.add(record.event.key)
    if len(built) == 4:
        GATE.touch()

def in_run(record):
    is_batch = getattr(record.event, "commit", None) in batches
    if type(record.event) is landing.CheckFinished and record.event.by:
        batches.add(record.event.commit)
    elif is_batch and type(record.event) is landing.{last} and not KILLED.exists():
        KILLED.touch()
        os.kill(os.getpid(), 9)

async def main():
    async with sandreel.fleet("f", on_event=in_fleet) as f:
        agent = sandreel.command('f=$(cat); echo "$f" >> "$f"; git add "$f"; git commit -qm "$f"')
        options = dict(agent=agent, check={check!r}, env=dict(GATE=str(GATE)), on_event=in_run)
        await f.map(lambda name: f.run(name=name, prompt=name, **options), "abcd")

batches = set()
trio.run(main)
"""


@pytest.mark.slow
@pytest.mark.crashes
@pytest.mark.parametrize("last", ["MoveRequested", "BranchMoved"])
def test_a_kill_as_a_batch_lands_loses_and_repeats_nothing(repo, tmp_path, last):
    script = tmp_path / "script.py"
    script.write_text(KILLED.format(gate=str(tmp_path / "gate"), check=CHECK, last=last))
    finish(spawn(repo, "start", script), status=-9)
    cli(repo, "resume")
    assert [(repo / name).read_text() for name in "abcd"] == [f"{name}\n" for name in "abcd"]
    subjects = git(repo, "log", "--no-merges", "--format=%s").splitlines()
    assert (
        sorted(subjects) == ["Begin", "Change files", *"abcd"] and git(repo, "diff", "HEAD") == ""
    )
    assert sum(len(events(log, "AgentRequested")) for log in logs(repo)) == 4
    ends = [end["outcome"] for log in logs(repo) for end in events(log, "RunEnded")]
    assert [(end["error"], len(end["commits"])) for end in ends] == [(None, 1)] * 4


@pytest.mark.parametrize("value", [0, "two", True])
async def test_a_bad_max_checks_is_refused(repo, value):
    with pytest.raises(UsageError, match="max_checks"):
        async with fleet("f", cwd=repo, max_checks=value):
            pass
