"""Printing. Users' and agents' text passes through `inert`, so a terminal never obeys it."""

import json
import os
import re
import sys
from contextlib import suppress
from typing import Any

import msgspec

from sandreel.replay.logs.origins import with_lasting_paths

FAILED, USAGE, INTERRUPTED = 1, 2, 130

_CONTROLS = [*range(0x09), *range(0x0B, 0x20), *range(0x7F, 0xA0)]
_DIRECTIONS = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_INERT = dict.fromkeys(_CONTROLS + _DIRECTIONS, "?") | {ord("\r"): None}
_BARE_IN_JSON = re.compile(b"|".join(chr(code).encode() for code in _INERT if code >= 0x7F))


def inert(text: str) -> str:
    return text.translate(_INERT)


def one_line(text: str) -> str:
    return " ".join(inert(text).split())


def say(text: str) -> None:
    """Progress and errors. A closed stderr must not end a run."""
    with suppress(OSError):
        sys.stderr.write(inert(with_lasting_paths(text)) + "\n")
        sys.stderr.flush()


def out(text: str) -> None:
    write(inert(with_lasting_paths(text)).encode(errors="replace") + b"\n")


def write(data: bytes) -> None:
    """A reader that has gone, as `head` does, changes nothing, and least of all the exit status."""
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_json(document: Any) -> None:
    text = msgspec.json.format(msgspec.json.encode(document, enc_hook=str).decode(), indent=2)
    text = with_lasting_paths(text, lambda path: json.dumps(path, ensure_ascii=False)[1:-1])
    write(inert_json(text.encode(errors="replace")) + b"\n")


def inert_json(document: bytes) -> bytes:
    """The same value, with the controls that JSON allows in a string escaped too."""
    document = document.replace(b"\r", b"")  # Bare, it can only be space between tokens.
    return _BARE_IN_JSON.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), document)


def columns(rows: list[list[str]]) -> str:
    padded = []
    for column in zip(*rows, strict=True):
        # Most cells of a long table repeat.
        shown = {cell: one_line(cell) for cell in set(column)}
        width = max(map(len, shown.values()))
        padded.append([shown[cell].ljust(width) for cell in column])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
