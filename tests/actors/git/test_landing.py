import os

import pytest
import trio

from sandreel.actors.errors import GitError
from sandreel.actors.git import landing, spawning
from sandreel.actors.git.landing import carry, keep_on_branch, move_branch
from sandreel.actors.git.locks import merge_queue
from sandreel.actors.git.repository import Repository
from sandreel.actors.landing.git import Git
from sandreel.events.landing import BranchMoved, BranchRaced, MergeRequested, MoveRequested
from sandreel.events.secrets import Secrets
from sandreel.events.values import Checkpoint
from tests.actors.git.harness import files_of, land, session, slow, spec_for
from tests.support.fork_server import python
from tests.support.repos import commit, git, write

LANDER = """
import pathlib, sys, trio
from tests.actors.git.harness import land

async def main():
    async with trio.open_nursery() as nursery:
        for head in sys.argv[2:]:
            nursery.start_soon(land, pathlib.Path(sys.argv[1]), head)
trio.run(main)
"""


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(landing, "PATIENCE", 0.1)


@pytest.fixture
def work(tmp_path, root):
    """Makes a commit away from the checkout. A file that is given as None is deleted."""
    away = tmp_path / "away"
    git(root, "worktree", "add", "--detach", away)

    def make(files, on="main"):
        git(away, "checkout", "--detach", on)
        for name in [name for name, content in files.items() if content is None]:
            git(away, "rm", "-r", name)
        write(away, {name: content for name, content in files.items() if content is not None})
        git(away, "add", "-Af")
        git(away, "commit", "-m", "Work")
        return git(away, "rev-parse", "HEAD")

    return make


async def move(repo, tip, commit, **options):
    async with merge_queue(repo, "main") as queue:
        return await move_branch(repo, queue, MoveRequested("main", tip, commit, **options))


async def test_a_fast_forward_a_merge_and_landing_twice(root, work):
    repo = await Repository.discover(root)
    tip, one, two = git(root, "rev-parse", "main"), work({"one": "1"}), work({"two": "2"})
    assert await land(root, one) == "moved" and git(root, "rev-parse", "main") == one
    assert await move(repo, tip, one) == BranchMoved("main", one)
    host = Git(repo, spec_for(tip), Secrets({}, "0000"))
    merged = (await host.do(MergeRequested("main", one, two, None))).commit
    git(root, "prune", "--expire=now")
    assert await move(repo, one, merged) == BranchMoved("main", merged)
    assert git(root, "log", "-1", "--format=%P %s") == f"{one} {two} Merge the work into main"
    assert await land(root, two) == "moved" and git(root, "rev-parse", "main") == merged
    assert git(root, "status", "-s") == ""


async def test_a_new_branch_is_made_and_the_checkout_is_untouched(root, work):
    one, two = work({"one": "1"}), work({"two": "2"})
    assert await land(root, one, "fix/a") == await land(root, two, "fix/a") == "moved"
    assert {"one", "two"} == files_of(root, "fix/a") - files_of(root, "main")
    assert not (root / "one").exists()


@pytest.mark.parametrize("checked_out", [True, False])
async def test_a_branch_that_has_moved_is_stale(root, work, checked_out):
    repo = await Repository.discover(root)
    tip, head = git(root, "rev-parse", "main"), work({"one": "1"})
    theirs = commit(root, {"c": ""})
    if not checked_out:
        git(root, "checkout", "--detach")
    assert await move(repo, tip, head) == BranchRaced("main")
    assert git(root, "rev-parse", "main") == theirs


async def test_of_two_runs_on_one_file_one_lands_and_the_users_edits_survive(root, work):
    one, two = work({"a.txt": "one"}), work({"a.txt": "two"})
    commit(root, {"c": "committed"})
    write(root, {"b.txt": "unstaged", "staged": "staged", "untracked": "untracked"})
    git(root, "add", "staged")
    (root / "a.txt").touch()
    status = git(root, "--no-optional-locks", "status", "-s")
    assert await land(root, one) == "moved"
    refusal = await land(root, two)
    assert (refusal.kind, refusal.data["paths"]) == ("conflict", ["a.txt"])
    assert git(root, "status", "-s") == status
    assert [(root / name).read_text() for name in ("a.txt", "b.txt")] == ["one", "unstaged"]


