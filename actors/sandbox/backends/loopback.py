"""A port on this machine's loopback that leads to the Gateway."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import trio

from sandreel.actors.concurrency import helpers
from sandreel.actors.sandbox.protocol import Box, Command, Exit, Sink


@dataclass(frozen=True)
class WithGateway:
    box: Box
    gateway_port: int

    async def run(self, command: Command, stdout: Sink, stderr: Sink, stop: trio.Event) -> Exit:
        return await self.box.run(command, stdout, stderr, stop)


@asynccontextmanager
async def listening(serve: Callable[[trio.abc.Stream], Awaitable[None]]) -> AsyncIterator[int]:
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    with listener.socket:
        async with helpers() as nursery:
            nursery.start_soon(trio.serve_listeners, serve, [listener])
            yield listener.socket.getsockname()[1]
