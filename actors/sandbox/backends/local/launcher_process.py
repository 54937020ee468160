"""Starts the launcher of a local sandbox, and sees that it has ended."""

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

from sandreel.actors.errors import SandboxError
from sandreel.actors.per_loop import per_loop

LAUNCHER = Path(__file__).resolve().with_name("launcher.py")
PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
START_SECONDS = 60
KILL_SECONDS = 10

Line: TypeAlias = trio.socket.SocketType


def launcher_argv(script: str, *rest: object, adopt: bool = sys.platform == "linux") -> list[str]:
    return [PYTHON, "-I", "-S", "-B", script, "adopt" if adopt else "tag", *map(str, rest)]


async def receive(line: Line, size: int = 1) -> bytes:
    try:
        return await line.recv(size)
    except ConnectionError:
        return b""


async def hand_over(line: Line, passed: Line, request: bytes = b"+") -> bool:
    """Send a socket, and wait until the other end has it. False if that end has gone.

    Only then may `passed` be closed: macOS flushes a socket whose last reference is in flight.
    """
    rights = passed.fileno().to_bytes(4, sys.byteorder)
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

    async def _fork(self, passed: Line) -> None:
        async with self._turn:
            try:
                if self._control and await hand_over(self._control, passed):
                    return
                # There is none yet, or an agent has killed it.
                self._control = await self._processes.enter_async_context(launched(self._argv))
                await hand_over(self._control, passed)
            except trio.TooSlowError:
                self._control = None
                raise SandboxError("The sandbox could not be started: it did not answer.") from None

    @asynccontextmanager
    async def child(self) -> AsyncIterator[Line]:
        control, theirs = trio.socket.socketpair()
        pid = ready = b""
        self._users += 1
        try:
            with theirs:
                await self._fork(theirs)
            with trio.move_on_after(START_SECONDS):
                pid = await receive(control, 4)
                ready = await receive(control)
            if not ready:
                raise SandboxError("The sandbox could not be started: no process could be made.")
            yield control
        finally:
            with control:
                # It still holds its end of the line, so the id is still its own.
                if not await hang_up(control) and pid:
                    os.kill(int.from_bytes(pid), signal.SIGKILL)
            self._users -= 1
            if not self._users:
                self._control = None
                await self._processes.pop_all().aclose()


_parents = per_loop(dict[tuple[str, ...], _Parent])


def forked(argv: Sequence[str]) -> AbstractAsyncContextManager[Line]:
    """The line to a launcher that is forked, which takes a tenth of the time and shares memory."""
    return _parents().setdefault(tuple(argv), _Parent([*argv, "parent"])).child()
