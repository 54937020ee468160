"""No branch gets a reversal of work that the agent never had in its files."""

import pytest

from sandreel import Branch, LandingError, Merge, no_sandbox, open_sandbox
from tests.actors.git.harness import landing, session, since, slow
from tests.actors.supervisor.test_landing import when
from tests.support.engines import sandbox_named
from tests.support.fork_server import python
from tests.support.repos import commit, git
from tests.support.scenario import cli_json, events, failed, logs, run, scripted

SQUASH = "git reset -q --soft main; git commit -qm Squash"
REPARENTED = "$(git commit-tree -p main -m Squash @^{tree})"
LINES = "".join(f"{number}\n" for number in range(20))
DIES_BEFORE_THE_SAVE = """
import functools, os, sys, trio
from tests.support.scenario import run

def die(record):
    if type(record.event).__name__ == "AttemptSucceeded":
        os._exit(9)

script = "work a; git reset -q --soft ahead; git commit -qm Squash"
trio.run(functools.partial(run, sys.argv[1], script, on_event=die))
"""
DIES_TWICE = """
import functools, os, sys, trio
from sandreel.actors.runtime import Bus
from sandreel.cli import invoke
from tests.support.scenario import run

def post(bus, actor, event, *rest, post=Bus.post):
    record = post(bus, actor, event, *rest)
    if type(event).__name__ == ("WorkAccepted" if sys.argv[2:] else "AttemptSucceeded"):
        os._exit(9)
    return record

Bus.post = post
os.chdir(sys.argv[1])
if sys.argv[2:]:
    invoke(["resume"])
trio.run(functools.partial(run, ".", "work a", check="true", max_iterations=2))
"""


def second(repo, script, theirs=None, first="work a"):
    """Another's commit reaches main during iteration 1, and `script` is iteration 2."""
    meddle = when("AgentRequested", lambda: commit(repo, theirs or {"theirs": "x\n"}))
    whole = f"set -e; if [ $(start) = 1 ]; then {first}; else {script}; fi"
    return {"script": whole, "max_iterations": 2, "on_event": meddle}


async def land_second(repo, script, theirs=None):
    """As `second`, with only a workspace and the Landing machine."""
    async with session(repo) as agent:
        base, first = agent.workspace.base, await agent.sh("work a; git rev-parse HEAD")
        commit(repo, theirs or {"theirs": "x\n"})
        git(repo, "pull", "--no-rebase", "--no-edit", agent.workspace.path, "HEAD")
        await agent.refresh()
        await agent.sh(script)
        return await landing(repo, await agent.finish(), **since(base, first))


def reverting(repo, path="theirs"):
    """The commits on any branch that delete the file."""
    return git(repo, "log", "--branches", "-m", "--diff-filter=D", "--format=%s", "--", path)


@pytest.mark.parametrize(
    "script",
    [
        f"work b; {SQUASH}",
        "git reset -q main; echo b > b",
        f"work b; git checkout -q -B clean {REPARENTED}",
        "work b; git checkout -q -b clean main; git restore -SW -s @{-1} .; git commit -qm Squash",
        *slow(
            "work b; git merge -q --ff-only $(git commit-tree -p @ -p main -m Merge @^{tree})",
            f"work b; git merge -q --no-ff -m Merge {REPARENTED}",
            "work b; git checkout -q --detach main; git diff main @{-1} | git apply",
            "work b; git merge -q -s ours -m Merge main",
            "work b; git merge -q -s ours --no-commit main; git commit -qm Merge",
            "git update-ref HEAD main; work b",
            "git symbolic-ref HEAD refs/heads/main; work b",
            f"work b; {SQUASH}; git reflog expire --expire=now --all; work c",
            f"work b; {SQUASH}; git checkout -q main; git checkout -q -",
        ),
    ],
)
async def test_a_reversal_is_held_and_its_branch_has_both_sides(repo, script):
    verdict = await land_second(repo, script)
    assert_held_with_both_sides(repo, verdict.failure, verdict.kept_branch, verdict.copies)


@pytest.mark.parametrize(
    ("strategy", "script", "kind"),
    [
        (Branch("task"), SQUASH, "none"),
        pytest.param(Merge(), SQUASH, "docker", marks=pytest.mark.slow),
        pytest.param(
            Branch("task"),
            "git merge -q -s ours -m Merge main",
            "bubblewrap",
            marks=pytest.mark.slow,
        ),
    ],
)
async def test_a_run_holds_it_in_any_sandbox_and_on_its_own_branch_too(
    repo, strategy, script, kind
):
    options = second(repo, f"work b; {script}") | {"sandbox": sandbox_named(kind)}
    result = await failed(repo, kind="reversal", strategy=strategy, **options)
    git(repo, "switch", getattr(strategy, "name", "main"))
    assert_held_with_both_sides(repo, result.error, result.branch, result.commits)


def assert_held_with_both_sides(repo, failure, branch, commits):
    assert (failure.kind, failure.data, reverting(repo)) == ("reversal", {"paths": ["theirs"]}, "")
    assert f"git merge {branch}" in failure.message
    git(repo, "merge", "--no-edit", branch)
    assert {"a", "b", "theirs"} <= set(git(repo, "ls-files").split())
    assert set(commits) <= set(git(repo, "rev-list", "HEAD").split())


