"""Keep what was worked out from each log, for as long as that log is unchanged.

- A file is unchanged while its device, inode, size and both times are. Its change time moves with
  a write, and no call sets it back. A file that has only just changed is not kept, since a
  second write within the same tick of the file system's clock would not show.
- The cache is in the user's own folder, so none comes with a repository or an archive.
- It is replaced whole. Of two commands that write at once, one's work is lost and done again.
- A cache that is damaged, someone else's, or made by other code is an empty one. One that cannot
  be written costs only time.
"""

import os
import tempfile
import time
import zlib
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

import msgspec

from sandreel.events.keys import user_folder

T = TypeVar("T")
Stamp: TypeAlias = tuple[int, int, int, int, int]

NO_STAMP: Stamp = (0, 0, 0, 0, 0)
SETTLED = 2.0
"""Seconds. The coarsest file systems keep times to this."""
UNUSED = 30 * 86400


def stamp_of(path: str | Path) -> Stamp:
    stat = os.stat(path)
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def settled(stamp: Stamp) -> bool:
    """To be asked before the file is read."""
    return stamp != NO_STAMP and time.time() - stamp[-1] / 1e9 >= SETTLED


class Cache(Generic[T]):
    """Values by the name of a log's folder. They hold only for this `salt`."""

    def __init__(
        self, runs: Path, kind: type[T], salt: bytes = b"", *, fresh: bool = False
    ) -> None:
        place = sha256(os.fsencode(runs.resolve())).hexdigest()[:32]
        self.path = user_folder("cache") / "index" / f"{place}-{kind.__name__}"
        self._salt = sha256(_code() + salt).digest()
        self._changed = fresh
        self._entries: dict[str, tuple[Stamp, T]] = {}
        if fresh:
            return
        with suppress(OSError, msgspec.DecodeError), self.path.open("rb") as file:
            check, body = file.readline(), file.read()
            if os.fstat(file.fileno()).st_uid == os.geteuid() and check == self._checksum(body):
                shape = dict[str, tuple[Stamp, kind]]  # type: ignore[valid-type]
                self._entries = msgspec.json.decode(body, type=shape)

    def get(self, name: str, stamp: Stamp) -> T | None:
        entry = self._entries.get(name)
        return entry[1] if entry and entry[0] == stamp else None

    def put(self, name: str, stamp: Stamp, value: T) -> None:
        self._entries[name], self._changed = (stamp, value), True

    def keep_only(self, names: set[str]) -> None:
        for name in self._entries.keys() - names:
            del self._entries[name]
            self._changed = True

    def save(self) -> None:
        if not self._changed:
            return
        self._changed, folder = False, self.path.parent
        with suppress(OSError, UnicodeEncodeError):
            body = msgspec.json.encode(self._entries)
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            fd, draft = tempfile.mkstemp(dir=folder)
            try:
                with open(fd, "wb") as file:
                    file.writelines((self._checksum(body), body))
                os.replace(draft, self.path)
            except BaseException:
                os.unlink(draft)
                raise
            # Nothing else removes the cache of a repository that has gone.
            for other in folder.iterdir():
                if other.stat().st_mtime < time.time() - UNUSED:
                    other.unlink()

    def _checksum(self, body: bytes) -> bytes:
        return b"%b %x\n" % (self._salt.hex().encode(), zlib.crc32(body))


@cache
def _code() -> bytes:
    """Tells one installation from another, as the version does not for an install from git."""
    package = Path(__file__).parents[2]
    folders = (package / name for name in ("replay", "events", "actors/agent/adapters"))
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return repr([(file.name, stamp_of(file)[2:4]) for file in files]).encode()