async def test_nothing_uncommitted_is_overwritten_even_if_ignored(root, work):
    tip = commit(root, {"d/f": "f"})
    for landed, users in [
        ({"a.txt": "new"}, "a.txt"),
        ({"b.txt": None}, "b.txt"),
        ({"new": "new"}, "new"),
        ({"x.log": "new"}, "x.log"),
        ({"y.log/inner": "new"}, "y.log"),
        ({"logs": "new"}, "logs/deep/x.log"),
        ({"d": None, "./d": "new"}, "d/x.log"),
    ]:
        head = work({**landed, "also": "x"})
        write(root, {users: "the user's"})
        refusal = await land(root, head, base=tip)
        assert (refusal.kind, refusal.data["paths"]) == ("conflict", [users])
        assert (root / users).read_text() == "the user's"
        assert git(root, "rev-parse", "main") == tip, users
        assert not (root / "also").exists(), users
        assert not list((root / ".git").glob("index.*")), users


async def test_files_and_folders_may_trade_places(root, work):
    commit(root, {"d/f": "f"})
    head = work({"d": None, "./d": "file", "a.txt": None, "a.txt/inner": "x"})
    assert await land(root, head) == "moved"
    assert git(root, "status", "-s") == ""


async def test_it_lands_in_the_worktree_that_has_the_branch(tmp_path, root, work):
    head = work({"one": "1"})
    git(root, "checkout", "-b", "other")
    git(root, "worktree", "add", tmp_path / "linked", "main")
    assert await land(root, head) == "moved"
    assert (tmp_path / "linked/one").exists()
    assert not (root / "one").exists()


@pytest.mark.parametrize(
    "act", [("checkout", "-b", "other"), ("commit", "--allow-empty", "-m", "Mine")]
)
async def test_the_user_acts_at_the_last_moment(root, work, monkeypatch, act):
    head, real, theirs = work({"one": "1"}), landing.fast_forward, []

    async def interrupted(*args):
        if not theirs:
            git(root, *act)
            theirs.append(git(root, "rev-parse", "HEAD"))
        return await real(*args)

    monkeypatch.setattr(landing, "fast_forward", interrupted)
    monkeypatch.setattr(landing, "PATIENCE", 30)
    assert await land(root, head) == "moved"
    assert {head, *theirs} <= set(git(root, "rev-list", "main").split())
    assert (root / "one").exists() == (act[0] == "commit")
    assert git(root, "status", "-s") == ""


async def test_never_during_the_users_own_merge_or_rebase(root, work):
    side = work({"a.txt": "side"})
    tip = commit(root, {"a.txt": "main"})
    head = work({"one": "1"})
    for operation in ("merge", "rebase", "cherry-pick"):
        with pytest.raises(AssertionError, match="CONFLICT"):
            git(root, operation, side)
        assert "under way" in (await land(root, head)).message, operation
        git(root, operation, "--abort")
        assert git(root, "rev-parse", "main") == tip, operation


async def test_the_users_index_lock_is_waited_for_and_never_removed(root, work, monkeypatch):
    head, lock = work({"one": "1"}), root / ".git/index.lock"
    lock.touch()
    assert "index.lock" in (await land(root, head)).message
    assert lock.exists()
    monkeypatch.setattr(landing, "PATIENCE", 30)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(land, root, head)
        await trio.sleep(0.3)
        lock.unlink()
    assert git(root, "rev-parse", "main") == head


@pytest.mark.parametrize("obstacle", ["filter", "ref lock"])
async def test_a_move_that_fails_half_way_is_undone(root, work, obstacle):
    tip = git(root, "rev-parse", "main")
    head = work({"a.txt": "new", "b.txt": None, "c/new": "new", "z": "new"})
    write(root, {".gitignore": "edited"})
    if obstacle == "filter":
        write(root, {".git/info/attributes": "z filter=broken"})
        git(root, "config", "filter.broken.smudge", "false")
        git(root, "config", "filter.broken.required", "true")
        with pytest.raises(GitError, match="broken"):
            await land(root, head)
    else:
        (root / ".git/refs/heads/main.lock").touch()
        assert "main.lock" in (await land(root, head)).message
    assert (git(root, "rev-parse", "main"), git(root, "status", "-s")) == (tip, "M .gitignore")


