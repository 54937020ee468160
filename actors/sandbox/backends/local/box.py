"""A box on this machine: Sandreel's side of the conversation with `launcher.py`."""

import array
import errno
import fcntl
import marshal
import os
import socket
import sys
import termios
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from functools import partial

import trio

from sandreel.actors.concurrency import Drains, helpers, together
from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.local.launcher_process import (
    KILL_SECONDS,
    START_SECONDS,
    Line,
    hand_over,
    hang_up,
    receive,
)
from sandreel.actors.sandbox.protocol import KILL_AFTER, Command, Exit, Sink, Terminal

CHUNK = 1 << 16  # What a pipe usually holds. A larger buffer is mapped afresh for each read.
FLOOD_CHUNK = 1 << 18
PIPE_CAPACITY = 1 << 20
LOST = "The sandbox was lost: its init process has ended or does not answer."


class Pipe:
    """Our end of one of a command's pipes, or of its terminal."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self._waiting = trio.CancelScope()
        self._finished = False
        self._size = CHUNK

    def close(self) -> None:
        if self.descriptor >= 0:
            trio.lowlevel.notify_closing(self.descriptor)
            os.close(self.descriptor)
            self.descriptor = -1

    def _read(self) -> bytes | None:
        try:
            data = os.read(self.descriptor, self._size)
        except BlockingIOError:
            return None
        except OSError as error:
            if error.errno == errno.EIO:  # A terminal's end of file.
                return b""
            raise
        if len(data) == CHUNK == self._size and sys.platform == "linux":
            # A flood is cheaper in fewer reads. Others stay small, as a user's pipes share a quota.
            self._size = FLOOD_CHUNK
            with suppress(OSError):
                fcntl.fcntl(self.descriptor, fcntl.F_SETPIPE_SZ, FLOOD_CHUNK)
        return data

    async def receive(self) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self.descriptor)
            if (data := self._read()) is not None:
                return data

    async def pump(self, sink: Sink) -> None:
        """Copy to `sink`, until the end of the file or until `finish`."""
        while not self._finished:
            with trio.CancelScope() as self._waiting:
                data = await self.receive()
            if self._waiting.cancelled_caught:
                break
            if not data:
                return
            await sink(data)
        # A kept child may write for ever, but the command's own output fits in the pipe.
        left = PIPE_CAPACITY
        while left > 0 and (rest := self._read()):
            left -= len(rest)
            await sink(rest)

    def finish(self) -> None:
        self._finished = True
        self._waiting.cancel()

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        with suppress(OSError):  # A command need not read its input.
            while rest:
                await trio.lowlevel.wait_writable(self.descriptor)
                with suppress(BlockingIOError):
                    rest = rest[os.write(self.descriptor, rest[:CHUNK]) :]


async def _feed(pipe: Pipe, command: Command) -> None:
    for piece in command.input_pieces():
        await pipe.send(piece)
    if command.stdin_stream:
        async for piece in command.stdin_stream:
            await pipe.send(piece)
    pipe.close()


async def _type(pipe: Pipe, terminal: Terminal) -> None:
    async for keys in terminal.keys:
        await pipe.send(keys)


async def _resize(pipe: Pipe, terminal: Terminal) -> None:
    async for columns, rows in terminal.resizes:
        termios.tcsetwinsize(pipe.descriptor, (rows, columns))


async def _pass_on_stop(line: Line, stop: trio.Event) -> None:
    await stop.wait()
    with suppress(OSError):
        await line.send(b"T")
    await trio.sleep(KILL_AFTER + KILL_SECONDS)
    raise SandboxError(LOST)


class LocalBox:
    def __init__(self, control: Line, folder: str, env: Mapping[str, str], no_root: str) -> None:
        self._control, self._folder, self._env, self._no_root = control, folder, env, no_root
        self._turn = trio.Lock()
        self.kept = ExitStack()
        self.drains = Drains()

    async def run(self, command: Command, stdout: Sink, stderr: Sink, stop: trio.Event) -> Exit:
        if command.root and self._no_root:
            raise SandboxError(self._no_root)
        with ExitStack() as resources:
            line = await self._call_keeper(resources)
            try:
                pipes = await self._start(line, command, resources)
                outputs = pipes[-2:]
                status = await self._attend(line, command, pipes, (stdout, stderr), stop)
            except BaseException:
                await hang_up(line)
                raise
            if command.keep_children and status and not stop.is_set():
                for pipe in outputs:
                    self.drains.add(pipe.receive)
                self.kept.enter_context(resources.pop_all())
            elif not await hang_up(line):
                raise SandboxError(LOST)
        if not status:
            with ExitStack() as resources:  # Raises if more than the keeper was lost.
                await self._call_keeper(resources)
        return Exit(status[0], left_running=bool(status[1])) if status else Exit(None)

    async def listen(self) -> trio.SocketListener:
        """On the commands' own loopback."""
        with ExitStack() as resources:
            line = await self._call_keeper(resources, b"L")
            for _, _, data in (await line.recvmsg(1, socket.CMSG_SPACE(4)))[1]:
                listener = trio.socket.socket(fileno=array.array("i", data)[0])
                listener.set_inheritable(False)
                return trio.SocketListener(listener)
        raise SandboxError("The sandbox could not be started: the limit on open files is reached.")

    async def _call_keeper(self, resources: ExitStack, request: bytes = b"+") -> Line:
        line, theirs = trio.socket.socketpair()
        resources.enter_context(line)
        with theirs:
            async with self._turn:
                with suppress(trio.TooSlowError):
                    if await hand_over(self._control, [theirs], request):
                        return line
        raise SandboxError(LOST)

    async def _start(self, line: Line, command: Command, resources: ExitStack) -> list[Pipe]:
        env = {**self._env, **command.env}
        request = marshal.dumps(
            (
                [os.fsencode(word) for word in command.argv],
                {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
                os.fsencode(self._folder),
                tuple(command.terminal.size) if command.terminal else None,
                command.keep_children,
                KILL_AFTER,
            )
        )
        descriptors = array.array("i")
        with trio.move_on_after(START_SECONDS), suppress(OSError, trio.BrokenResourceError):
            await trio.SocketStream(line).send_all(b"%d\n%s" % (len(request), request))
            for _, _, data in (await line.recvmsg(1, socket.CMSG_SPACE(3 * 4)))[1]:
                descriptors.frombytes(data)
        pipes = [Pipe(descriptor) for descriptor in descriptors]
        for pipe in pipes:
            resources.callback(pipe.close)
        if len(pipes) != (1 if command.terminal else 3):
            raise SandboxError(
                "A command could not be started: the limit on processes or open files is reached."
            )
        return pipes

    async def _attend(
        self,
        line: Line,
        command: Command,
        pipes: list[Pipe],
        sinks: tuple[Sink, Sink],
        stop: trio.Event,
    ) -> bytes:
        outputs, status = pipes[-2:], b""

        async def wait() -> None:
            nonlocal status
            async with helpers() as nursery:
                nursery.start_soon(_pass_on_stop, line, stop)
                status = await receive(line, 2)
            for pipe in outputs:
                pipe.finish()

        async with helpers() as nursery:
            if command.terminal:
                nursery.start_soon(_type, pipes[0], command.terminal)
                nursery.start_soon(_resize, pipes[0], command.terminal)
            else:
                nursery.start_soon(_feed, pipes[0], command)
            await together(wait, *map(partial, (pipe.pump for pipe in outputs), sinks))
        return status


@asynccontextmanager
async def open_local(
    launcher: AbstractAsyncContextManager[Line], folder: str, env: Mapping[str, str], no_root: str
) -> AsyncIterator[LocalBox]:
    """`no_root` is why commands cannot run as root, or empty if they can."""
    async with launcher as control:
        box = LocalBox(control, folder, env, no_root)
        try:
            yield box
        finally:
            await box.drains.aclose()
            box.kept.close()
