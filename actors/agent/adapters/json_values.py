"""Forgiving JSON.

A stream is not a stable interface, so no field is trusted to be there or to have its usual type.
"""

import json
import re
from typing import Any

import msgspec

from sandreel.events.secrets import MASK

UNREADABLE = (ValueError, RecursionError)


# A secret that is all digits also turns up in numbers, where its mask is not JSON.
_MASKED_NUMBER = re.compile(rf'(?<=":)[ \d.-]*(?:{MASK}[\d.]*)+(?=[,}}])')


def mend(line: bytes) -> bytes:
    """The line without what msgspec refuses: bad UTF-8, lone surrogates, NaN. Else empty."""
    try:
        value = json.loads(_MASKED_NUMBER.sub("null", line.decode(errors="replace")), strict=False)
        text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        return msgspec.json.encode(json.loads(text))
    except UNREADABLE:
        return b""


def decode(line: bytes) -> Any:
    """The line's JSON value, or None."""
    try:
        return msgspec.json.decode(line)
    except UNREADABLE:
        try:
            return msgspec.json.decode(mend(line))
        except UNREADABLE:
            return None


def at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text(value: Any, *keys: str) -> str:
    found = at(value, *keys)
    return found if isinstance(found, str) else ""


def each(value: Any, *keys: str) -> list[Any]:
    found = at(value, *keys)
    return found if isinstance(found, list) else []


def amount(value: Any, *keys: str) -> float | None:
    found = at(value, *keys)
    return float(found) if type(found) in (int, float) and 0 <= found < 2**53 else None


def count(value: Any, *keys: str) -> int | None:
    found = amount(value, *keys)
    return None if found is None else int(found)
