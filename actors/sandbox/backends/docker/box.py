"""An open container, and the owners of what root commands leave in it."""

import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import trio

from sandreel.actors.concurrency import Drains, in_thread
from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends import layout, owners
from sandreel.actors.sandbox.backends.control_shell import Control
from sandreel.actors.sandbox.backends.docker.exec_stream import Execution
from sandreel.actors.sandbox.protocol import Command, Exit, Sink

ROOT = "0:0"
PATHS_PER_CHOWN = 100


async def _discard(data: bytes) -> None:
    pass


class ContainerBox:
    def __init__(
        self,
        container: Control,
        user: owners.Owner,
        groups: bool = False,
        host_network: bool = False,
    ) -> None:
        self._host_network = host_network
        self._container, self._owner = container, f"{user[0]}:{user[1]}"
        # Podman gives a command more groups only if it has to look its account up.
        self._user = str(user[0]) if groups else self._owner
        self._drains = Drains()
        self._kept: list[Execution] = []

    async def run(self, command: Command, stdout: Sink, stderr: Sink, stop: trio.Event) -> Exit:
        command = replace(command, env=layout.trusting_the_workspace(command.env))
        execution = Execution(self._container, command, stdout, stderr)
        ended = await execution.run(ROOT if command.root else self._user, stop, self._drains)
        if execution.kept:
            self._kept.append(execution)
            return replace(ended, left_running=self._host_network)
        return ended

    async def give_to_agent(self, paths: list[str]) -> None:
        lines = (
            f"chown -h {self._owner} {shlex.join(paths[start : start + PATHS_PER_CHOWN])}\n"
            for start in range(0, len(paths), PATHS_PER_CHOWN)
        )
        script = Command(("/bin/sh",), stdin=os.fsencode("".join(lines)), root=True)
        with trio.move_on_after(600):
            await self.run(script, _discard, _discard, trio.Event())

    async def end_kept(self) -> None:
        await self._drains.aclose()
        while self._kept:
            execution = self._kept.pop()
            assert execution.kept
            with suppress(SandboxError):
                await self._container.kill(execution.tag, execution.tag + 1)
            await execution.kept.aclose()


class TidyBox:
    """Gives what root commands make to the agent, and so in the end to the user.

    Only root in the container can do that, since we may not be root. What was already someone
    else's is noted on disk first and left alone, even when a crash comes in between.
    """

    def __init__(self, inner: ContainerBox, folders: layout.Layout, host_uid: int) -> None:
        self._inner, self._folders, self._host_uid = inner, folders, host_uid
        self._note: Path = folders.state / "strangers.json"
        self._turn = trio.Lock()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["TidyBox"]:
        try:
            await self._settle()
            yield self
        finally:
            with trio.CancelScope(shield=True):
                await self._inner.end_kept()
                with suppress(SandboxError):  # The note stays, for the next opening.
                    await self._settle()
                    self._note.unlink(missing_ok=True)

    async def run(self, command: Command, stdout: Sink, stderr: Sink, stop: trio.Event) -> Exit:
        await self._folders.refresh()
        if command.root:
            async with self._turn:
                if not self._note.exists():
                    before = sorted(await self._strangers())
                    await self._folders.on_disk(lambda: owners.save(self._note, before))
        ended = await self._inner.run(command, stdout, stderr, stop)
        if command.root:
            await self._settle()
        return ended

    async def _strangers(self) -> set[str]:
        return await in_thread(owners.strangers, self._folders.trees, self._host_uid)

    async def _settle(self) -> None:
        if self._note.exists():
            handled = set(await in_thread(owners.load, self._note))
            # Each round opens the folders that we could not look into before. A root daemon
            # that keeps making files must not keep us here.
            for _ in range(16):
                if not (new := await self._strangers() - handled):
                    break
                await self._inner.give_to_agent(sorted(new))
                handled |= new
