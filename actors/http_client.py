"""HTTP/1.1 on a trio stream, for responses that last: watches, upgrades and tunnels.

The Docker and Kubernetes libraries would hold a thread for each of these.
"""

from collections.abc import Mapping
from urllib.parse import urlsplit

import h11
import trio

from sandreel.actors.tls import client_context

CHUNK = 1 << 18
BROKEN = (OSError, trio.BrokenResourceError, h11.RemoteProtocolError)


class Exchange:
    """One request, and its response."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.stream, self._http = stream, h11.Connection(h11.CLIENT)

    async def ask(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> int:
        """Send the request, and return the response's status."""
        length = {} if body is None else {"Content-Length": str(len(body))}
        request = h11.Request(
            method=method, target=target, headers=[*{**headers, **length}.items()]
        )
        events = (request, h11.Data(data=body or b""), h11.EndOfMessage())
        await self.stream.send_all(b"".join(self._http.send(event) or b"" for event in events))
        response = await self._next()
        if not isinstance(response, h11.Response | h11.InformationalResponse):
            raise OSError("the connection was closed")
        return response.status_code

    async def read(self) -> bytes:
        """More of the body. It is empty at the end."""
        event = await self._next()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def read_error(self) -> bytes:
        """The body of a refusal, or the first part of a long one."""
        body = b""
        while len(body) < CHUNK and (more := await self.read()):
            body += more
        return body

    @property
    def early(self) -> bytes:
        """What came in the new protocol together with the response."""
        return self._http.trailing_data[0]

    async def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(bytes(await self.stream.receive_some(CHUNK)))
        return event


async def tunnel(proxy_url: str, target: str, more: Mapping[str, str]) -> trio.abc.Stream:
    """A stream to `target`, which is HOST:PORT, through a proxy that gets the headers `more`."""
    proxy, headers = urlsplit(proxy_url), {"Host": target, **more}
    stream: trio.abc.Stream
    if proxy.scheme == "https":
        stream = await trio.open_ssl_over_tcp_stream(
            proxy.hostname or "", proxy.port or 443, ssl_context=client_context()
        )
    else:
        stream = await trio.open_tcp_stream(proxy.hostname or "", proxy.port or 80)
    try:
        if (status := await Exchange(stream).ask("CONNECT", target, headers)) != 200:
            raise OSError(f"the proxy answered {status}")
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise
    return stream
