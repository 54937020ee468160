"""Connections to the API server on trio, for what lasts: the client's hold a thread each."""

from urllib.parse import urlsplit

import trio

from sandreel.actors.http_client import tunnel
from sandreel.actors.sandbox.backends.kubernetes.credentials import Credentials


async def dial(credentials: Credentials) -> trio.abc.Stream:
    server, tls = urlsplit(credentials.server), credentials.tls
    host, port = server.hostname or "", server.port or (443 if tls else 80)
    if credentials.proxy:
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        stream = await tunnel(credentials.proxy, target, credentials.proxy_headers)
    else:
        stream = await trio.open_tcp_stream(host, port)
    if tls is None:
        return stream
    name = credentials.server_name or host
    return trio.SSLStream(stream, tls, server_hostname=name, https_compatible=True)
