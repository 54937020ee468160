"""Talks to Docker's API, which Podman also serves.

Short calls go through the SDK, in threads. Streams are opened with h11 on trio: the SDK can lose
output that arrives with the response's headers, and would hold a thread for each.
"""

import json
import socket
import ssl
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import trio

from sandreel.actors.concurrency import in_thread, once
from sandreel.actors.diagnostics import timed
from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.docker.endpoints import (
    Endpoint,
    Tls,
    docker_endpoint,
    podman_endpoint,
)

if TYPE_CHECKING:
    from docker import APIClient

T = TypeVar("T")

HELLO_SECONDS = 10.0
CALL_SECONDS = 120.0
CHUNK = 1 << 18
SSH_AT_ONCE = 8  # By default sshd drops connections while more than 10 are logging in.
STDOUT, STDERR = 1, 2


class Refused(SandboxError):
    """The engine answered with an error."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Attachment:
    """A connection to the standard streams of a container or of a command in it."""

    def __init__(self, stream: trio.abc.Stream, early: bytes, framed: bool) -> None:
        self._stream, self._early, self._framed = stream, early, framed
        self._buffer = bytearray()

    async def send(self, data: bytes) -> None:
        with suppress(trio.BrokenResourceError):  # The reader is the one who notices.
            await self._stream.send_all(data)

    async def receive(self) -> list[tuple[int, bytes]]:
        """Some output, by channel. It is empty once the connection has ended or broken."""
        while True:
            data, self._early = self._early, b""
            with suppress(trio.BrokenResourceError):
                data = data or bytes(await self._stream.receive_some(CHUNK))
            if not data:
                return []
            if not self._framed:
                return [(STDOUT, data)]
            self._buffer += data
            if frames := self._whole_frames():
                return frames

    def _whole_frames(self) -> list[tuple[int, bytes]]:
        """A frame is a channel, three zeros, a length of four bytes, and the data."""
        buffer, start = self._buffer, 0
        runs: list[tuple[int, bytearray]] = []
        while (end := start + 8 + int.from_bytes(buffer[start + 4 : start + 8])) <= len(buffer):
            channel = STDOUT if buffer[start] == STDOUT else STDERR
            if not runs or runs[-1][0] != channel:
                runs.append((channel, bytearray()))
            runs[-1][1].extend(buffer[start + 8 : end])
            start = end
        del buffer[:start]
        return [(channel, bytes(data)) for channel, data in runs]

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await trio.aclose_forcefully(self._stream)


@dataclass(frozen=True)
class Engine:
    title: str
    endpoint: Endpoint
    client: "APIClient"
    features: frozenset[str] = frozenset()
    """Such as "rootless" and "userns"."""
    _logging_in: trio.Semaphore = field(default_factory=lambda: trio.Semaphore(SSH_AT_ONCE))

    async def call(self, what: str, function: Callable[[], T], seconds: float | None = None) -> T:
        """`what` completes "Docker could not ..."."""
        from docker.errors import APIError, DockerException
        from urllib3.exceptions import HTTPError

        seconds = seconds or CALL_SECONDS
        try:
            async with self._turn():
                with trio.move_on_after(seconds), timed("engine", what):
                    return await in_thread(function, abandon=True)
        except APIError as error:
            reason = str(error.explanation or error).strip().rstrip(".")
            raise Refused(f"{self.title} could not {what}: {reason}.", error.status_code) from None
        except DockerException as error:  # The SDK's own objection: the engine was never asked.
            raise SandboxError(f"{self.title} could not {what}: {error}.") from error
        except (OSError, HTTPError) as error:
            raise self._failed(error) from error
        raise self._unreachable(f"no answer within {seconds:g} s")

    async def attach(
        self, path: str, body: Mapping[str, Any] | None = None, *, framed: bool = True
    ) -> Attachment:
        try:
            async with self._turn():
                with trio.move_on_after(CALL_SECONDS), timed("engine", "attach"):
                    stream = await self._connect()
                    try:
                        return Attachment(stream, await self._upgrade(stream, path, body), framed)
                    except BaseException:
                        await trio.aclose_forcefully(stream)
                        raise
        except (OSError, trio.BrokenResourceError) as error:
            raise self._failed(error) from error
        raise self._unreachable(f"no answer within {CALL_SECONDS:g} s")

    def _turn(self) -> AbstractAsyncContextManager[object]:
        return self._logging_in if self.endpoint.relay else nullcontext()

    async def _connect(self) -> trio.abc.Stream:
        url, tls = self.endpoint.address, self.endpoint.tls
        if url.startswith("unix://"):
            return await trio.open_unix_socket(url.removeprefix("unix://"))
        address = urlsplit(self.client.base_url)
        assert address.hostname and address.port
        context = tls.context() if tls else None
        stream = await trio.open_tcp_stream(address.hostname, address.port)
        _keep_alive(stream)
        if context is None:
            return stream
        name = address.hostname
        return trio.SSLStream(stream, context, server_hostname=name, https_compatible=True)

    async def _upgrade(
        self, stream: trio.abc.Stream, path: str, body: Mapping[str, Any] | None
    ) -> bytes:
        """Returns the output that came with the response."""
        from sandreel.actors.http_client import BROKEN, Exchange  # h11 is slow to import.

        exchange, target = Exchange(stream), f"/v{self.client.api_version}{path}"
        headers = {"Host": "engine", "Connection": "Upgrade", "Upgrade": "tcp"}
        headers["Content-Type"] = "application/json"
        content = json.dumps(body).encode() if body else b""
        try:
            if await exchange.ask("POST", target, headers, content) in (101, 200):
                return exchange.early
            reason = (await exchange.read_error()).decode(errors="replace").strip()
        except BROKEN as error:
            if error.__cause__:
                raise self._failed(error) from error
            raise self._unreachable("the connection broke") from error
        with suppress(ValueError, KeyError, TypeError):
            reason = json.loads(reason)["message"]
        raise Refused(f"{self.title} could not attach to the sandbox: {reason}.")

    def _failed(self, error: BaseException) -> SandboxError:
        cause = _root(error)
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            return SandboxError(
                f"TLS with {self.title} at {self.endpoint.url} failed ({root_cause(error)}): "
                "check its certificate, and yours in DOCKER_CERT_PATH or the Docker context."
            )
        return self._unreachable(root_cause(error))

    def _unreachable(self, reason: str) -> SandboxError:
        if self.endpoint.relay:
            reason = self.endpoint.relay.complaint or reason
        return SandboxError(
            f"{self.title} does not answer at {self.endpoint.url} ({reason}): "
            "start it, and check that you may use it."
        )


def _keep_alive(stream: trio.SocketStream) -> None:
    """An agent may be silent for longer than a router remembers its connection."""
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    idle = getattr(socket, "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE")
    for option in (idle, socket.TCP_KEEPINTVL):
        stream.setsockopt(socket.IPPROTO_TCP, option, 15)


def _root(error: BaseException) -> BaseException:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error


def root_cause(error: BaseException) -> str:
    error = _root(error)
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _client(endpoint: Endpoint, version: str, seconds: float) -> "APIClient":
    import docker

    try:
        client = docker.APIClient(endpoint.address, version, int(seconds) + 1, bool(endpoint.tls))
    except (docker.errors.DockerException, ValueError) as error:
        raise SandboxError(f"The engine's address cannot be used: {error}.") from error
    client.trust_env = False  # Streams do not go through a proxy, so calls must not either.
    if endpoint.tls:
        _secure_connections(client, endpoint.tls)
    if endpoint.relay:
        _share_connections(client, endpoint.address)
    return client


def _secure_connections(client: "APIClient", tls: Tls) -> None:
    """As those of streams are. Each reads the keys anew, so renewed ones take effect."""
    from requests.adapters import HTTPAdapter
    from urllib3.connection import HTTPSConnection

    class Connection(HTTPSConnection):
        def connect(self) -> None:
            self.ssl_context = tls.context()
            self.cert_reqs = self.ssl_context.verify_mode  # urllib3 writes this to the context.
            super().connect()

    class Adapter(HTTPAdapter):
        def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
            conn.ConnectionCls = Connection  # The inherited method would add public authorities.

    client.mount("https://", Adapter())


def _share_connections(client: "APIClient", address: str) -> None:
    """The SDK keeps connections for each URL apart, and each of ours is a log-in that stays."""
    from docker.transport import UnixHTTPAdapter

    class OnePool(UnixHTTPAdapter):
        def get_connection(self, url: Any, proxies: Any = None) -> Any:
            return super().get_connection(client.base_url)

    client.mount(client.base_url, OnePool(f"http+{address}", client.timeout))


def _api_version(client: "APIClient") -> str:
    """By a ping. To tell its version Podman surveys the machine, which on a busy one takes long."""
    answer = client.get(f"{client.base_url}/_ping", timeout=client.timeout)
    answer.raise_for_status()
    return answer.headers.get("Api-Version", client.api_version)


async def connect(name: str, host: str | None) -> Engine:
    """The engine, once it has answered. All of a process's sandboxes share the introduction."""
    find = docker_endpoint if name == "docker" else podman_endpoint
    endpoint = await in_thread(find, host, abandon=True)

    async def introduce() -> Engine:
        client = await in_thread(_client, endpoint, "1.41", HELLO_SECONDS)
        engine = Engine(name.title(), endpoint, client)
        with client:
            version = await engine.call("answer", lambda: _api_version(client), HELLO_SECONDS)
        ready = await in_thread(_client, endpoint, version, CALL_SECONDS)
        info = await engine.call("describe itself", ready.info)
        features = {
            each.partition(",")[0].removeprefix("name=")
            for each in info.get("SecurityOptions") or ()
        }
        if info.get("Rootless"):  # Podman's way to say it.
            features.add("rootless")
        return Engine(engine.title, endpoint, ready, frozenset(features))

    return await once((name, endpoint), introduce)
