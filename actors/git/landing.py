"""Move a branch to a commit, or make one for work that is held."""

import itertools

import trio

from sandreel.actors.errors import GitError
from sandreel.actors.git.checkout import fast_forward, in_the_way, move_ref
from sandreel.actors.git.locks import Queue
from sandreel.actors.git.repository import Repository, nested, printable
from sandreel.actors.git.rewriting import merge, with_parents
from sandreel.events.landing import BranchMoved, BranchRaced, MoveBlocked, MoveRequested
from sandreel.events.paths import naming
from sandreel.events.values import Checkpoint

PATIENCE = 5.0
"""Seconds to wait for the user's own git command to finish."""


async def move_branch(
    repo: Repository, queue: Queue, request: MoveRequested
) -> BranchMoved | BranchRaced | MoveBlocked:
    """Move the branch to the candidate, if it still stands where the candidate was built."""
    branch, tip, commit = request.branch, request.tip, request.commit
    give_up = trio.current_time() + PATIENCE
    while True:
        now = await repo.tip(branch)
        if now == commit:
            return BranchMoved(branch, commit)
        if now != tip:
            return BranchRaced(branch)
        checkout = await repo.checked_out_at(branch)
        if checkout and request.unless_checked_out:
            return BranchRaced(branch)
        if checkout is None:
            attempt = await move_ref(repo, queue, branch, tip, commit)
        elif tip is None or not (checkout / ".git").exists():
            reason = f"{branch} is checked out at {checkout}, which cannot be updated."
            return MoveBlocked(reason)
        else:
            attempt = await fast_forward(repo, queue, checkout, branch, tip, commit)
        if attempt.outcome == "moved":
            return BranchMoved(branch, commit)
        if await repo.tip(branch) != tip:
            continue
        if attempt.outcome == "failed":
            raise GitError(f"{branch} could not be moved: {attempt.detail}")
        if (
            attempt.outcome == "edits"
            and checkout
            and await repo.checked_out_at(branch) == checkout
        ):
            paths = tuple(map(printable, await in_the_way(repo, checkout, tip or commit, commit)))
            reason = f"The work would overwrite what is not committed at {checkout}{naming(paths)}."
            if not paths:
                reason = (
                    f"The checkout at {checkout} cannot be updated: {printable(attempt.detail)}"
                )
            return MoveBlocked(reason, paths)
        if trio.current_time() >= give_up:
            return MoveBlocked(f"{branch} cannot be moved now: {attempt.detail}")
        await trio.sleep(0.1)


async def keep_on_branch(repo: Repository, name: str, head: str) -> str:
    """Put a branch at `head` and return its name. No branch that exists is moved."""
    branches = await repo.refs("refs/heads")
    if any(f"refs/heads/{name}".startswith(f"{other}/") for other in branches):
        name = name.replace("/", "-")
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    while True:
        ref = f"refs/heads/{next(names)}"
        if ref not in branches and not any(nested(ref, other) for other in branches):
            args = ("update-ref", "-m", "sandreel: keep", ref, head, "")
            made = await repo.run(*args, accept=(1, 128))
            branches = await repo.refs("refs/heads")
            if ref not in branches:
                raise GitError(f"The branch {name} could not be made: {made.stderr}")
        if branches.get(ref) == head:
            return ref.removeprefix("refs/heads/")


async def carry(repo: Repository, checkpoint: Checkpoint, onto: str) -> Checkpoint | None:
    """The checkpoint's uncommitted changes on top of `onto`, or None if they conflict."""
    if checkpoint.snapshot is None or checkpoint.head == onto:
        return Checkpoint(onto, checkpoint.snapshot)
    # The base is the checkpoint's head: not a stash in the snapshot, and not an older commit that a
    # rewritten `onto` shares with it.
    changes = await with_parents(repo, checkpoint.snapshot, checkpoint.head)
    tree, conflicts = await merge(repo, await with_parents(repo, onto, checkpoint.head), changes)
    if conflicts:
        return None
    return Checkpoint(onto, await repo.commit_tree(tree, (onto,), "Uncommitted changes"))
