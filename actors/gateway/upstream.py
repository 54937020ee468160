"""The way out from this machine: directly or through its own proxy, with its own certificates."""

import os
import socket
import ssl
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from ipaddress import ip_network
from typing import Any
from urllib.parse import unquote, urlsplit

import h11
import httpcore2
import trio

from sandreel.actors.gateway import hosts
from sandreel.actors.http_client import Exchange
from sandreel.actors.tls import as_other_clients, reading

PATIENCE = 30.0
"""Seconds for a lookup, or for a connection to open."""
TIMEOUTS = {"timeout": {"connect": PATIENCE}}
FAULTS = (
    OSError,
    trio.BrokenResourceError,
    trio.TooSlowError,
    h11.RemoteProtocolError,
    httpcore2.NetworkError,
    httpcore2.ProtocolError,
    httpcore2.ProxyError,
    httpcore2.TimeoutException,
)
_BUNDLES = ("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def describe(error: BaseException) -> str:
    while not str(error) and (cause := error.__cause__ or error.__context__):
        error = cause
    return str(error) or type(error).__name__


def _setting(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


def _bypasses(host: str, port: int) -> bool:
    address = hosts.address_of(host)
    entries = _setting("no_proxy").lower().replace(",", " ").split()
    if host == "localhost" or (address and address.is_loopback):  # A proxy's is another one.
        return True
    for entry in entries if address else ():
        with suppress(ValueError):
            if address in ip_network(entry, strict=False):
                return True
    names = [entry.lstrip("*.") for entry in entries]
    return "*" in entries or hosts.matches((*names, *(f"*.{name}" for name in names)), host, port)


def proxy_for(scheme: str, host: str, port: int) -> httpcore2.Proxy | None:
    url = _setting(f"{scheme}_proxy")
    if not url or _bypasses(host, port):
        return None
    url = url if "://" in url else f"http://{url}"
    if not (place := hosts.of_url(url)):
        raise OSError(f"this machine's {scheme.upper()}_PROXY is no http:// or https:// address")
    parts, headers = urlsplit(url), []
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers.append((b"Proxy-Authorization", b"Basic " + b64encode(login)))
    context = certificates() if parts.scheme == "https" else None
    return httpcore2.Proxy(f"{parts.scheme}://{place[0]}:{place[1]}", None, headers, context)


def certificates() -> ssl.SSLContext:
    return _certificates(*map(os.environ.get, (*_BUNDLES, "SSL_CERT_FILE", "SSL_CERT_DIR")))


@cache
def _certificates(*settings: str | None) -> ssl.SSLContext:
    """The system's, and those that the user has added for the CLIs and tools that ran before."""
    with reading(f"this machine's SSL_CERT_FILE {os.environ.get('SSL_CERT_FILE')}"):
        context = as_other_clients(httpcore2.default_ssl_context())
    for name, path in zip(_BUNDLES, settings, strict=False):
        if path and os.path.isfile(path):
            with reading(f"this machine's {name} {path}"):
                context.load_verify_locations(path)
    return context


async def resolve(host: str, port: int) -> tuple[str, ...]:
    with suppress(OSError), trio.move_on_after(PATIENCE):
        found = await trio.socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        return tuple(dict.fromkeys(str(entry[4][0]) for entry in found))
    return ()


async def dial(addresses: Sequence[str], port: int) -> trio.SocketStream:
    """The first of these to answer. Each gets a head start of a quarter of a second."""
    opened: list[trio.SocketStream] = []
    error = OSError("the name was not found")

    async def attempt(address: str, failed: trio.Event) -> None:
        nonlocal error
        try:
            opened.append(await trio.open_tcp_stream(address, port))
            nursery.cancel_scope.cancel()
        except OSError as caught:
            error = caught.__cause__ if isinstance(caught.__cause__, OSError) else caught
            failed.set()

    try:
        with trio.fail_after(PATIENCE):
            async with trio.open_nursery() as nursery:
                for address in addresses:
                    nursery.start_soon(attempt, address, failed := trio.Event())
                    with trio.move_on_after(0.25):
                        await failed.wait()
        if not opened:
            raise error
        return opened.pop(0)
    finally:
        for spare in opened:
            spare.socket.close()


async def tunnel(host: str, port: int, addresses: Sequence[str]) -> tuple[trio.abc.Stream, bytes]:
    """A stream to the host, and what it has sent already."""
    proxy = proxy_for("https", host, port)
    if proxy is None:
        return await dial(addresses, port), b""
    name, target = proxy.url.host.decode(), f"{host}:{port}"
    with trio.fail_after(PATIENCE):
        stream: trio.abc.Stream = await trio.open_tcp_stream(name, proxy.url.origin.port)
        try:
            if proxy.ssl_context:
                stream = trio.SSLStream(
                    stream, proxy.ssl_context, server_hostname=name, https_compatible=True
                )
            exchange, login = Exchange(stream), {k.decode(): v.decode() for k, v in proxy.headers}
            if (status := await exchange.ask("CONNECT", target, {"Host": target, **login})) != 200:
                raise OSError(f"this machine's proxy answered {status}")
            return stream, exchange.early
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise


class _Checked(httpcore2.TrioBackend):
    """Dials the addresses that were checked, and never looks the name up again."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses

    async def connect_tcp(
        self, host: str, port: int, *arguments: Any, **options: Any
    ) -> httpcore2.AsyncNetworkStream:
        error: Exception = OSError("the name was not found")
        for address in self._addresses:
            try:
                return await super().connect_tcp(address, port, PATIENCE / len(self._addresses))
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout) as caught:
                error = caught
        raise error


def pool(
    scheme: str, host: str, port: int, addresses: Sequence[str] | None = None
) -> httpcore2.AsyncConnectionPool:
    """Connections to one host. Without `addresses`, it is the model's, which needs no check."""
    proxy = proxy_for(scheme, host, port)
    return httpcore2.AsyncConnectionPool(
        ssl_context=certificates() if scheme == "https" else None,
        proxy=proxy,
        max_connections=None,
        keepalive_expiry=30,
        network_backend=None if proxy or addresses is None else _Checked(addresses),
    )
