"""Bring saved commits onto a branch. Merges are made in the object store, never in a checkout."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import trio

from sandreel.actors.errors import GitError
from sandreel.actors.sandbox.git.checkout import fast_forward, in_the_way, move_ref
from sandreel.actors.sandbox.git.guards import Guards, Refusal, naming
from sandreel.actors.sandbox.git.locks import Queue
from sandreel.actors.sandbox.git.pins import pin
from sandreel.actors.sandbox.git.repository import Repository, nested, printable
from sandreel.events.values import Checkpoint, Past

PATIENCE = 5.0
"""Seconds to wait for the user's own git command to finish."""


@dataclass(frozen=True)
class Candidate:
    """Where a branch stands (None: it does not exist yet), and where it is to go."""

    tip: str | None
    commit: str
    warning: str | None = None


async def build_candidate(
    repo: Repository,
    branch: str,
    head: str,
    *,
    base: str,
    run_id: str,
    message: str,
    guards: Guards,
    past: Past | None = None,
) -> Candidate | Refusal:
    """The commit that `branch` would be at with `head` in it."""
    tip = await repo.tip(branch)
    common = tip and await _merge_base(repo, tip, head)
    commit, warning = head, None

    async def conflict(paths: tuple[str, ...], reason: str) -> Refusal:
        # Work that conflicts gets a branch of its own, which work with a secret must not.
        return await guards.leak(repo, tip or base, head) or Refusal("conflict", paths, reason)

    if past and past.landed != common:
        kept = await _merge_base(repo, past.landed, head)
        if kept and not (tip and await repo.is_ancestor(kept, tip)):
            # Perhaps it was taken out for good reason, as a secret committed by mistake would be.
            reason = (
                f"{branch} no longer has {kept[:10]}, on which the work is built. A merge would "
                f"bring that back, so use `git cherry-pick {kept[:10]}..{head[:10]}`."
            )
            return await conflict((), reason)
        had = kept if kept == past.landed else await _merge_base(repo, past.landed, past.start)
        if tip and kept and had and not await repo.is_ancestor(had, head):
            warning = f"The agent took back commits of {branch}, which stay there."
            if await repo.is_ancestor(had, tip) and await _is_rewrite(repo, had, head, past.own):
                # A plain merge would bring the old version back.
                warning = f"The agent rewrote commits that had landed; {branch} gets the new ones."
                note = "Replace this run's earlier commits with their rewritten versions"
                commit, common = await repo.commit_tree(f"{head}^{{tree}}", (had, head), note), had
    if tip and common == head:
        return Candidate(tip, tip, warning)
    if tip is not None and common != tip:
        if not common:
            return await conflict((), f"The work shares no history with {branch}.")
        tree, paths = await _merge(repo, tip, commit)
        if tree is None:
            return await conflict(paths, f"The work conflicts with {branch}{naming(paths)}.")
        commit = await repo.commit_tree(tree, (tip, commit), message)
    if refusal := await guards.refuse(repo, tip or base, commit):
        return refusal
    if commit != head:
        await pin(repo, run_id, commit)
    return Candidate(tip, commit, warning)


async def _merge_base(repo: Repository, one: str, other: str) -> str:
    return (await repo.run("merge-base", one, other, accept=(1,))).text


async def _is_rewrite(repo: Repository, old: str, new: str, own: Collection[str]) -> bool:
    """Whether `new` has another version of the run's commits, and not other work in their place.

    An amend, a rebase and a squash all keep an author's date, and some of the files.
    """

    async def listed(format: str, *args: str) -> set[str]:
        text = await repo.git("log", "--no-show-signature", f"--format={format}", *args, "--")
        return set(filter(None, text.split("\n")))

    gone, come = f"{new}..{old}", f"{old}..{new}"
    return bool(
        await listed("%H", gone) <= set(own)
        and await listed("%at", gone) & await listed("%at", come)
        and await listed("", "--name-only", gone) & await listed("", "--name-only", come)
    )


async def move_branch(
    repo: Repository, queue: Queue, branch: str, candidate: Candidate
) -> Literal["moved", "stale"] | Refusal:
    """Move `branch` to the candidate, if it still stands where the candidate was built."""
    tip, commit = candidate.tip, candidate.commit
    give_up = trio.current_time() + PATIENCE
    while True:
        now = await repo.tip(branch)
        if now == commit:
            return "moved"
        if now != tip:
            return "stale"
        checkout = await repo.checked_out_at(branch)
        if checkout is None:
            attempt = await move_ref(repo, queue, branch, tip, commit)
        elif tip is None or not (checkout / ".git").exists():
            reason = f"{branch} is checked out at {checkout}, which cannot be updated."
            return Refusal("conflict", (), reason)
        else:
            attempt = await fast_forward(repo, queue, checkout, branch, tip, commit)
        if attempt.outcome == "moved":
            return "moved"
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
            return Refusal("conflict", paths, reason)
        if trio.current_time() >= give_up:
            return Refusal("conflict", (), f"{branch} cannot be moved now: {attempt.detail}")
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
    # A snapshot's other parents (branches, stashes) must not count as bases of the merge.
    files = f"{checkpoint.snapshot}^{{tree}}"
    changes = await repo.commit_tree(files, (checkpoint.head,), "Uncommitted changes")
    tree, _ = await _merge(repo, onto, changes)
    if tree is None:
        return None
    return Checkpoint(onto, await repo.commit_tree(tree, (onto,), "Uncommitted changes"))


async def _merge(repo: Repository, ours: str, theirs: str) -> tuple[str | None, tuple[str, ...]]:
    """The merged tree, or None and the paths that conflict."""
    args = ("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs)
    answer = await repo.run(*args, accept=(1,))
    if not answer.fields:
        raise GitError(f"git merge-tree failed in {repo.root}: {answer.stderr}")
    tree, *paths = answer.fields
    return tree if answer.code == 0 else None, tuple(printable(path) for path in paths if path)
