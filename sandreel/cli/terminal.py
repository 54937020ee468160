"""Printing. Users' and agents' text passes through `inert`, so a terminal never obeys it."""

import os
import sys
from contextlib import suppress
from typing import Any

import msgspec

from sandreel.events.values import Usage

FAILED, USAGE, INTERRUPTED = 1, 2, 130

_CONTROLS = [*range(0x09), *range(0x0B, 0x20), *range(0x7F, 0xA0)]
_DIRECTIONS = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_INERT = dict.fromkeys(_CONTROLS + _DIRECTIONS, "?") | {ord("\r"): None}


def inert(text: str) -> str:
    return text.translate(_INERT)


def one_line(text: str) -> str:
    return " ".join(inert(text).split())


def say(text: str) -> None:
    """Progress and errors. A closed stderr must not end a run."""
    with suppress(OSError):
        sys.stderr.write(inert(text) + "\n")
        sys.stderr.flush()


def out(text: str) -> None:
    write(inert(text).encode(errors="replace") + b"\n")


def write(data: bytes) -> None:
    """A reader that has gone, as `head` does, changes nothing, and least of all the exit status."""
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_json(document: Any) -> None:
    text = msgspec.json.format(msgspec.json.encode(document, enc_hook=str), indent=2)
    write(text + b"\n")


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens(usage: Usage) -> str:
    known = usage.input_tokens is not None or usage.output_tokens is not None
    return f"{usage.tokens:,}" if known else "-"


def dollars(usage: Usage) -> str:
    cost = usage.cost_usd
    return "-" if cost is None else f"${cost:.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}"


def columns(rows: list[list[str]]) -> str:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
