"""The record of a run's model exchanges: `exchanges.gz`, beside its log.

It is one gzip stream of JSON lines, flushed after each exchange. A line is known by the SHA-256 of
its bytes, and is written once however many requests repeat it. The log holds the hashes of each
request and answer, which hold those of their parts, so the log's seal covers it all.

    {"value": V}                    a message, a tool, a long field, or an answer's events
    {"last": H, "rest": H | null}   a list: its last item, and the list before that
    {"fields": {...}, "parts": {}}  a request: its short fields, and the hashes of the others
"""

import json
import os
import zlib
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from sandreel.events.secrets import Secrets

RECORDING = "exchanges.gz"
MOST_BYTES = 1 << 30
"""Of its lines. Later exchanges are metered, but not recorded."""
_GZIP = 16 + zlib.MAX_WBITS
_SHORT = 100


class _Line(msgspec.Struct, omit_defaults=True):
    value: msgspec.Raw = msgspec.Raw()
    last: str | None = None
    rest: str | None = None
    fields: dict[str, Any] | None = None
    parts: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        return [*filter(None, (self.last, self.rest)), *self.parts.values()]


def _without_cache_marks(message: Any) -> Any:
    """They move with each request, so that no message would ever be the same twice."""
    if not isinstance(message, dict):
        return message
    plain = {key: value for key, value in message.items() if key != "cache_control"}
    if isinstance(blocks := plain.get("content"), list):
        plain["content"] = list(map(_without_cache_marks, blocks))
    return plain


def _encodable(value: Any) -> Any:
    """JSON can spell half a character, as when a CLI cuts a long text, but UTF-8 cannot."""
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


class Recorder:
    def __init__(self, log: Path, secrets: "Secrets") -> None:
        self._path, self._secrets = log.with_name(RECORDING), secrets
        self._gzip: Any = None
        self._stored: dict[bytes, str] = {}
        """The hash of each line, by that of the same line before it was masked."""
        self._size = 0
        self._pending: list[bytes] = []

    def add(self, request: dict[str, Any], answer: Any) -> tuple[str, str]:
        """Their hashes, once they are on disk. It blocks. After an error, call it no more."""
        request, answer = _encodable(request), _encodable(answer)
        fields, parts = {}, {}
        for key, value in request.items():
            if isinstance(value, list) and value:
                parts[key] = self._list(map(_without_cache_marks, value))
            elif len(msgspec.json.encode(value)) > _SHORT:
                parts[key] = self._line({"value": value})
            else:
                fields[key] = value
        hashes = self._line({"fields": fields, "parts": parts}), self._line({"value": answer})
        lines, self._pending = b"".join(self._pending), []
        self._size += len(lines)
        if self._size > MOST_BYTES:
            raise OSError(f"it is over {MOST_BYTES >> 30} GiB")
        self._gzip = self._gzip or zlib.compressobj(wbits=_GZIP)
        self._write(self._gzip.compress(lines) + self._gzip.flush(zlib.Z_SYNC_FLUSH))
        return hashes

    def close(self) -> None:
        if self._gzip:
            self._write(self._gzip.flush())

    def _list(self, items: Iterable[Any]) -> str:
        rest = ""
        for item in items:
            rest = self._line({"last": self._line({"value": item}), "rest": rest or None})
        return rest

    def _line(self, line: dict[str, Any]) -> str:
        key = sha256(msgspec.json.encode(line)).digest()
        if key not in self._stored:
            # Not the hashes: a short secret could occur in one.
            content = {name: line[name] for name in ("value", "fields") if name in line}
            masked = msgspec.json.encode(line | self._secrets.mask_value(content)) + b"\n"
            self._stored[key] = sha256(masked).hexdigest()
            self._pending.append(masked)
        return self._stored[key]

    def _write(self, data: bytes) -> None:
        with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


class Recording:
    """The record beside a log, by hash. What was changed or cut off is not in it."""

    def __init__(self, log: Path) -> None:
        self._path = log.with_name(RECORDING)
        self._lines: dict[str, _Line] = {}
        for data in self._read():
            try:
                line = msgspec.json.decode(data, type=_Line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                continue
            # A line follows its parts, so one that is kept here is whole.
            if all(name in self._lines for name in line.names):
                self._lines[sha256(data + b"\n").hexdigest()] = line

    def __contains__(self, name: str) -> bool:
        return name in self._lines

    def __getitem__(self, name: str) -> Any:
        """A request's body, or the list of an answer's events."""
        line = self._lines[name]
        if line.fields is not None:
            return line.fields | {key: self[part] for key, part in line.parts.items()}
        if line.last is None:
            return msgspec.json.decode(line.value)
        return list(self.backwards(name))[::-1]

    def parts_of(self, request: str) -> dict[str, str]:
        """The hashes of a request's long fields, for a reader that does not want them all."""
        return self._lines[request].parts

    def backwards(self, name: str) -> Iterator[Any]:
        """A list's items from the last, each read only when it is asked for."""
        return (self[item] for item in self._items(name))

    def length_of(self, name: str) -> int:
        """Of a list. Anything else has none."""
        return sum(1 for _ in self._items(name))

    def _items(self, name: str | None) -> Iterator[str]:
        while name and (line := self._lines[name]).last:
            yield line.last
            name = line.rest

    def _read(self) -> Iterator[bytes]:
        """As far as it can be read: after a crash the stream has no end."""
        gzip, size, unfinished = zlib.decompressobj(wbits=_GZIP), 0, bytearray()
        with self._path.open("rb") as file:
            # Small reads, so that a torn end or a bomb spoils little.
            while size <= MOST_BYTES and not gzip.eof and (chunk := file.read(4096)):
                try:
                    data = gzip.decompress(chunk)
                except zlib.error:
                    return
                size += len(data)
                *lines, rest = data.split(b"\n")
                if lines:
                    yield bytes(unfinished) + lines[0]
                    yield from lines[1:]
                    unfinished.clear()
                unfinished += rest