async def test_it_is_undone_in_a_file_that_both_edit_and_in_work_that_is_held_anyway(repo):
    commit(repo, {"f": LINES})
    script = f"echo mine >> f; git add f; work .sandreel/x; {SQUASH}"
    verdict = await land_second(repo, script, {"f": f"theirs\n{LINES}", "theirs": "x\n"})
    assert verdict.failure.kind == "reversal" and reverting(repo) == ""
    assert verdict.failure.data == {"paths": ["f", "theirs"]}
    assert git(repo, "show", f"{verdict.kept_branch}:f") == f"theirs\n{LINES}mine"


async def test_a_reversal_that_cannot_be_repaired_gets_no_branch(repo):
    options = second(repo, f"work theirs mine; {SQUASH}")
    result = await failed(repo, kind="reversal", **options)
    assert git(repo, "branch", "--format=%(refname:short)") == "main"
    assert git(repo, "show", f"{result.saved_ref}:theirs") == "mine"
    assert (repo / "theirs").read_text() == "x\n"


async def test_a_reversal_that_is_committed_an_iteration_later(repo):
    script = """case $(start) in 1) work a ;; 2) git reset -q main; work b ;;
        3) git commit -qam "The rest" ;; esac"""
    options = second(repo, "") | {"script": script, "max_iterations": 3}
    await failed(repo, kind="reversal", **options)
    assert reverting(repo) == "" and (repo / "b").exists()


async def test_a_reset_onto_a_remote_branch_that_was_ahead_from_the_start(repo):
    git(repo, "update-ref", "refs/remotes/origin/main", commit(repo, {"theirs": "x"}))
    git(repo, "reset", "--hard", "HEAD~")
    await failed(repo, "work a; git reset -q --soft origin/main; git commit -qm All", "reversal")
    assert reverting(repo) == ""


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        ("git merge -q main; git rm -q theirs; git commit -qm Drop", False),
        (f"work b; git merge -q -m Merge main; {SQUASH}", True),
        ("git reset -q --hard main; work b", True),
        ("git reset -q --hard main; echo y > theirs; git commit -qam Edit", True),
        *(
            pytest.param(*row, marks=pytest.mark.slow)
            for row in (
                ("work b; git rebase -q main; git rm -q theirs; git commit -qm Drop", False),
                ("git merge -q main; git revert --no-edit $(git log -1 --format=%H theirs)", False),
                (f"work b; git merge -q -m Merge main; git checkout -q -B c {REPARENTED}", True),
                ("git checkout -q -b c main; echo y > theirs; git commit -qam Edit", True),
                ("git switch -qc c main; git revert $(git log -1 --format=%H theirs)", False),
                (f"work theirs; git merge -q -X ours -m Merge main; {SQUASH}", True),
                (f"work b; {SQUASH}; git checkout main -- theirs other; git commit -qm Oops", True),
            )
        ),
    ],
)
async def test_what_the_agent_had_in_its_files_is_its_to_change(repo, script, kept):
    verdict = await land_second(repo, script, {"theirs": "x\n", "other": "x\n"})
    assert (verdict.failure, verdict.kept_branch) == (None, None)
    assert (repo / "theirs").exists() == kept


async def test_a_conflict_may_be_resolved_wholly_the_agents_way(repo):
    script = "work theirs mine; git merge main || git checkout --ours theirs; git commit -qam Merge"
    await run(repo, **second(repo, script))
    assert (repo / "theirs").read_text() == "mine\n"


@pytest.mark.crashes
async def test_it_is_found_in_work_that_is_taken_from_a_crashed_run(repo):
    git(repo, "update-ref", "refs/heads/ahead", commit(repo, {"theirs": "x"}))
    git(repo, "reset", "--hard", "HEAD~")
    python(DIES_BEFORE_THE_SAVE, repo).wait()
    [log] = logs(repo)
    result = cli_json(repo, "resume", log.parent.name, status=1)
    assert result["error"]["kind"] == "reversal" and reverting(repo) == ""
    assert events(logs(repo)[-1], "AgentRequested") == []


@pytest.mark.crashes
def test_work_that_was_taken_from_a_crashed_run_is_its_own_after_another_crash(repo):
    """Once it has landed, it must not pass for someone else's, which the agent then undoes."""
    python(DIES_TWICE, repo).wait()
    assert [events(log)[-1]["type"] for log in logs(repo)] == ["AttemptSucceeded"]
    python(DIES_TWICE, repo, "resume").wait()
    assert cli_json(repo, "resume")["status"] == "finished"
    assert (repo / "a").read_text() == "a\na\n" and len(logs(repo)) == 3


async def test_it_is_found_in_what_exec_did_in_a_warm_sandbox(repo):
    git(repo, "update-ref", "refs/heads/ahead", commit(repo, {"theirs": "x"}))
    git(repo, "reset", "--hard", "HEAD~")
    async with open_sandbox(sandbox=no_sandbox(), cwd=repo) as box:
        await box.exec("git reset -q --soft ahead; git commit -qm Squash")
        with pytest.raises(LandingError, match="would undo"):
            await box.run(agent=scripted("work a"), prompt="Go.")
        await box.exec("git reset -q --hard main")
    assert reverting(repo) == ""
