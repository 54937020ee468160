"""A repository that keeps its refs in git's reftable format."""

import os

import pytest
import trio

from sandreel.actors.git import landing
from sandreel.actors.git.pins import drop_pins, pin
from sandreel.actors.git.repository import Repository
from tests.actors.git.harness import land
from tests.support.repos import commit, git, write
from tests.support.scenario import cli, cli_json
from tests.support.tools import tools

WORK = 'f=$(mktemp work.XXXXXX); git add "$f"; git commit -qm "Add $f"'
DONE = "echo '<promise>COMPLETE</promise>'"
AGENT = ("--sandbox", "none", "--agent-command", f"{WORK}; {DONE}")


@pytest.fixture
def repo(repo, monkeypatch):
    monkeypatch.setenv("PATH", f"{tools('new-git')}:{os.environ['PATH']}")
    git(repo, "refs", "migrate", "--ref-format=reftable")
    assert git(repo, "rev-parse", "--show-ref-format") == "reftable"
    return repo


async def test_a_ref_waits_for_the_one_lock_that_all_refs_share(repo):
    repository, head = await Repository.discover(repo), git(repo, "rev-parse", "HEAD")
    lock = repo / ".git/reftable/tables.list.lock"
    lock.touch()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(pin, repository, "r1", head)
        await trio.sleep(0.6)  # By itself git gives up after 0.1 s.
        lock.unlink()
    assert git(repo, "rev-parse", f"refs/sandreel/pins/r1/{head}") == head


def begin(repo, operation):
    """Returns the tip of the branch."""
    git(repo, "switch", "-c", "side")
    side = commit(repo, {"README.md": "side\n"})
    git(repo, "switch", "-")
    tip = commit(repo, {"README.md": "ours\n"})
    with pytest.raises(AssertionError, match="CONFLICT"):
        git(repo, operation, side)
    # With the conflict resolved, only the operation's own mark tells that it is not over.
    write(repo, {"README.md": "both\n"})
    git(repo, "add", "README.md")
    return tip


def linked_to(repo):
    """Another checkout, which has main."""
    git(repo, "switch", "-c", "other")
    git(repo, "worktree", "add", linked := repo.with_name("linked"), "main")
    return linked


def child_of(repo, parent, message):
    return git(repo, "commit-tree", f"{parent}^{{tree}}", "-p", parent, "-m", message)


@pytest.mark.slow
@pytest.mark.parametrize("linked", [False, True], ids=["main", "linked"])
@pytest.mark.parametrize("operation", ["cherry-pick", "revert", "merge"])
async def test_nothing_lands_during_the_users_own_operation(repo, operation, linked, monkeypatch):
    monkeypatch.setattr(landing, "PATIENCE", 0.1)
    repo = linked_to(repo) if linked else repo
    tip = begin(repo, operation)
    assert "under way" in (await land(repo, child_of(repo, tip, "Work"))).message
    assert git(repo, "rev-parse", "HEAD") == tip


@pytest.mark.slow
def test_a_run_says_that_the_users_own_operation_is_under_way(repo):
    tip = begin(repo := linked_to(repo), "cherry-pick")
    result = cli_json(repo, "run", "--prompt", "Go.", *AGENT, status=1)
    assert "under way" in result["error"]["message"]
    assert git(repo, "rev-parse", "HEAD") == tip


@pytest.mark.slow
async def test_thirty_commits_that_are_pinned_and_landed_at_once_all_land(repo):
    repository = await Repository.discover(repo)
    heads = [child_of(repo, "main", f"Work {number}") for number in range(30)]

    async def as_a_run_does(head):
        await pin(repository, head[:10], head)
        await land(repo, head)
        await drop_pins(repository, head[:10])

    async with trio.open_nursery() as nursery:
        for head in heads:
            nursery.start_soon(as_a_run_does, head)
    assert set(heads) <= set(git(repo, "rev-list", "main").split())
    git(repo, "fsck", "--strict")


@pytest.mark.slow
def test_six_runs_at_once_all_land(repo, tmp_path):
    write(tmp_path, {"p.md": "Do {{N}}.", "n.csv": "N\n" + "".join(f"{n}\n" for n in range(6))})
    tasks = (tmp_path / "p.md", "--tasks", tmp_path / "n.csv")
    cli(repo, "fleet", *tasks, "--max-parallel", "6", *AGENT)
    assert len(git(repo, "ls-files", "work.*").split()) == 6
    git(repo, "fsck", "--strict")
