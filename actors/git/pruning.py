"""Write refs to new objects while the user's `git gc --prune=now` may be running.

gc works out what is reachable and then deletes the rest, so a ref that is made in between is left
pointing at nothing, which breaks `git fetch`. It spares a pack that is marked with a `.keep` file,
and one that came after it began. So under a gc, the objects go into such a pack before their ref
is made. If they have gone already, the step that wrote them is done again.
"""

import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import trio

from sandreel.actors.errors import GitError
from sandreel.actors.git.repository import Repository, lines

T = TypeVar("T")
MOST_TRIES = 30
STALE = 12 * 3600
"""Seconds after which git itself disregards a `gc.pid`."""


async def write_ref(
    repo: Repository, ref: str, commit: str, *, reflog: bool = False, only_new: bool = False
) -> None:
    """Point one of our own refs at a commit, which stays whole. Otherwise there is no such ref.

    With `only_new`, the commit is the only new object: refs hold its parents and its tree.
    """
    before = _last_gc(repo)
    objects = lines([commit]) if only_new else await _new_objects(repo, commit)
    options = ["--create-reflog"] if reflog else []
    keep = await _pack(repo, objects) if _gc_is_running(repo) else None
    try:
        await repo.update_own_refs([f"update {ref} {commit}"], *options)
        if not keep and (_gc_is_running(repo) or _last_gc(repo) != before):
            try:
                keep = await _pack(repo, objects)
            except GitError:
                await repo.update_refs([f"delete {ref}"])
                raise
    finally:
        if keep:
            (repo.common_dir / f"objects/pack/pack-{keep}.keep").unlink(missing_ok=True)


async def despite_gc(repo: Repository, step: Callable[[], Awaitable[T]]) -> T:
    """Do a step that is safe to repeat, and again if it failed while a gc was at work."""
    for _ in range(MOST_TRIES - 1):
        before, running = _last_gc(repo), _gc_is_running(repo)
        try:
            return await step()
        except GitError:
            if not (running or _gc_is_running(repo) or _last_gc(repo) != before):
                raise
        await trio.sleep(0.05)
    return await step()


async def _new_objects(repo: Repository, commit: str) -> bytes:
    """Those that no branch has. It fails if one is missing."""
    args = ("rev-list", "--objects", "--missing=allow-promisor", commit)
    return (await repo.run(*args, "--not", "--branches", "--remotes", "--")).stdout


async def _pack(repo: Repository, objects: bytes) -> str | None:
    """Returns the name of the pack, which is marked to be kept."""
    if not objects:
        return None
    with tempfile.TemporaryFile(dir=repo.common_dir / "objects") as pack:
        await repo.run("pack-objects", "-q", "--stdout", stdin=objects, stdout=pack)
        pack.seek(0)
        made = await repo.run("index-pack", "--stdin", "--keep=sandreel", stdin=pack)
    return made.text.split()[-1]


def _gc_is_running(repo: Repository) -> bool:
    with suppress(OSError):
        return time.time() - (repo.common_dir / "gc.pid").stat().st_mtime < STALE
    return False


def _last_gc(repo: Repository) -> int | None:
    """Changes with every gc, which writes a pack anew, and now and then without one."""
    with suppress(OSError):
        return (repo.common_dir / "objects/pack").stat().st_mtime_ns
    return None
