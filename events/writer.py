"""Writing a log.

- A log is created with its first line already in it, and is never opened for writing again.
- The writer holds a lock on the file for as long as it lives, so the lock tells a running log
  from a crashed one, whatever happened to the process.
- Each line's `prev` is the SHA-256 of the exact bytes of the line before, its LF included.
- The seal is inside the last line, so that the end and its seal are one write.
"""

import fcntl
import os
import tempfile
from hashlib import sha256
from pathlib import Path

import msgspec

from sandreel.events.base import Event, Record
from sandreel.events.keys import SigningKey
from sandreel.events.seal import sealed

GENESIS = "0" * 64
_encode = msgspec.json.Encoder().encode


def encode_line(record: Record[Event], prev: str) -> bytearray:
    line = bytearray(_encode(record.envelope()))
    line[-1:] = b","
    line += memoryview(_encode(record.event))[1:-1]
    line += b',"prev":"%b"}\n' % prev.encode()
    return line


class LogWriter:
    def __init__(self, path: Path, first: Record[Event]) -> None:
        """Raises `FileExistsError` if there is such a log already."""
        self.path = path
        self.hash = GENESIS
        self._fd, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            self.append(first)
            self.sync()
            # Unlike a rename, a link fails where the name is taken.
            os.link(draft, path)
            for folder in (path.parent, path.parent.parent):
                sync_folder(folder)
        except BaseException:
            self.close()
            raise
        finally:
            os.unlink(draft)

    def append(self, record: Record[Event], seal_with: SigningKey | None = None) -> None:
        line = encode_line(record, self.hash)
        if seal_with:
            line[:] = sealed(bytes(line), seal_with)
        rest = memoryview(line)
        while rest:
            rest = rest[os.write(self._fd, rest) :]
        self.hash = sha256(line).hexdigest()

    def sync(self) -> None:
        os.fsync(self._fd)

    def close(self) -> None:
        # A child between fork and exec shares the lock, so closing alone may not free it at once.
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        os.close(self._fd)


def sync_folder(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def has_writer(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
