"""The user runs `git gc --prune=now` while work is being saved."""

import subprocess
import threading

import pytest
import trio

from sandreel.actors.errors import GitError
from sandreel.actors.git.pins import pin
from sandreel.actors.git.repository import Repository
from tests.support.repos import git, write
from tests.support.scenario import run


def unreachable_commit(repo):
    write(repo, {"new": "new"})
    git(repo, "add", "new")
    commit = git(repo, "commit-tree", "-p", "HEAD", "-m", "New", git(repo, "write-tree"))
    git(repo, "reset", "-q", "--hard")
    return commit


def finish_pruning(repo, oids):
    """What a gc does last, with the loose objects that it found unreachable earlier."""
    for oid in oids:
        (repo / ".git/objects" / oid[:2] / oid[2:]).unlink()


@pytest.mark.parametrize("begins", ["before", "meanwhile"])
async def test_a_ref_made_under_a_gc_stays_whole(repo, monkeypatch, begins):
    commit = unreachable_commit(repo)
    doomed = git(repo, "rev-list", "--objects", "--no-object-names", commit, "^main").split()
    real = Repository.update_refs

    async def with_gc_beginning(self, *args):
        (repo / ".git/gc.pid").touch()
        return await real(self, *args)

    monkeypatch.setattr(Repository, "update_refs", with_gc_beginning)
    if begins == "before":
        (repo / ".git/gc.pid").touch()
    await pin(await Repository.discover(repo), "a1", commit)
    finish_pruning(repo, doomed)
    git(repo, "fsck", "--full")
    assert git(repo, "show", f"{commit}:new") == "new" and not list(repo.glob(".git/**/*.keep"))


async def test_no_ref_is_made_to_a_commit_that_has_lost_a_file(repo):
    commit = unreachable_commit(repo)
    finish_pruning(repo, [git(repo, "rev-parse", f"{commit}:new")])
    with pytest.raises(GitError):
        await pin(await Repository.discover(repo), "a1", commit)
    assert git(repo, "for-each-ref", "refs/sandreel") == ""


async def test_work_lands_though_a_branch_that_the_clone_was_given_is_pruned(repo):
    git(repo, "branch", "old", unreachable_commit(repo))
    prune = f"git -C {repo} branch -D old; git -C {repo} gc -q --prune=now"
    await run(repo, f'work a; {prune}; echo b > b; fin "$DONE"')
    git(repo, "fsck", "--full")
    assert (repo / "a").exists() and (repo / "b").exists()


@pytest.mark.slow
async def test_runs_land_and_refs_stay_whole_under_one_gc_after_another(repo):
    over = threading.Event()

    def collect():
        while not over.wait(0.05):
            subprocess.run(["git", "gc", "-q", "--prune=now"], cwd=repo, capture_output=True)

    async def two_runs(name):
        for number in range(2):
            await run(repo, f'work {name}{number}; echo $$ > {name}{number}-left; fin "$DONE"')

    (thread := threading.Thread(target=collect)).start()
    try:
        async with trio.open_nursery() as nursery:
            for name in "abc":
                nursery.start_soon(two_runs, name)
    finally:
        over.set()
        thread.join()
    git(repo, "fsck", "--full")
    git(repo, "fetch", repo)
    assert len(git(repo, "ls-files").split()) == 1 + 12
