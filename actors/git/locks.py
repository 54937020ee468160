"""Locks that hold across threads and processes, and that the kernel frees when a holder dies.

Each is a flock on an empty file in the repository's git folder. The files are never deleted: a
second process could then lock a new file of the same name while the first holds the old one.
"""

import fcntl
import hashlib
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec
import trio

from sandreel.actors.diagnostics import timed
from sandreel.actors.errors import GitError, UsageError
from sandreel.actors.git.repository import Repository
from sandreel.actors.per_loop import per_loop

POLL = 0.01

_waiting = per_loop(WeakValueDictionary[Path, trio.StrictFIFOLock])


class Queue(msgspec.Struct, frozen=True):
    """The turn to land on a branch. A child that inherits `fd` keeps the turn until it exits."""

    fd: int


@contextmanager
def claim(repo: Repository, name: str, what: str) -> Iterator[None]:
    """Have `name` to ourselves, or refuse at once."""
    with _opened(_file(repo, "claim", name)) as fd:
        if not _try_lock(fd):
            raise UsageError(f"Another run is using {what}. Wait for it to end, or stop it.")
        try:
            yield
        finally:
            # Closing is not enough while another thread's child is between fork and exec.
            fcntl.flock(fd, fcntl.LOCK_UN)


def is_claimed(repo: Repository, name: str) -> bool:
    if not _file(repo, "claim", name).exists():
        return False
    try:
        with claim(repo, name, name):
            return False
    except UsageError:
        return True


@asynccontextmanager
async def merge_queue(repo: Repository, branch: str) -> AsyncIterator[Queue]:
    """Wait for the turn to land on `branch`. Of one process's waiters only the first polls."""
    file = _file(repo, "queue", branch)
    async with AsyncExitStack() as held:
        with timed("lock", "wait for the merge queue"):
            await held.enter_async_context(_waiting().setdefault(file, trio.StrictFIFOLock()))
            fd = held.enter_context(_opened(file))
            # Whoever is next holds the gate, so a busy process cannot take every turn.
            with _opened(_file(repo, "gate", branch)) as gate:
                await _lock(gate)
                await _lock(fd)
        with timed("lock", "hold the merge queue"):
            yield Queue(fd)


def _file(repo: Repository, kind: str, name: str) -> Path:
    key = hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
    return repo.common_dir / "sandreel" / f"{kind}-{key}"


@contextmanager
def _opened(file: Path) -> Iterator[int]:
    try:
        file.parent.mkdir(exist_ok=True)
        fd = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise GitError(f"A lock could not be made in {file.parent}: {error.strerror}.") from error
    try:
        yield fd
    finally:
        os.close(fd)


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise GitError(f"The repository's file system gives no locks: {error.strerror}.") from error
    return True


async def _lock(fd: int) -> None:
    while not _try_lock(fd):
        await trio.sleep(POLL)
