"""An exec's streams, over a WebSocket. A message's first byte is its channel.

Input is counted and never closed, so both versions of the protocol will do.
"""

import base64
import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlencode

import trio
from wsproto.connection import Connection, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Ping, Pong

from sandreel.actors.http_client import Exchange
from sandreel.actors.sandbox.backends.docker.engine import CHUNK, STDERR, STDOUT
from sandreel.actors.sandbox.backends.kubernetes.cluster import Cluster, Passing
from sandreel.actors.sandbox.backends.kubernetes.manifest import CONTAINER

STDIN, STATUS, SIZE = 0, 3, 4
PING_SECONDS = 15.0
"""Load balancers drop a connection that is silent for a minute, some for half of one."""
SILENT_SECONDS = 60.0
PIPE = 1 << 16
_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


class Streams:
    def __init__(self, exchange: Exchange, pod: str) -> None:
        self._stream, self._early, self._pod = exchange.stream, exchange.early, pod
        self._socket = Connection(ConnectionType.CLIENT)
        self._sending = trio.StrictFIFOLock()
        self._channel: int | None = None
        self._status = b""
        self._open = True
        self._sent = self._taken = 0
        """Bytes of input, and how many of them came before the last ping that was answered."""
        self._pongs, self._pongs_due = trio.open_memory_channel[Event](8)

    @classmethod
    async def open(cls, cluster: Cluster, pod: str, argv: Sequence[str], tty: bool) -> "Streams":
        """`argv` goes in the URL, and so into the cluster's audit log."""
        wanted = dict.fromkeys(("stdin", "stdout", "tty" if tty else "stderr"), "true")
        query = urlencode({"container": CONTAINER, "command": argv, **wanted}, doseq=True)
        headers = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(secrets.token_bytes(16)).decode(),
            "Sec-WebSocket-Protocol": "v5.channel.k8s.io, v4.channel.k8s.io",
        }
        path = f"{cluster.pods}/{pod}/exec?{query}"
        return cls(await cluster.open(f"run a command in the pod {pod}", path, headers), pod)

    async def send(self, data: bytes) -> None:
        self._sent += len(data)
        await self._emit(BytesMessage(bytes([STDIN]) + data))

    async def resize(self, columns: int, rows: int) -> None:
        size = json.dumps({"Width": columns, "Height": rows})
        await self._emit(BytesMessage(bytes([SIZE]) + size.encode()))

    async def keep_alive(self) -> None:
        """Until it is closed."""
        with suppress(trio.EndOfChannel):
            while True:
                pong = None
                with trio.move_on_after(PING_SECONDS):
                    pong = await self._pongs_due.receive()
                await self._emit(pong or Ping(self._sent.to_bytes(8)))

    async def receive(self) -> list[tuple[int, bytes]]:
        """Some output, by channel. It is empty once the process has ended."""
        while self._open:
            data, self._early = self._early, b""
            with trio.move_on_after(SILENT_SECONDS) as silence, suppress(*_GONE):
                data = data or bytes(await self._stream.receive_some(CHUNK))
            if silence.cancelled_caught and self._sent - self._taken > PIPE:
                continue  # Our pings may be waiting behind input that nobody reads.
            self._socket.receive_data(data or None)
            if output := self._sort():
                return output
        status = {}
        with suppress(ValueError):
            status = json.loads(self._status)
        if status.get("status") == "Success" or status.get("reason") == "NonZeroExitCode":
            return []
        reason = f" ({status['message']})" if "message" in status else ""
        raise Passing(f"The stream of a command in the pod {self._pod} was dropped{reason}.")

    def _sort(self) -> list[tuple[int, bytes]]:
        runs: list[tuple[int, bytearray]] = []
        for event in self._socket.events():
            if isinstance(event, Ping):
                with suppress(trio.WouldBlock, *_GONE):
                    self._pongs.send_nowait(event.response())
            elif isinstance(event, Pong):
                self._taken = max(self._taken, int.from_bytes(event.payload))
            elif isinstance(event, CloseConnection):
                self._open = False
            elif isinstance(event, BytesMessage):
                data = event.data
                if self._channel is None and data:
                    self._channel, data = data[0], data[1:]
                if self._channel == STATUS:
                    self._status += data
                elif self._channel in (STDOUT, STDERR) and data:
                    if not runs or runs[-1][0] != self._channel:
                        runs.append((self._channel, bytearray()))
                    runs[-1][1].extend(data)
                if event.message_finished:
                    self._channel = None
        return [(channel, bytes(data)) for channel, data in runs]

    async def _emit(self, event: Event) -> None:
        async with self._sending:
            if self._open:
                with suppress(*_GONE):  # The reader is the one who notices.
                    await self._stream.send_all(self._socket.send(event))

    async def aclose(self) -> None:
        self._pongs.close()
        with trio.CancelScope(shield=True):
            await trio.aclose_forcefully(self._stream)
