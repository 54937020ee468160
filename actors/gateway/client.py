"""The Gateway's side of one HTTP/1.1 connection from a sandbox."""

import json
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from http import HTTPStatus

import h11
import trio

from sandreel.actors.concurrency import helpers

Headers = list[tuple[bytes, bytes]]
CHUNK = 1 << 18
_OF_ONE_HOP = (
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"expect", b"host", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
)


def passed_on(headers: Iterable[tuple[bytes, bytes]], *but: bytes) -> Headers:
    """A length beside a transfer encoding is dropped, since two readers might differ on it."""
    given = list(headers)
    chunked = any(name.lower() == b"transfer-encoding" for name, _ in given)
    dropped = (*_OF_ONE_HOP, *but, *([b"content-length"] if chunked else []))
    return [(name, value) for name, value in given if name.lower() not in dropped]


class Client:
    def __init__(self, stream: trio.abc.Stream) -> None:
        self.stream = stream
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 16)
        self._wants_body = True

    async def _next(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if self.http.they_are_waiting_for_100_continue:
                await self._send(h11.InformationalResponse(status_code=100, headers=[]))
            self.http.receive_data(bytes(await self.stream.receive_some(CHUNK)))
        return event

    async def _send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.send_all(data)

    async def request(self) -> h11.Request | None:
        """The next one, unless the last was left unfinished or the client has gone."""
        if self.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self.http.start_next_cycle()
        if self.http.our_state is not h11.IDLE:
            return None
        event = await self._next()
        if not isinstance(event, h11.Request):
            return None
        self._wants_body = event.method != b"HEAD"
        return event

    async def piece(self) -> bytes:
        """Of the request's body. It is empty at the end."""
        event = await self._next()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def begin(self, status: int, headers: Headers, reason: bytes = b"") -> None:
        await self._send(h11.Response(status_code=status, headers=headers, reason=reason))

    async def send(self, data: bytes) -> None:
        if self._wants_body:
            await self._send(h11.Data(data))

    async def end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def refuse(self, status: int, message: str) -> None:
        """Answer with an error that each dialect's client can read, unless an answer has begun."""
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        kind = "api_error" if status >= 500 else "invalid_request_error"
        error = {"type": kind, "code": status, "message": message}
        body = json.dumps({"type": "error", "error": error}).encode()
        headers = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body))]
        if self.http.their_state is not h11.DONE:
            headers.append((b"Connection", b"close"))
        await self.begin(status, headers, HTTPStatus(status).phrase.encode())
        await self.send(body)
        await self.end()

    @asynccontextmanager
    async def while_it_listens(self) -> AsyncIterator[None]:
        """Cancel the block if the client hangs up, so that nobody pays for an unread answer."""

        async def watch() -> None:
            while len(self.http.trailing_data[0]) < CHUNK:
                if not (data := await self.stream.receive_some(CHUNK)):
                    nursery.cancel_scope.cancel()
                    return
                self.http.receive_data(bytes(data))

        async with helpers() as nursery:
            nursery.start_soon(watch)
            yield
