"""Starts the launcher of a local sandbox, and sees that it has ended."""

import array
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import trio

from sandreel.actors.batching import in_batch
from sandreel.actors.errors import SandboxError
from sandreel.actors.per_loop import per_loop

LAUNCHER = Path(__file__).resolve().with_name("launcher.py")
PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
START_SECONDS = 60
KILL_SECONDS = 10
MOST_SOCKETS = 64
"""In one message. The launcher has room for as many."""
NO_PROCESS = "The sandbox could not be started: no process could be made."
NO_ANSWER = "The sandbox could not be started: it did not answer."

Line: TypeAlias = trio.socket.SocketType


def launcher_argv(script: str, *rest: object, adopt: bool = sys.platform == "linux") -> list[str]:
    return [PYTHON, "-I", "-S", "-B", script, "adopt" if adopt else "tag", *map(str, rest)]


async def receive(line: Line, size: int = 1) -> bytes:
    try:
        return await line.recv(size)
    except ConnectionError:
        return b""


async def hand_over(line: Line, passed: Sequence[Line], request: bytes = b"+") -> bool:
    """Send sockets, and wait until the other end has them. False if that end has gone.

    Only then may `passed` be closed: macOS flushes a socket whose last reference is in flight.
    """
    rights = array.array("i", (one.fileno() for one in passed))
    # Shielded, or the next caller would take the answer for its own.
    with trio.fail_after(START_SECONDS, shield=True), suppress(OSError):
        await line.sendmsg([request], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)])
        return bool(await line.recv(1))
    return False


async def hang_up(line: Line) -> bool:
    """Tell the other end to kill all that it started, and say whether that is known to be done."""
    with trio.move_on_after(KILL_SECONDS, shield=True):
        with suppress(OSError):
            line.shutdown(socket.SHUT_WR)
        while await receive(line):
            pass
        return True
    return False


@asynccontextmanager
async def launched(argv: Sequence[str]) -> AsyncIterator[Line]:
    """The line to a launcher in a new process."""
    ours, theirs = socket.socketpair()
    with trio.socket.from_stdlib_socket(ours) as control:
        try:
            with theirs:
                process = await trio.lowlevel.open_process(
                    argv,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    cwd="/",
                    # Some builds of Python cannot find their own library without it.
                    env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                    start_new_session=True,
                )
        except OSError as error:
            raise SandboxError(f"The sandbox could not be started: {error}.") from error
        assert process.stderr is not None
        try:
            ready, complaint = b"", b"it did not answer"
            with trio.move_on_after(START_SECONDS):
                if not (ready := await receive(control)):
                    complaint = b"".join([data async for data in process.stderr])
            if not ready:
                reason = complaint.decode(errors="replace").strip().rstrip(".")
                raise SandboxError(f"The sandbox could not be started: {reason}.")
            yield control
        finally:
            with trio.CancelScope(shield=True):
                control.close()
                with trio.move_on_after(KILL_SECONDS):
                    await process.wait()
                process.kill()
                await process.stderr.aclose()


class _Parent:
    """Lives while any of its launchers does. They do not depend on it."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._argv, self._turn, self._users = argv, trio.Lock(), 0
        self._processes = AsyncExitStack()
        self._control: Line | None = None

    async def _start(self) -> Line:
        self._control = await self._processes.enter_async_context(launched(self._argv))
        return self._control

    async def start_early(self) -> None:
        """Keep it ready until cancelled. A failure shows when a launcher is asked for."""
        async with self._in_use():
            with trio.CancelScope(shield=True), suppress(SandboxError, trio.WouldBlock):
                self._turn.acquire_nowait()  # A thousand runs must not queue here.
                try:
                    if not self._control:
                        await self._start()
                finally:
                    self._turn.release()
            await trio.sleep_forever()

    async def _fork(self, lines: list[Line]) -> dict[Line, str]:
        """Why any were not taken. Raising would send all again, and give some two launchers."""
        failed: dict[Line, str] = {}
        for first in range(0, len(lines), MOST_SOCKETS):
            passed = lines[first : first + MOST_SOCKETS]
            try:
                async with self._turn:
                    if not (self._control and await hand_over(self._control, passed)):
                        # There is none yet, or an agent has killed it.
                        await hand_over(await self._start(), passed)
            except trio.TooSlowError:
                self._control = None
                failed |= dict.fromkeys(passed, NO_ANSWER)
            except SandboxError as error:
                failed |= dict.fromkeys(passed, str(error))
        return failed

    async def _new_line(self) -> Line:
        """A second try takes a new socket, since a parent that is late may yet serve the first."""
        for _ in range(2):
            await trio.lowlevel.checkpoint_if_cancelled()
            control, theirs = trio.socket.socketpair()
            with theirs, trio.CancelScope(shield=True):  # Another run may be sending it.
                failed = await in_batch(self, theirs, self._fork)
            if theirs not in failed:
                return control
            control.close()
        raise SandboxError(failed[theirs])

    @asynccontextmanager
    async def _in_use(self) -> AsyncIterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._control = None
                await self._processes.pop_all().aclose()

    @asynccontextmanager
    async def child(self) -> AsyncIterator[Line]:
        async with self._in_use():
            with await self._new_line() as control:
                pid = ready = b""
                try:
                    with trio.move_on_after(START_SECONDS):
                        pid = await receive(control, 4)
                        ready = await receive(control)
                    if not ready:
                        raise SandboxError(NO_PROCESS)
                    yield control
                finally:
                    # It still holds its end of the line, so the id is still its own.
                    if not await hang_up(control) and pid:
                        os.kill(int.from_bytes(pid), signal.SIGKILL)


_parents = per_loop(dict[tuple[str, ...], _Parent])


def _parent_for(argv: Sequence[str]) -> _Parent:
    return _parents().setdefault(tuple(argv), _Parent([*argv, "parent"]))


def forked(argv: Sequence[str]) -> AbstractAsyncContextManager[Line]:
    """The line to a launcher that is forked, which takes a tenth of the time and shares memory."""
    return _parent_for(argv).child()


async def start_early(argv: Sequence[str]) -> None:
    """Have the parent start while the workspace is made. It stays until this is cancelled."""
    await _parent_for(argv).start_early()
