"""The connection between `sandreel shell` and the run whose sandbox it enters.

The command listens on a Unix socket beside the run's log, and the run, which looks there twice a
second, connects and removes it. No sandbox sees that folder, and no other account may open it.
"""

import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import trio

from sandreel.events.spec import Person

SUFFIX = ".shell"
_LENGTH = struct.Struct("!I")


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Enter(Message, frozen=True):
    """With a `size`, in columns and rows, the command gets a terminal."""

    argv: tuple[str, ...]
    by: Person
    env: dict[str, str] = {}
    size: tuple[int, int] | None = None


class Typed(Message, frozen=True):
    """Empty at the end of the input."""

    data: bytes


class Resized(Message, frozen=True):
    size: tuple[int, int]


class Waiting(Message, frozen=True):
    """The sandbox has yet to start."""


class Entered(Message, frozen=True):
    pass


class Printed(Message, frozen=True):
    data: bytes
    stderr: bool = False


class Left(Message, frozen=True):
    """`cut_short` says why, if the command did not end by itself."""

    exit_code: int | None
    cut_short: str | None = None


AnyMessage = Enter | Typed | Resized | Waiting | Entered | Printed | Left
_DECODER: msgspec.msgpack.Decoder[AnyMessage] = msgspec.msgpack.Decoder(AnyMessage)


class Link:
    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream, self._buffer = stream, bytearray()
        self._sending = trio.StrictFIFOLock()

    async def send(self, message: AnyMessage) -> bool:
        """Says whether the other end is still there."""
        body = msgspec.msgpack.encode(message)
        try:
            async with self._sending:
                await self._stream.send_all(_LENGTH.pack(len(body)) + body)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            return False
        return True

    async def receive(self) -> AnyMessage | None:
        """None once the other end has gone, or if it speaks another version of this."""
        try:
            (length,) = _LENGTH.unpack(await self._exactly(_LENGTH.size))
            return _DECODER.decode(await self._exactly(length))
        except (EOFError, trio.BrokenResourceError, trio.ClosedResourceError, msgspec.DecodeError):
            return None

    async def _exactly(self, size: int) -> bytes:
        while len(self._buffer) < size:
            if not (more := await self._stream.receive_some()):
                raise EOFError
            self._buffer += more
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken


@contextmanager
def short_path(socket: Path) -> Iterator[str]:
    """Another name for it: a socket's address holds about 100 bytes, and a log's path may not."""
    folder = os.open(socket.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if os.path.isdir(through_proc := f"/proc/self/fd/{folder}"):
            yield f"{through_proc}/{socket.name}"
            return
    finally:
        os.close(folder)
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        Path(temporary, "run").symlink_to(socket.parent.absolute())
        yield f"{temporary}/run/{socket.name}"
