"""Many connections over one pair of streams.

A frame is a letter, a connection's number, a length, and that many bytes:

    L  the relay listens; the number is its port, and the body the image's JAVA_TOOL_OPTIONS
    O  a new connection: odd if the relay accepted it, even if it is to dial "PROTOCOL ADDRESS PORT"
    D  data, at most `PIECE` bytes; a datagram is one frame
    C  credit: so many bytes have been passed on, and as many more may be sent
    E  no more data this way
    X  closed, once what was sent before has been passed on

Neither end sends data without credit, so each can always read on, and a reader that stalls holds
up its own connection only. The relay has the agent's uid, so nothing that it says is trusted.
"""

import itertools
import struct
from collections import deque
from collections.abc import Awaitable, Callable

import trio

from sandreel.actors.concurrency import helpers
from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.control_shell import Line
from sandreel.actors.sandbox.backends.docker.engine import STDOUT

Serve = Callable[[trio.abc.Stream], Awaitable[None]]

HEAD = struct.Struct("!cII")
PIECE = 1 << 16
WINDOW_IN, WINDOW_OUT = 1 << 20, 1 << 18
"""A connection's first credit, into the sandbox and out of it."""
MOST_CONNECTIONS = 500
"""Of each kind. Both together are within the usual limit of 1,024 descriptors."""


class Connection(trio.abc.HalfCloseableStream):
    def __init__(self, link: "Link", number: int) -> None:
        self._link, self._number = link, number
        self._pieces: deque[bytes] = deque()
        self._credit, self._their_credit, self._owed = WINDOW_IN, WINDOW_OUT, 0
        self._ended = self._closed = False
        self._changed = trio.lowlevel.ParkingLot()

    def hear(self, kind: bytes, body: bytes) -> None:
        if kind == b"D":
            self._their_credit -= len(body)
            if not body or self._their_credit < 0:
                raise SandboxError("it sent more than it may")
            self._pieces.append(body)
        elif kind == b"C":
            self._credit += int.from_bytes(body[:4])
        else:
            self._ended, self._closed = True, self._closed or kind == b"X"
        self._changed.unpark_all()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        while not self._pieces:
            if self._ended:
                return b""
            await self._changed.park()
        piece = self._pieces.popleft()
        if max_bytes and len(piece) > max_bytes:
            self._pieces.appendleft(piece[max_bytes:])
            piece = piece[:max_bytes]
        self._owed += len(piece)
        if self._owed >= PIECE:
            self._link.emit(b"C", self._number, self._owed.to_bytes(4))
            self._their_credit, self._owed = self._their_credit + self._owed, 0
        return piece

    async def wait_send_all_might_not_block(self) -> None:
        while self._credit < PIECE and not self._closed:
            await self._changed.park()
        await self._link.wait_for_room(WINDOW_IN)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await trio.lowlevel.checkpoint()
        whole = memoryview(data)
        for start in range(0, len(whole), PIECE):
            await self.wait_send_all_might_not_block()
            if self._closed:
                raise trio.BrokenResourceError("The sandbox has closed the connection.")
            self._credit -= len(piece := whole[start : start + PIECE])
            self._link.emit(b"D", self._number, piece)

    async def send_eof(self) -> None:
        await trio.lowlevel.checkpoint()
        self._link.emit(b"E", self._number)

    async def aclose(self) -> None:
        if self._link.connections.pop(self._number, None):
            self._link.emit(b"X", self._number)
        self.hear(b"X", b"")
        await trio.lowlevel.checkpoint()


class Link:
    """Our end of one relay process. Its errors complete "The relay failed: ..."."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self.connections: dict[int, Connection] = {}
        self._numbers = itertools.count(2, 2)
        self._input, self._output, self._complaint = bytearray(), bytearray(), b""
        self._output_changed = trio.lowlevel.ParkingLot()
        self._over = False

    def emit(self, kind: bytes, number: int, body: bytes | memoryview = b"") -> None:
        if not self._over:
            self._output += HEAD.pack(kind, number, len(body))
            self._output += body
            self._output_changed.unpark_all()

    async def wait_for_room(self, size: int) -> None:
        while len(self._output) > size:
            await self._output_changed.park()

    def dial(self, protocol: str, address: str, port: int) -> Connection:
        """From inside. If nothing answers there, the connection just ends."""
        number = next(self._numbers)
        connection = Connection(self, number)
        if self._over:
            connection.hear(b"X", b"")
        else:
            self.connections[number] = connection
            self.emit(b"O", number, f"{protocol} {address} {port}".encode())
        return connection

    async def greeting(self) -> tuple[int, str]:
        kind, port, body = await self._frame()
        if kind != b"L" or not 0 < port < 65536 or b"\0" in body:
            raise SandboxError("it did not say where it listens")
        return port, body.decode(errors="replace")

    async def carry(self, serve: Serve) -> None:
        """Until the relay is lost, which is a `SandboxError`."""

        async def attend(connection: Connection) -> None:
            async with connection:
                await serve(connection)

        try:
            async with helpers() as nursery:
                nursery.start_soon(self._write)
                while True:
                    await self.wait_for_room(8 * WINDOW_IN)  # Only if the relay has ceased to read.
                    kind, number, body = await self._frame()
                    if connection := self.connections.get(number):
                        connection.hear(kind, body)
                    elif kind == b"O" and number % 2:
                        connection = self.connections[number] = Connection(self, number)
                        nursery.start_soon(attend, connection)
        finally:
            self._over = True
            self._output.clear()
            self._output_changed.unpark_all()
            for connection in self.connections.values():
                connection.hear(b"X", b"")

    async def _write(self) -> None:
        while True:
            while not self._output:
                await self._output_changed.park()
            # A frame for no connection: Podman holds back a last byte that is a detach key.
            data = bytes(self._output + HEAD.pack(b"E", 0, 0))
            self._output.clear()
            self._output_changed.unpark_all()
            await self._line.send(data)

    async def _frame(self) -> tuple[bytes, int, bytes]:
        await self._fill(HEAD.size)
        kind, number, length = HEAD.unpack_from(self._input)
        if length > PIECE:
            raise SandboxError("what it printed is no frame")
        await self._fill(end := HEAD.size + length)
        body = bytes(self._input[HEAD.size : end])
        del self._input[:end]
        return kind, number, body

    async def _fill(self, size: int) -> None:
        while len(self._input) < size:
            if not (output := await self._line.receive()):
                said = self._complaint.decode(errors="replace").strip().rstrip(".")
                raise (Refusal(said) if said else SandboxError("it ended"))
            for channel, data in output:
                if channel == STDOUT:
                    self._input += data
                else:
                    self._complaint = (self._complaint + data)[-1000:]


class Refusal(SandboxError):
    """The relay ended, and said why."""
