"""Move through a log in either direction.

A machine cannot be copied or run backwards, so the states are kept as they go by: packed and
compressed in blocks, which takes a few dozen bytes an event. Records are read again from the file.
"""

import zlib
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.inputs import known_names
from sandreel.events.agent import AgentSpoke
from sandreel.events.base import Decision, Event, Record
from sandreel.events.catalog import EVENT_TYPES
from sandreel.events.reader import LogError, LogReader
from sandreel.replay.debugging.recompute import Divergence
from sandreel.replay.debugging.states import Inspector, States, no_such_event

BLOCK = 256
MOST_WORDS = 4096
_CODES = {name: code for code, name in enumerate(EVENT_TYPES, 1)}


class Frame(msgspec.Struct, frozen=True):
    """One position: its event, the actors' states after it, and the agent's words in it."""

    record: Record[Event]
    states: States
    words: str


class Debugger:
    """A position in a log, at first its first event. Only as much is read as is asked for."""

    def __init__(self, log: Path | str, adapters: Sequence[Agent] = ()) -> None:
        self._reader = LogReader(Path(log))
        self._adapters = adapters
        self.damage: LogError | None = None
        """Set once a damaged line is reached. The log then ends before it."""
        self._inspector: Inspector | None = None
        self._offsets, self._types = array("q", [0]), bytearray()
        self._blocks: list[bytes] = []
        self._open: list[tuple[States, str]] = []
        self.frame = self.seek(1)

    @property
    def divergence(self) -> Divergence | None:
        """The first in what has been read. States after it are those of today's machines."""
        return self._inspector.replayer.report.divergence if self._inspector else None

    def seek(self, seq: int) -> Frame:
        if seq < 1 or not self._read_to(seq):
            self._read_to(None)
            if self.damage and seq >= 1:
                raise self.damage
            raise no_such_event(seq, len(self._types))
        block, place = divmod(seq - 1, BLOCK)
        if block < len(self._blocks):
            states, words = msgspec.json.decode(zlib.decompress(self._blocks[block]))[place]
        else:
            states, words = self._open[place]
        self.frame = Frame(self._reader.record_at(self._offsets[seq - 1]), states, words)
        return self.frame

    def step(self, events: int = 1) -> Frame:
        """Forward, or back if `events` is negative. It stops at either end."""
        wanted = max(1, self.frame.record.seq + events)
        self._read_to(wanted)
        return self.seek(min(wanted, len(self._types)))

    def end(self) -> Frame:
        self._read_to(None)
        return self.seek(len(self._types))

    def run_to(self, kind: str, *, back: bool = False) -> Frame | None:
        """Go to the nearest event of this type. If there is none, stay and return None."""
        known_names([kind], _CODES, "event type")
        code, here = _CODES[kind], self.frame.record.seq
        found = self._types.rfind(code, 0, here - 1) if back else self._types.find(code, here)
        if found < 0 and not back:
            found = next((seq - 1 for seq in self._read() if self._types[-1] == code), -1)
        return self.seek(found + 1) if found >= 0 else None

    def _read_to(self, seq: int | None) -> bool:
        known = seq is not None and seq <= len(self._types)
        return known or any(read == seq for read in self._read())

    def _records(self) -> Iterator[Record[Event]]:
        try:
            yield from self._reader
        except LogError as error:
            self.damage = error

    def _read(self) -> Iterator[int]:
        for record in self._records():
            if self._inspector is None:
                self._inspector = Inspector(self._reader.path, record.event, self._adapters)
            made = self._inspector.see(record)
            words = "".join(event.text for _, event in made if isinstance(event, AgentSpoke))
            self._open.append((self._inspector.states, words[-MOST_WORDS:]))
            self._offsets.append(self._reader.offset)
            self._types.append(_CODES.get(type(record.event).__name__, 0))
            if len(self._open) == BLOCK:
                self._blocks.append(zlib.compress(msgspec.json.encode(self._open), 1))
                self._open = []
            yield record.seq


def decisions_of(log: Path | str, adapters: Sequence[Agent] = ()) -> Iterator[Decision]:
    """What today's machines and these adapters decide on the log's events, agreeing or not."""
    inspector = None
    for record in LogReader(Path(log)):
        inspector = inspector or Inspector(Path(log), record.event, adapters)
        yield from (event for _, event in inspector.see(record) if isinstance(event, Decision))
