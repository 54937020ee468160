"""Keeps a relay running in a container."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path

import trio

from sandreel.actors.concurrency import helpers
from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.control_shell import ANSWER_SECONDS, Control
from sandreel.actors.sandbox.backends.relay import frames
from sandreel.actors.sandbox.backends.relay.frames import Connection, Link, Serve
from sandreel.actors.sandbox.protocol import Command

# Perl comes first: it is one small process, where Node's threads count against the process limit.
START = """
perl=$1 node=$2
if [ -e /proc/self/limits ]; then ulimit -m "$3"; else export SANDREEL_TAG="$3."; fi
shift 3
cd /
unset NODE_OPTIONS PERL5OPT
perl -MErrno -MFcntl -MSocket=:addrinfo -e 1 2>/dev/null && exec perl -e "$perl" "$@"
command -v node >/dev/null && exec node -e "$node" "$@"
echo 'it has neither perl nor node' >&2
"""
LONGEST_PAUSE = 5.0


class Relay:
    def __init__(self, container: Control, user: str, address: str) -> None:
        self._container, self._user, self._address = container, user, address
        self._tag = container.new_tag()
        self.port, self.java_options = 0, ""
        self._link: Link

    def dial(self, protocol: str, address: str, port: int) -> Connection:
        return self._link.dial(protocol, address, port)

    @asynccontextmanager
    async def _started(self) -> AsyncIterator[None]:
        scripts = [Path(__file__).with_name(f"relay.{kind}").read_text() for kind in ("pl", "js")]
        sizes = frames.PIECE, frames.WINDOW_OUT, frames.MOST_CONNECTIONS
        words = map(str, (self._tag, self._address, self.port, *sizes))
        argv = ("/bin/sh", "-c", START, "sh", *scripts, *words)
        line, _ = await self._container.start(argv, Command(argv), self._user)
        async with aclosing(line):
            link = Link(line)
            with trio.move_on_after(3 * ANSWER_SECONDS) as waiting:
                port, java_options = await link.greeting()
            if waiting.cancelled_caught:
                raise SandboxError("The sandbox's relay to the Gateway does not answer.")
            if not self.port:
                self.port, self.java_options = port, java_options
            self._link = link
            yield

    async def keep(self, serve: Serve, task_status: trio.TaskStatus[None]) -> None:
        """If the agent kills it or its stream drops, another takes the same port."""
        async with AsyncExitStack() as first:
            try:
                await first.enter_async_context(self._started())
            except frames.Refusal as refusal:
                await self._container.signal("0", self._tag)  # If it is lost, this says why.
                raise SandboxError(
                    f"The image cannot run the relay to the Gateway: {refusal}. Install perl or "
                    "Node.js in it, on the PATH and for all users (on Alpine, `apk add perl`).",
                    final=True,
                ) from None
            except SandboxError as error:
                await self._container.signal("0", self._tag)
                raise SandboxError(
                    f"The relay to the Gateway did not start: {str(error).rstrip('.')}."
                ) from error
            task_status.started()
            with suppress(SandboxError):
                await self._link.carry(serve)
        pause = 0.05
        with suppress(SandboxError):  # The container is lost, as the next command finds out.
            while True:
                await self._container.kill(self._tag)
                began = trio.current_time()
                with suppress(SandboxError):
                    async with self._started():
                        await self._link.carry(serve)
                lasted = trio.current_time() - began > LONGEST_PAUSE
                pause = 0.05 if lasted else min(2 * pause, LONGEST_PAUSE)
                await trio.sleep(pause)


@asynccontextmanager
async def relaying(
    container: Control, user: str, serve: Serve, address: str = "127.0.0.1"
) -> AsyncIterator[Relay]:
    """A port in the container whose connections go to `serve`. It ends with the container."""
    relay = Relay(container, user, address)
    async with helpers() as nursery:
        await nursery.start(relay.keep, serve)
        yield relay


async def hang_up(stream: trio.abc.Stream) -> None:
    """Serves a relay that is only being tried."""
