"""Masks a secret that a JSON Lines stream sends in pieces, one piece a line.

Lines leave in the order in which they came. Only a line that holds a part of such a secret is
rewritten: the first gets the mask, and the others lose their part. A secret that lies within one
piece is left to the masking of bytes, which follows.
"""

import json
from collections import deque
from collections.abc import Iterable
from typing import Any

import msgspec

from sandreel.events.matching import Matcher, splice

KeyPath = tuple[str, ...]

HOLD_LIMIT = 4 << 20
"""The most bytes that wait for the rest of a secret, and the longest line that can be a piece."""
SUBSTANTIAL = 8
"""So many characters of a secret are no accident, and wait even while other lines come."""


class _Line(msgspec.Struct):
    data: bytes
    pieces: list["_Piece"]

    @property
    def weight(self) -> int:
        """About what it takes in memory, so that many empty lines count too."""
        return len(self.data) + 128


class _Piece(msgspec.Struct):
    """A line's share of a joined text, in which it begins at `start`."""

    path: KeyPath
    text: str
    start: int
    waiting: bool = True
    edits: list[tuple[int, int, str]] = msgspec.field(default_factory=list)

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class _Joined:
    """The text under one path. Of it, only the tail that could begin a secret is kept."""

    def __init__(self, path: KeyPath, matcher: Matcher[str]) -> None:
        self.path = path
        self._keys = [json.dumps(key).encode() for key in path]
        self.tail = ""
        self._start = 0
        self._matcher = matcher
        self._waiting: deque[_Piece] = deque()

    def may_be_in(self, data: bytes) -> bool:
        return all(key in data for key in self._keys)

    def add(self, text: str) -> _Piece:
        piece = _Piece(self.path, text, self._start + len(self.tail), waiting=bool(text))
        if not text:
            return piece
        self._waiting.append(piece)
        joined = self.tail + text
        found, undecided = self._matcher.find_so_far(joined)
        self._edit(found)
        self.tail = joined[undecided:]
        self._start += undecided
        while self._waiting and self._waiting[0].end <= self._start:
            self._waiting.popleft().waiting = False
        return piece

    def stop_waiting(self) -> None:
        """Let the pieces go. The tail is remembered, so a rest that does come is still masked."""
        if self._waiting:
            self._edit(self._matcher.find(self.tail))
        while self._waiting:
            self._waiting.popleft().waiting = False

    def _edit(self, found: Iterable[tuple[int, int, str]]) -> None:
        for start, end, mask in found:
            start, end = start + self._start, end + self._start
            for piece in self._waiting:
                if piece.start >= end or (piece.start <= start and end <= piece.end):
                    break
                if piece.end > start:
                    piece.edits.append((max(start - piece.start, 0), end - piece.start, mask))
                    mask = ""


class DeltaMasker:
    """Takes a stream in any chunks, and gives back whole lines."""

    def __init__(self, matcher: Matcher[str], paths: Iterable[KeyPath]) -> None:
        self._texts = [_Joined(path, matcher) for path in dict.fromkeys(paths)]
        # Paths mostly begin alike, so one search rules most blocks out.
        self._first_keys = {json.dumps(text.path[0]).encode() for text in self._texts}
        self._substantial = min(SUBSTANTIAL, matcher.shortest // 2)
        self._partial = bytearray()
        self._overlong = False
        self._held: deque[_Line] = deque()
        self._held_bytes = 0

    def feed(self, chunk: bytes) -> bytes:
        out: list[bytes] = []
        if self._overlong:
            rest, newline, chunk = chunk.partition(b"\n")
            out += rest, newline
            self._overlong = not newline
        cut = chunk.rfind(b"\n") + 1
        if cut:
            block = bytes(self._partial) + chunk[:cut]
            self._partial.clear()
            if self._held or (
                any(key in block for key in self._first_keys)
                and any(text.may_be_in(block) for text in self._texts)
            ):
                for line in block[:-1].split(b"\n"):
                    self._take(line + b"\n", out)
            else:
                out.append(block)
        self._partial += chunk[cut:]
        if len(self._partial) > HOLD_LIMIT:
            self._release_all(out)
            out.append(bytes(self._partial))
            self._partial.clear()
            self._overlong = True
        return b"".join(out)

    def flush(self) -> bytes:
        out: list[bytes] = []
        self._take(bytes(self._partial), out)
        self._partial.clear()
        self._release_all(out)
        return b"".join(out)

    def _take(self, data: bytes, out: list[bytes]) -> None:
        document = _decode(data) if any(text.may_be_in(data) for text in self._texts) else None
        pieces = []
        for text in self._texts:
            if isinstance(piece := _at(document, text.path), str):
                pieces.append(text.add(piece))
            elif len(text.tail) < self._substantial:
                text.stop_waiting()
        self._held.append(_Line(data, pieces))
        self._held_bytes += self._held[-1].weight
        self._release(out)
        if self._held_bytes > HOLD_LIMIT:
            self._release_all(out)

    def _release_all(self, out: list[bytes]) -> None:
        for text in self._texts:
            text.stop_waiting()
        self._release(out)

    def _release(self, out: list[bytes]) -> None:
        while self._held and not any(piece.waiting for piece in self._held[0].pieces):
            line = self._held.popleft()
            self._held_bytes -= line.weight
            out.append(_rewrite(line) if any(p.edits for p in line.pieces) else line.data)


def _decode(data: bytes) -> Any:
    # Not msgspec: a JavaScript CLI may cut a piece inside a surrogate pair, which it rejects.
    try:
        return json.loads(data.decode())
    except (ValueError, RecursionError):
        return None


def _at(document: Any, path: KeyPath) -> Any:
    for key in path:
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def _rewrite(line: _Line) -> bytes:
    document = _decode(line.data)
    for piece in line.pieces:
        _at(document, piece.path[:-1])[piece.path[-1]] = splice(piece.text, piece.edits)
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace") + line.data[len(line.data.rstrip()) :]
