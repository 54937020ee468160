"""An open container whose folders are on the engine's own disk."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.docker.box import ContainerBox
from sandreel.actors.sandbox.backends.docker.settings import OWN_FOLDERS
from sandreel.actors.sandbox.backends.owners import Owner
from sandreel.actors.sandbox.capture import capture
from sandreel.actors.sandbox.protocol import Command, Exit, Sink


class RemoteBox:
    """Gives the agent its folders, and what root commands make in them."""

    def __init__(self, inner: ContainerBox, user: Owner) -> None:
        self._inner, self._user = inner, user

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["RemoteBox"]:
        try:
            if problem := await self._give_to_agent():
                raise SandboxError(f"The image cannot run chown: {problem}.", final=True)
            yield self
        finally:
            with trio.CancelScope(shield=True):
                await self._inner.end_kept()

    async def run(self, command: Command, stdout: Sink, stderr: Sink, stop: trio.Event) -> Exit:
        ended = await self._inner.run(command, stdout, stderr, stop)
        if command.root:
            await self._give_to_agent()  # It may complain of files that a daemon has just removed.
        return ended

    async def _give_to_agent(self) -> str:
        argv = ("chown", "-R", "-h", "{}:{}".format(*self._user), *OWN_FOLDERS)
        done = await capture(self._inner, Command(argv, root=True))
        return done.stderr or f"exit code {done.code}" if done.code else ""
