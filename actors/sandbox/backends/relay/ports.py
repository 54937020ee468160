"""Publishes the ports of a container that has no network, for which an engine will not."""

import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

import msgspec
import trio

from sandreel.actors.concurrency import helpers, together
from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.relay.frames import MOST_CONNECTIONS, PIECE
from sandreel.actors.sandbox.backends.relay.process import Relay

UDP_IDLE_SECONDS = 120.0
UDP_BACKLOG = 64


class Port(msgspec.Struct, frozen=True):
    address: str
    outside: int
    inside: int
    protocol: str


@asynccontextmanager
async def published(relay: Relay, ports: Sequence[Port]) -> AsyncIterator[None]:
    room = trio.CapacityLimiter(MOST_CONNECTIONS)
    with ExitStack() as sockets:
        async with helpers() as nursery:
            for port in ports:
                bound = await _bind(port, sockets)
                if port.protocol == "udp":
                    nursery.start_soon(_carry_datagrams, relay, port, room, bound)
                else:
                    carry = partial(_carry_stream, relay, port, room)
                    nursery.start_soon(trio.serve_listeners, carry, [trio.SocketListener(bound)])
            yield


async def _bind(port: Port, sockets: ExitStack) -> trio.socket.SocketType:
    family = socket.AF_INET6 if ":" in port.address else socket.AF_INET
    kind = socket.SOCK_DGRAM if port.protocol == "udp" else socket.SOCK_STREAM
    try:
        bound = sockets.enter_context(trio.socket.socket(family, kind))
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
        if family == socket.AF_INET6:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
        await bound.bind((port.address, port.outside))
        if kind == socket.SOCK_STREAM:
            bound.listen(MOST_CONNECTIONS)
    except OSError as error:
        raise SandboxError(
            f"Port {port.outside} cannot be published on {port.address} ({error.strerror}): "
            "choose another in the sandbox's `ports`."
        ) from error
    return bound


async def _carry_stream(
    relay: Relay, port: Port, room: trio.CapacityLimiter, outer: trio.SocketStream
) -> None:
    async def copy(source: trio.abc.Stream, sink: trio.abc.HalfCloseableStream) -> None:
        async for data in source:
            await sink.send_all(data)
        await sink.send_eof()

    with suppress(trio.BrokenResourceError):
        async with room, relay.dial("tcp", "127.0.0.1", port.inside) as inner:
            await together(partial(copy, outer, inner), partial(copy, inner, outer))


async def _carry_datagrams(
    relay: Relay, port: Port, room: trio.CapacityLimiter, bound: trio.socket.SocketType
) -> None:
    """Each sender gets a socket of its own inside, so that answers find their way back."""
    senders: dict[Any, trio.MemorySendChannel[bytes]] = {}

    async def converse(sender: Any, datagrams: trio.MemoryReceiveChannel[bytes]) -> None:
        async def forward() -> None:
            async for datagram in datagrams:
                idle.relative_deadline = UDP_IDLE_SECONDS
                with suppress(trio.BrokenResourceError):
                    await inner.send_all(datagram)

        with trio.move_on_after(UDP_IDLE_SECONDS) as idle:
            async with room, relay.dial("udp", "127.0.0.1", port.inside) as inner, helpers() as own:
                own.start_soon(forward)
                async for answer in inner:
                    idle.relative_deadline = UDP_IDLE_SECONDS
                    with suppress(OSError):
                        await bound.sendto(answer, sender)
        del senders[sender]

    async with helpers() as nursery:
        while True:
            with suppress(OSError, trio.WouldBlock):
                datagram, sender = await bound.recvfrom(PIECE)
                if sender not in senders and len(senders) < MOST_CONNECTIONS:
                    senders[sender], datagrams = trio.open_memory_channel[bytes](UDP_BACKLOG)
                    nursery.start_soon(converse, sender, datagrams)
                if sender in senders:
                    senders[sender].send_nowait(datagram)
