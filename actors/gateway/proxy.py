"""Carry a sandbox's bytes to an allowed host: by a tunnel, or as plain HTTP."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import h11
import httpcore2
import trio

from sandreel.actors.concurrency import together
from sandreel.actors.gateway import hosts, upstream
from sandreel.actors.gateway.client import CHUNK, Client, passed_on
from sandreel.actors.gateway.questions import Questions
from sandreel.events import gateway

_ABSOLUTE = re.compile(r"http://([^/?#@]+)([/?].*)?", re.IGNORECASE)


@dataclass
class _Connection:
    allowed: gateway.ConnectionAllowed
    sent: int = 0
    received: int = 0
    error: str | None = None
    pool: httpcore2.AsyncConnectionPool | None = None


class Proxy:
    """For one client. Its plain requests share a connection for as long as they name one host."""

    def __init__(self, questions: Questions, client: Client, in_check_sandbox: bool) -> None:
        self._questions, self._client, self._in_check = questions, client, in_check_sandbox
        self._open: _Connection | None = None

    async def serve(self, request: h11.Request) -> None:
        target, tunnel = request.target.decode("latin-1"), request.method == b"CONNECT"
        absolute = _ABSOLUTE.fullmatch(target)
        name, port = hosts.split(target if tunnel else absolute[1] if absolute else "")
        port = 80 if port is None and not tunnel else port
        if not (host := hosts.normal(name)) or not port or port > 65535:
            return await self._client.refuse(400, "This names no host, and no route to a model.")
        if self._open and (tunnel or (host, port) != self._place(self._open)):
            await self.close()
        self._open = connection = self._open or await self._ask(name, host, port)
        if connection is None:
            return None
        try:
            if absolute and not tunnel:
                await self._forward(connection, request, absolute[1], absolute[2] or "/")
            else:
                await self._tunnel(connection)
        except upstream.FAULTS as error:
            connection.error = upstream.describe(error)
            await self._client.refuse(502, f"The Gateway could not reach {host}: {error}")
        return None

    @staticmethod
    def _place(connection: _Connection) -> tuple[str, int]:
        return connection.allowed.host.lower(), connection.allowed.port

    async def _ask(self, name: str, host: str, port: int) -> _Connection | None:
        questions, number = self._questions, next(self._questions.connections)
        # In lower case, a secret in the name would get into the log unmasked.
        logged = host if questions.secrets.mask(name) == name else name
        asked = gateway.ConnectionRequested(number, logged, port, self._in_check)
        decision = await questions.ask(asked)
        if isinstance(decision, gateway.LookupRequested):
            addresses = await upstream.resolve(host, port)
            decision = await questions.ask(gateway.HostResolved(number, addresses))
        if isinstance(decision, gateway.ConnectionAllowed):
            return _Connection(decision)
        assert isinstance(decision, gateway.ConnectionRefused)
        await self._client.refuse(403, decision.message)
        return None

    async def close(self) -> None:
        connection, self._open = self._open, None
        if connection:
            counts = connection.sent, connection.received, connection.error
            self._questions.tell(gateway.ConnectionClosed(connection.allowed.connection, *counts))
            if connection.pool:
                with trio.CancelScope(shield=True):
                    await connection.pool.aclose()

    async def _tunnel(self, connection: _Connection) -> None:
        client, allowed = self._client, connection.allowed
        while await client.piece():
            pass
        far, early = await upstream.tunnel(*self._place(connection), allowed.addresses)

        async def copy(source: trio.abc.Stream, sink: trio.abc.Stream, data: bytes) -> None:
            while data := data or bytes(await source.receive_some(CHUNK)):
                await sink.send_all(data)
                connection.sent += len(data) if sink is far else 0
                connection.received += 0 if sink is far else len(data)
                data = b""
            if isinstance(sink, trio.abc.HalfCloseableStream):
                await sink.send_eof()
            elif source is far:
                both.cancel()

        try:
            await client.begin(200, [], b"Connection established")
            # Many a client ends with a reset, which is no fault.
            with trio.CancelScope() as both, suppress(trio.BrokenResourceError):
                await together(
                    partial(copy, client.stream, far, client.http.trailing_data[0]),
                    partial(copy, far, client.stream, early),
                )
        finally:
            await trio.aclose_forcefully(far)

    async def _forward(
        self, connection: _Connection, request: h11.Request, authority: str, path: str
    ) -> None:
        client, (host, port) = self._client, self._place(connection)
        addresses = connection.allowed.addresses
        connection.pool = connection.pool or upstream.pool("http", host, port, addresses)

        async def body() -> AsyncIterator[bytes]:
            while piece := await client.piece():
                connection.sent += len(piece)
                yield piece

        headers = [(b"Host", authority.encode()), *passed_on(request.headers.raw_items())]
        if any(name == b"transfer-encoding" for name, _ in request.headers):
            headers.append((b"Transfer-Encoding", b"chunked"))
        target = (path if path.startswith("/") else f"/{path}").encode("latin-1")
        url = httpcore2.URL(scheme="http", host=host.strip("[]"), port=port, target=target)
        connection.sent += len(target)
        answer = await connection.pool.handle_async_request(
            httpcore2.Request(request.method, url, headers=headers, content=body())
        )
        try:
            reason = answer.extensions.get("reason_phrase", b"")
            await client.begin(answer.status, passed_on(answer.headers), reason)
            async for piece in answer.aiter_stream():
                connection.received += len(piece)
                await client.send(piece)
            await client.end()
        finally:
            with trio.CancelScope(shield=True):
                await answer.aclose()
