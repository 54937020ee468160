"""Commands in a running pod, and the connection that keeps the pod alive.

The control shell is an exec of its own, and holds the pod's lease. If its connection drops, or the
agent kills it, we start another before the pod gives up on us, and no command notices. If a
command's connection drops, that command is killed and the pod goes on.

An exec's arguments are in its URL, and it takes no variables. So each one runs a fixed line, which
reads the real command and its variables from stdin.
"""

import math
import os
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import trio

from sandreel.actors.concurrency import helpers
from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends import control_shell
from sandreel.actors.sandbox.backends.control_shell import Control, Line, Resize
from sandreel.actors.sandbox.backends.docker.engine import STDOUT
from sandreel.actors.sandbox.backends.kubernetes.cluster import Passing, patiently
from sandreel.actors.sandbox.backends.kubernetes.manifest import LEASE, PRIVATE
from sandreel.actors.sandbox.backends.kubernetes.pod import Pod
from sandreel.actors.sandbox.backends.kubernetes.settings import NO_ROOT
from sandreel.actors.sandbox.backends.kubernetes.streams import Streams
from sandreel.actors.sandbox.protocol import Command

VERDICT_SECONDS = 3.0
TRIES = 5

FROM_INPUT = 'eval "$(command -p head -c "$1")"'
# A terminal would echo and edit its input, so its script is left for it in a file.
TO_FILE = 'command -p head -c "$1" >"$2"; exit'
FROM_FILE = 'eval "$(command -p cat "$1"; command -p rm "$1")"'


@dataclass
class _Request:
    line: bytes
    found: bool | None = None
    tries: int = 0
    over: trio.Event = field(default_factory=trio.Event)