@pytest.mark.parametrize("how", ["kill -9", *slow("cancel")])
async def test_a_move_outlives_us_and_keeps_the_turn_until_it_is_done(tmp_path, root, work, how):
    head = work({"one": "1", "slow": "2", "z": "3"})
    began, go = tmp_path / "began", tmp_path / "go"
    write(root, {".git/info/attributes": "slow filter=slow"})
    wait = f"touch {began}; until [ -e {go} ]; do sleep 0.02; done; echo noise >&2; cat"
    git(root, "config", "filter.slow.smudge", wait)
    repo = await Repository.discover(root)

    async def half_way():
        with trio.fail_after(60):
            while not began.exists():
                await trio.sleep(0.02)

    try:
        if how == "cancel":
            async with trio.open_nursery() as nursery:
                nursery.start_soon(land, root, head)
                await half_way()
                nursery.cancel_scope.cancel()
        else:
            with python(LANDER, root, head) as lander:
                await half_way()
                lander.kill()
        with trio.move_on_after(0.2):
            async with merge_queue(repo, "main"):
                pytest.fail("the turn was given up in the middle of a move")
    finally:
        go.touch()
    async with merge_queue(repo, "main"):
        assert (git(root, "rev-parse", "main"), git(root, "status", "-s")) == (head, "")


def test_eight_land_at_once_from_two_processes(root, work):
    heads = [work({f"f{number}": "x"}) for number in range(8)]
    landers = [python(LANDER, root, *heads[half::2]) for half in range(2)]
    assert [lander.wait() for lander in landers] == [0, 0]
    assert set(heads) <= set(git(root, "rev-list", "main").split())
    assert git(root, "status", "-s") == ""


@pytest.mark.slow
async def test_runs_that_wait_for_git_processes_land_on_one_branch(root, monkeypatch):
    """More at once than the host starts git processes. benchmarks/fleet.py lands 200."""
    monkeypatch.setattr(spawning, "AT_ONCE", 4)

    async def one(name):
        async with session(root, run_id=name) as run:
            await run.refresh()
            await run.sh(f"work {name}")
            saved = await run.finish()
            assert await land(run.workspace.repo, saved.head) == "moved"
        await run.workspace.remove()

    async with trio.open_nursery() as nursery:
        for number in range(10):
            nursery.start_soon(one, f"run{number}")
    assert len(list(root.glob("run*"))) == 10
    assert git(root, "status", "-s") == ""


@pytest.mark.parametrize(
    "paths",
    [[".sandreel/main.py", ".SandReel/x", ".sand\u200creel/x", ".sandreel./x"], [".sandreel"]],
)
@pytest.mark.parametrize("branch", ["main", *slow("new")])
async def test_our_own_folder_is_protected(root, work, paths, branch):
    head = work(dict.fromkeys([*paths, "docs/.sandreel/x", ".sandreel-notes"], "x"))
    refusal = await land(root, head, branch)
    assert (refusal.kind, len(refusal.data["paths"])) == ("protected_path", len(paths))
    assert await land(root, head, branch, allow_protected=True) == "moved"


async def test_the_users_own_change_to_our_folder_does_not_stop_a_merge(root, work):
    head = work({"one": "1"})
    commit(root, {".sandreel/prompt.md": "x"})
    assert await land(root, head) == "moved"


async def test_the_folder_that_ours_links_to_is_protected(root, work):
    commit(root, {"tools/agents/main.py": ""})
    os.symlink("tools/agents", root / ".sandreel")
    assert (await land(root, work({"tools/agents/main.py": "x"}))).kind == "protected_path"
    assert await land(root, work({"tools/other": "x"})) == "moved"


async def test_unrelated_history_is_a_conflict(root):
    orphan = git(root, "commit-tree", "-m", "Orphan", "HEAD^{tree}")
    assert "no history" in (await land(root, orphan)).message


async def test_work_is_kept_on_a_branch_that_nothing_else_has(root, work):
    repo = await Repository.discover(root)
    one, two = work({"one": "1"}), work({"two": "2"})
    for _ in range(2):
        assert await keep_on_branch(repo, "kept/r1", one) == "kept/r1"
        assert await keep_on_branch(repo, "kept/r1", two) == "kept/r1-2"
        assert await keep_on_branch(repo, "kept", one) == "kept-2"
        assert await keep_on_branch(repo, "main/r1", one) == "main-r1"
    assert git(root, "rev-parse", "kept/r1", "kept/r1-2").split() == [one, two]


async def test_uncommitted_changes_are_carried_onto_a_later_commit(root, work):
    repo = await Repository.discover(root)
    head, snapshot = git(root, "rev-parse", "main"), work({"a.txt": "edit", "new": "x"})
    onto = work({"b.txt": "theirs"})
    carried = await carry(repo, Checkpoint(head, snapshot), onto)
    assert carried.head == onto
    assert git(root, "diff", "--name-only", onto, carried.snapshot).split() == ["a.txt", "new"]
    assert await carry(repo, Checkpoint(head), onto) == Checkpoint(onto)
    assert await carry(repo, Checkpoint(head, snapshot), work({"a.txt": "theirs"})) is None
