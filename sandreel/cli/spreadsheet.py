"""CSV in which a spreadsheet takes text for text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from sandreel.cli.terminal import inert

_FORMULA = re.compile(r"[\t\n]|\s*[-=+@'\uff1d\uff0b\uff0d\uff20]")
_MONTHS = "january february march april may june july august september october november december"
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_DATE_WORDS = {"am", "pm", "a", "p", "e", "t", "z", "sept", "utc"} | {
    word for name in f"{_MONTHS} {_DAYS}".split() for word in (name, name[:3])
}
_WORD = re.compile(r"[^\W\d_]+")
_CONSTANT = re.compile(r"\s*(true|false|#[a-z/0]+[!?a])\s*", re.IGNORECASE)
_LONGEST = 32_000
"""In UTF-16 units. Excel's cells hold 32,767, and LibreOffice drops a longer end without a word."""


@lru_cache(maxsize=1024)
def as_cell(text: str) -> str:
    """An apostrophe goes before what would become a formula, a number, a date or a truth value."""
    start = (
        text[:_LONGEST].encode("utf-16-le", "replace")[: 2 * _LONGEST].decode("utf-16-le", "ignore")
    )
    more = len(text) - len(start)
    text = inert(start) + (f" [and {more:,} more characters; --json has all]" if more else "")
    words = (word[0].lower() for word in _WORD.finditer(text))
    numeric = all(word in _DATE_WORDS for word in words) and re.search(r"\d", text)
    return f"'{text}" if numeric or _FORMULA.match(text) or _CONSTANT.fullmatch(text) else text


def _value(value: Any) -> Any:
    match value:
        case str():
            return as_cell(value)
        case bool():
            return str(value).lower()
        case datetime():
            return value.isoformat()
    return value


def to_csv(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(head)
    writer.writerows(map(_value, row) for row in rows)
    written = text.getvalue()
    # Without the mark, Excel reads a file in the system's legacy encoding.
    return written.encode("ascii" if written.isascii() else "utf-8-sig", errors="replace")
