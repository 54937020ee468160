"""Reading a log, and checking its chain on the way."""

from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import msgspec

from sandreel.events.base import FORMAT, Event, Record, UnknownEvent
from sandreel.events.catalog import EVENT_TYPES
from sandreel.events.writer import GENESIS


class LogError(Exception):
    """A log is damaged, or is not one that this version can read."""

    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(f"{path}, line {line}: {problem}.")
        self.line = line


class _Envelope(msgspec.Struct):
    seq: int
    time: datetime
    clock: float
    actor: str
    type: str
    prev: str
    cause: int | None = None
    format: int | None = None


_envelope = msgspec.json.Decoder(_Envelope)


class LogReader:
    """Iterating gives the records not yet read, so a growing log can be iterated again.

    `line` and `hash` are of the last record given. `torn` is true if the file ends inside a line,
    as after a crash.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        self.hash = GENESIS
        self.line = b""
        self.torn = False
        self._offset = 0

    def __iter__(self) -> Iterator[Record[Event]]:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                self.torn = not line.endswith(b"\n")
                if self.torn:
                    break
                record = self._decode(line)
                self.count += 1
                self.line, self.hash = line, sha256(line).hexdigest()
                self._offset += len(line)
                yield record
        if not self.count:
            raise self._error("this is not a Sandreel log, as it has no whole line")

    def _decode(self, line: bytes) -> Record[Event]:
        try:
            head = _envelope.decode(line)
            self._check(head)
            kind = EVENT_TYPES.get(head.type)
            event = msgspec.json.decode(line, type=kind) if kind else UnknownEvent(head.type)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self._error(f"this is not an event ({error})") from None
        return Record(head.seq, head.time, head.clock, head.actor, event, head.cause)

    def _check(self, head: _Envelope) -> None:
        if not self.count:
            if head.format is None or head.type not in ("RunStarted", "FleetStarted"):
                raise self._error("a log opens with RunStarted or FleetStarted")
            if head.format > FORMAT:
                raise self._error(f"format {head.format} needs a newer Sandreel; upgrade it")
        if head.seq != self.count + 1:
            raise self._error(f"seq is {head.seq}, so lines were removed, added or moved")
        if head.prev != self.hash:
            raise self._error(f"the chain is broken, so this line or line {self.count} was changed")

    def _error(self, problem: str) -> LogError:
        return LogError(self.path, self.count + 1, problem)
