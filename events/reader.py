"""Reading a log, and checking its chain on the way."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache, reduce
from hashlib import sha256
from operator import or_
from pathlib import Path
from typing import Any

import msgspec

from sandreel.events.agent import ToolCalled, ToolFinished, UsageReported
from sandreel.events.base import FORMAT, Event, Record, UnknownEvent
from sandreel.events.catalog import EVENT_TYPES
from sandreel.events.commands import CommandOutput
from sandreel.events.upgrade import upgraded
from sandreel.events.writer import GENESIS

LONGEST_LINE = 256 << 20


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
    reply_to: int | None = None
    format: int | None = None
    revision: Any = 1


_envelope = msgspec.json.Decoder(_Envelope)
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def _decode_twice(line: bytes) -> tuple[Record[Event], _Envelope]:
    head = _envelope.decode(line)
    kind = EVENT_TYPES.get(head.type)
    event = msgspec.json.decode(line, type=kind) if kind else UnknownEvent(head.type)
    record = Record(head.seq, head.time, head.clock, head.actor, event, head.cause, head.reply_to)
    return record, head


@cache
def _one_pass() -> Callable[[bytes], tuple[Record[Event], Any]]:
    """Decodes envelope and event together, for the types that a long log is made of."""
    head = [(f.name, f.type) for f in msgspec.structs.fields(_Envelope) if f.required]
    head.remove(("type", str))
    kinds: dict[Any, tuple[type[Event], int]] = {}
    for kind in (CommandOutput, ToolCalled, ToolFinished, UsageReported):
        own = [
            (f.name, f.type) if f.required else (f.name, f.type, f.default)
            for f in msgspec.structs.fields(kind)
        ]
        fields: list[Any] = [*own, *head, ("cause", int | None, None)]
        whole = msgspec.defstruct(kind.__name__, fields, kw_only=True, tag=True, gc=False)
        kinds[whole] = kind, len(own)
    decode_whole, astuple = msgspec.json.Decoder(reduce(or_, kinds)).decode, msgspec.structs.astuple

    def decode(line: bytes) -> tuple[Record[Event], Any]:
        try:
            whole = decode_whole(line)
        except msgspec.ValidationError:  # Another type, which is known from the line's start.
            return _decode_twice(line)
        kind, size = kinds[type(whole)]
        event = kind(*astuple(whole)[:size])
        return Record(whole.seq, whole.time, whole.clock, whole.actor, event, whole.cause), whole

    return decode


def _upgraded(record: Record[Event]) -> Record[Event]:
    event = upgraded(record.event)
    return record if event is record.event else msgspec.structs.replace(record, event=event)


class LogReader:
    """Iterating gives the records not yet read, so a growing log can be iterated again.

    `line` and `hash` are of the last record given, and `offset` is where that line ends. `torn` is
    true if the file ends inside a line, as after a crash.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        self.hash = GENESIS
        self.line = b""
        self.torn = False
        self.offset = 0
        self._of_first_release: bool | None = None

    def __iter__(self) -> Iterator[Record[Event]]:
        decode = _one_pass()
        with self.path.open("rb", buffering=1 << 18) as file:
            file.seek(self.offset)
            while line := file.readline(LONGEST_LINE):
                self.torn = line[-1] != 10
                if self.torn:
                    if len(line) == LONGEST_LINE:
                        raise self._error(f"this line is over {len(line) >> 20} MiB, so no event")
                    break
                try:
                    record, head = decode(line) if self.count else self._open(line)
                except _UNREADABLE as error:
                    raise self._error(f"this is not an event ({error})") from None
                if head.seq != self.count + 1:
                    raise self._error(f"seq is {head.seq}, so lines were removed, added or moved")
                if head.prev != self.hash:
                    problem = f"the chain is broken, so this line or line {self.count} was changed"
                    raise self._error(problem)
                self.count += 1
                self.line, self.hash = line, sha256(line).hexdigest()
                self.offset += len(line)
                yield _upgraded(record) if self._of_first_release else record
        if not self.count:
            raise self._error("this is not a Sandreel log, as it has no whole line")

    def record_at(self, offset: int) -> Record[Event]:
        """Read again the line that starts there."""
        with self.path.open("rb") as file:
            if self._of_first_release is None:
                self._open(file.readline())
            file.seek(offset)
            record = _decode_twice(file.readline())[0]
        return _upgraded(record) if self._of_first_release else record

    def _open(self, line: bytes) -> tuple[Record[Event], _Envelope]:
        head = _envelope.decode(line)
        if head.format is None or head.type not in ("RunStarted", "FleetStarted"):
            raise self._error("a log opens with RunStarted or FleetStarted")
        if head.format > FORMAT:
            raise self._error(f"format {head.format} needs a newer Sandreel; upgrade it")
        self._of_first_release = head.revision == 1
        return _decode_twice(line)

    def _error(self, problem: str) -> LogError:
        return LogError(self.path, self.count + 1, problem)
