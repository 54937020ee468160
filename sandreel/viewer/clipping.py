"""Bound what a page holds. The log has it all, and whatever is cut says so."""

from collections.abc import Iterator
from typing import Any

LONGEST = 100_000
"""Characters of one text."""
SHORTEST = 300
"""The same, once a run has used up its allowance."""
ALLOWANCE = 64 << 20
MOST_ITEMS = 200
DEEPEST = 12


def _gap(length: int) -> str:
    return f"\n[… {length:,} characters left out; the log has them …]\n"


def clip(text: str, most: int) -> str:
    """Keeps both ends, since a command's verdict is at its end."""
    if len(text) <= most:
        return text
    tail = most // 4
    return text[: most - tail] + _gap(len(text) - most) + text[-tail:]


class Allowance:
    """Lets texts be long until there have been too many of them."""

    def __init__(self) -> None:
        self._left = ALLOWANCE

    def limit(self, most: int = LONGEST) -> int:
        return most if self._left > 0 else SHORTEST

    def clip(self, text: str, most: int = LONGEST) -> str:
        kept = clip(text, self.limit(most))
        self._left -= len(kept)
        return kept

    def give_back(self, kept: str) -> None:
        """For a text that another replaces."""
        self._left += len(kept)


class Growing:
    """A text that comes in pieces, of which both ends are kept."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, most = allowance, allowance.limit()
        self._head_room, self._tail_room = most - most // 4, most // 4
        self._head = self._tail = ""
        self.length = 0

    def add(self, piece: str) -> None:
        self.length += len(piece)
        fits = piece[: self._head_room - len(self._head)]
        self._head += self._allowance.clip(fits)
        if rest := piece[len(fits) :]:
            self._tail = (self._tail + rest)[-self._tail_room :]

    def __str__(self) -> str:
        lost = self.length - len(self._head) - len(self._tail)
        return self._head + (_gap(lost) if lost > 0 else "") + self._tail


def outline(value: Any, depth: int = 0) -> Iterator[str]:
    """A JSON object or list as indented lines, in which text is not escaped. Nulls are left out."""
    margin = "  " * depth
    if depth == DEEPEST:
        yield f"{margin}[… nested too deeply to show …]"
        return
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for number, (key, item) in enumerate(items):
        if number == MOST_ITEMS:
            yield f"{margin}[… {len(value) - MOST_ITEMS:,} more …]"
            return
        if isinstance(item, dict | list | tuple):
            if item:
                yield f"{margin}{key}:"
                yield from outline(item, depth + 1)
        elif isinstance(item, str) and "\n" in item:
            yield f"{margin}{key}:\n{item.rstrip()}"
        elif item not in (None, ""):
            yield f"{margin}{key}: {str(item).lower() if isinstance(item, bool) else item}"
