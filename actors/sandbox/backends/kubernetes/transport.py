"""Connections to the API server on trio, for what lasts: the client's hold a thread each."""

from collections.abc import Mapping
from urllib.parse import urlsplit

import h11
import trio

from sandreel.actors.sandbox.backends.docker.engine import CHUNK
from sandreel.actors.sandbox.backends.kubernetes.credentials import Credentials

BROKEN = (OSError, trio.BrokenResourceError, h11.RemoteProtocolError)


async def dial(credentials: Credentials) -> trio.abc.Stream:
    server, tls = urlsplit(credentials.server), credentials.tls
    host, port = server.hostname or "", server.port or (443 if tls else 80)
    if credentials.proxy:
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        stream = await _tunnel(credentials.proxy, target, credentials.proxy_headers)
    else:
        stream = await trio.open_tcp_stream(host, port)
    if tls is None:
        return stream
    name = credentials.server_name or host
    return trio.SSLStream(stream, tls, server_hostname=name, https_compatible=True)


async def _tunnel(url: str, target: str, more: Mapping[str, str]) -> trio.abc.Stream:
    proxy, headers = urlsplit(url), {"Host": target, **more}
    stream: trio.abc.Stream
    if proxy.scheme == "https":
        stream = await trio.open_ssl_over_tcp_stream(proxy.hostname or "", proxy.port or 443)
    else:
        stream = await trio.open_tcp_stream(proxy.hostname or "", proxy.port or 80)
    try:
        if (status := await Exchange(stream).ask("CONNECT", target, headers)) != 200:
            raise OSError(f"the proxy answered {status}")
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise
    return stream


class Exchange:
    """One request, and its response."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.stream, self._http = stream, h11.Connection(h11.CLIENT)

    async def ask(self, method: str, target: str, headers: Mapping[str, str]) -> int:
        request = h11.Request(method=method, target=target, headers=list(headers.items()))
        await self.stream.send_all(self._http.send(request) + self._http.send(h11.EndOfMessage()))
        response = await self._next()
        if not isinstance(response, h11.Response | h11.InformationalResponse):
            raise OSError("the connection was closed")
        return response.status_code

    async def read(self) -> bytes:
        """More of the body. It is empty at the end."""
        event = await self._next()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    @property
    def early(self) -> bytes:
        """What came in the new protocol together with the response."""
        return self._http.trailing_data[0]

    async def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(bytes(await self.stream.receive_some(CHUNK)))
        return event
