"""A box on this machine: Sandreel's side of the conversation with `launcher.py`."""

import array
import errno
import marshal
import os
import socket
import subprocess
import sys
import termios
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.tasks import Drains, helpers, together
from sandreel.actors.sandbox.protocol import KILL_AFTER, Command, Exit, Sink, Terminal

LAUNCHER = Path(__file__).resolve().with_name("launcher.py")
PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
CHUNK = 1 << 18
PIPE_CAPACITY = 1 << 20
START_SECONDS = 60
KILL_SECONDS = 10
LOST = "The sandbox was lost: its init process has ended or does not answer."


class Pipe:
    """Our end of one of a command's pipes, or of its terminal."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self._waiting = trio.CancelScope()
        self._finished = False

    def close(self) -> None:
        if self.descriptor >= 0:
            trio.lowlevel.notify_closing(self.descriptor)
            os.close(self.descriptor)
            self.descriptor = -1

    def _read(self) -> bytes | None:
        try:
            return os.read(self.descriptor, CHUNK)
        except BlockingIOError:
            return None
        except OSError as error:
            if error.errno == errno.EIO:  # A terminal's end of file.
                return b""
            raise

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
    pipe.close()


async def _type(pipe: Pipe, terminal: Terminal) -> None:
    async for keys in terminal.keys:
        await pipe.send(keys)


async def _resize(pipe: Pipe, terminal: Terminal) -> None:
    async for columns, rows in terminal.resizes:
        termios.tcsetwinsize(pipe.descriptor, (rows, columns))


async def _receive(line: trio.socket.SocketType) -> bytes:
    try:
        return await line.recv(1)
    except ConnectionError:
        return b""


async def _pass_on_stop(line: trio.socket.SocketType, stop: trio.Event) -> None:
    await stop.wait()
    with suppress(OSError):
        await line.send(b"T")
    await trio.sleep(KILL_AFTER + KILL_SECONDS)
    raise SandboxError(LOST)


class LocalBox:
    def __init__(
        self, control: trio.socket.SocketType, folder: str, env: Mapping[str, str], no_root: str
    ) -> None:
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
                await self._kill(line)
                raise
            if command.keep_children and status and not stop.is_set():
                for pipe in outputs:
                    self.drains.add(pipe.receive)
                self.kept.enter_context(resources.pop_all())
            elif not await self._kill(line):
                raise SandboxError(LOST)
        if not status:
            with ExitStack() as resources:  # Raises if more than the keeper was lost.
                await self._call_keeper(resources)
        return Exit(status[0] if status else None)

    async def _call_keeper(self, resources: ExitStack) -> trio.socket.SocketType:
        line, theirs = trio.socket.socketpair()
        resources.enter_context(line)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [theirs.fileno()]))]
        with theirs:
            async with self._turn:
                # Shielded, or the next caller would take the answer for its own.
                with trio.move_on_after(START_SECONDS, shield=True), suppress(OSError):
                    await self._control.sendmsg([b"+"], rights)
                    if await self._control.recv(1):
                        return line
        raise SandboxError(LOST)

    async def _start(
        self, line: trio.socket.SocketType, command: Command, resources: ExitStack
    ) -> list[Pipe]:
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
        line: trio.socket.SocketType,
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
                status = await _receive(line)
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

    async def _kill(self, line: trio.socket.SocketType) -> bool:
        """Have the tree killed, and say whether it is known to be gone."""
        with trio.move_on_after(KILL_SECONDS, shield=True):
            with suppress(OSError):
                line.shutdown(socket.SHUT_WR)
            while await _receive(line):
                pass
            return True
        return False


def launcher_argv(script: str, *numbers: int, adopt: bool = sys.platform == "linux") -> list[str]:
    return [PYTHON, "-I", "-S", "-B", script, "adopt" if adopt else "tag", *map(str, numbers)]


@asynccontextmanager
async def open_local(
    argv: Sequence[str], folder: str, env: Mapping[str, str], no_root: str
) -> AsyncIterator[LocalBox]:
    """Start a launcher. `no_root` is why commands cannot run as root, or empty if they can."""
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
        box = LocalBox(control, folder, env, no_root)
        try:
            ready, complaint = b"", b"it did not answer"
            with trio.move_on_after(START_SECONDS):
                if not (ready := await _receive(control)):
                    complaint = b"".join([data async for data in process.stderr])
            if not ready:
                reason = complaint.decode(errors="replace").strip().rstrip(".")
                raise SandboxError(f"The sandbox could not be started: {reason}.")
            yield box
        finally:
            with trio.CancelScope(shield=True):
                await box.drains.aclose()
                box.kept.close()
                control.close()
                with trio.move_on_after(KILL_SECONDS):
                    await process.wait()
                process.kill()
                await process.stderr.aclose()