class Session(Control):
    def __init__(self, pod: Pod, nursery: trio.Nursery) -> None:
        super().__init__()
        self._pod, self._nursery = pod, nursery
        self._asking, self._asked = trio.open_memory_channel[_Request](math.inf)
        self._current: _Request | None = None
        """It is put to the next shell if this one does not answer: twice is harmless."""

    @property
    def place(self) -> tuple[str, str]:
        return self._pod.place

    async def start(self, argv: Sequence[str], command: Command, user: str) -> tuple[Line, Resize]:
        if command.root:
            raise SandboxError(NO_ROOT, final=True)
        if any("\0" in word for word in (*argv, *command.env.values())):
            raise SandboxError("A command or its variables hold a NUL: remove it.", final=True)
        exports = (
            f"command export {name}={shlex.quote(value)}\n"
            for name, value in command.env.items()
            if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
        )
        script = os.fsencode(f"{''.join(exports)}exec {shlex.join(argv)}")
        try:
            if command.terminal:
                # A size sent on its own channel may arrive after the command has started.
                script = b"command -p stty cols %d rows %d\n%b" % (*command.terminal.size, script)
                file = f"{PRIVATE}/{secrets.token_hex(8)}"
                async with aclosing(await self._feed(script, TO_FILE, file)) as writer:
                    while await writer.receive():
                        pass
                streams = await patiently(partial(self._exec, FROM_FILE, file, tty=True))
            else:
                streams = await self._feed(script, FROM_INPUT)
        except SandboxError:
            await self.signal("0", 0)  # If the pod is lost, this says why.
            raise
        return streams, streams.resize

    async def _feed(self, script: bytes, reader: str, *args: str) -> Streams:
        streams = await patiently(partial(self._exec, reader, str(len(script)), *args))
        try:
            await streams.send(script)
        except BaseException:
            await streams.aclose()
            raise
        return streams

    async def _exec(self, line: str, *args: str, tty: bool = False) -> Streams:
        pod = self._pod
        pod.raise_if_lost()
        streams = await Streams.open(
            pod.cluster, pod.name, ("/bin/sh", "-c", line, "sh", *args), tty
        )
        self._nursery.start_soon(self._tend, streams)
        return streams

    async def _tend(self, streams: Streams) -> None:
        async with aclosing(streams):  # A lost pod's node may never close its side.
            await self._until_lost(streams.keep_alive)

    async def _until_lost(self, function: Callable[[], Awaitable[None]]) -> None:
        async def call() -> None:
            await function()
            nursery.cancel_scope.cancel()

        async with helpers() as nursery:
            nursery.start_soon(call)
            await self._pod.lost.wait()

    async def ask(self, request: bytes) -> bool:
        self._pod.raise_if_lost()
        self._asking.send_nowait(asked := _Request(request))
        await asked.over.wait()
        if asked.found is None:
            self._pod.raise_if_lost()
        return bool(asked.found)

    async def hold(self) -> None:
        """Keep a control shell for as long as the pod lasts."""
        try:
            await self._until_lost(self._reconnect)
        finally:
            self._pod.lose(SandboxError(f"The pod {self._pod.name} is closed."))
            if self._current:
                self._current.over.set()
            with suppress(trio.WouldBlock):
                while True:
                    self._asked.receive_nowait().over.set()

    async def _reconnect(self) -> None:
        try:
            while True:
                async with aclosing(await patiently(self._start_shell)) as shell:
                    with suppress(Passing):
                        await self._serve(shell)
        except SandboxError as error:
            await trio.sleep(VERDICT_SECONDS)  # The pod's status may be about to say more.
            self._pod.lose(error)

    async def _start_shell(self) -> Streams:
        script = (control_shell.leasing(LEASE) + control_shell.SERVE).encode()
        shell = await self._exec(FROM_INPUT, str(len(script)))
        try:
            with trio.move_on_after(control_shell.ANSWER_SECONDS):
                await shell.send(script)
                await self._answer(shell)
                return shell
            raise Passing(f"The pod {self._pod.name} does not answer.")
        except BaseException:
            await shell.aclose()
            raise

    async def _serve(self, shell: Streams) -> None:
        """Until the shell ends or falls silent."""
        while True:
            if not self._current:
                with trio.move_on_after(control_shell.BEAT_SECONDS):
                    async with helpers() as nursery:
                        nursery.start_soon(self._answer, shell)  # It notices a drop.
                        self._current = await self._asked.receive()
            request = self._current = self._current or _Request(b"0 0 0\n")
            request.tries += 1
            if request.tries > TRIES:
                raise SandboxError(f"The pod {self._pod.name} does not answer.")
            with trio.move_on_after(control_shell.ANSWER_SECONDS) as waiting:
                await shell.send(request.line)
                request.found = await self._answer(shell)
            if waiting.cancelled_caught:
                return
            self._current = None
            request.over.set()

    async def _answer(self, shell: Streams) -> bool:
        said, complaint = b"", b""
        while not said.endswith(b"\n") and (output := await shell.receive()):
            said += b"".join(data for channel, data in output if channel == STDOUT)
            complaint += b"".join(data for channel, data in output if channel != STDOUT)
        if (found := self.read_answer(said)) is not None:
            return found
        if reason := complaint.decode(errors="replace").strip():
            raise SandboxError(f"The image lacks a basic program: {reason}.", final=True)
        raise Passing(f"The pod {self._pod.name} does not answer.")


@asynccontextmanager
async def running(pod: Pod, start_timeout: float) -> AsyncIterator[Session]:
    # Killing what a cancelled caller ran needs these tasks, so they outlast a cancellation.
    life, session = trio.CancelScope(shield=True), None

    async def keep(task_status: trio.TaskStatus[trio.Nursery]) -> None:
        with life:
            async with helpers() as tasks:
                task_status.started(tasks)
                await trio.sleep_forever()

    async with helpers() as nursery:
        try:
            await pod.create()
            tasks = await nursery.start(keep)
            tasks.start_soon(pod.watch)
            await pod.started(start_timeout)
            starting = Session(pod, tasks)
            tasks.start_soon(starting.hold)
            await starting.signal("0", 0)
            yield (session := starting)
        finally:
            with trio.CancelScope(shield=True):
                idle = session is None
                if session:
                    with trio.move_on_after(control_shell.ANSWER_SECONDS), suppress(SandboxError):
                        await session.ask(b"end\n")
                        idle = True
                life.cancel()
                ended = await pod.remove(idle)
    if not ended:
        raise SandboxError(
            f"Kubernetes did not remove the pod {pod.name}, which ends by itself within "
            f"{control_shell.LEASE_SECONDS} s: run `sandreel gc` later."
        )
