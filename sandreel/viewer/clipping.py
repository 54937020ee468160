"""Bound what a page holds. The log has it all, and whatever is cut says so."""

from typing import Any

LONGEST = 20_000
"""Characters of one text."""
SHORTEST = 300
"""The same, once a run has used up its allowance."""
ALLOWANCE = 64 << 20
MOST_ITEMS = 200
DEEPEST = 12


def clip(text: str, most: int) -> str:
    """Keeps both ends, since a command's verdict is at its end."""
    if len(text) <= most:
        return text
    tail = most // 4
    gap = f"\n[… {len(text) - most:,} characters left out; the log has them …]\n"
    return text[: most - tail] + gap + text[-tail:]


class Allowance:
    """Lets texts be long until there have been too many of them."""

    def __init__(self) -> None:
        self._left = ALLOWANCE

    def clip(self, text: str, most: int = LONGEST) -> str:
        kept = clip(text, most if self._left > 0 else SHORTEST)
        self._left -= len(kept)
        return kept

    def give_back(self, kept: str) -> None:
        """For a text that another replaces."""
        self._left += len(kept)

    def clip_all(self, value: Any, depth: int = 0) -> Any:
        """The same for everything in a JSON value."""
        if isinstance(value, str):
            return self.clip(value)
        if not isinstance(value, dict | list | tuple):
            return value
        if depth == DEEPEST:
            return "[… nested too deeply to show …]"
        more = len(value) - MOST_ITEMS
        rest = [f"[… {more:,} more …]"] if more > 0 else []
        if isinstance(value, dict):
            items = list(value.items())[:MOST_ITEMS] + [(note, None) for note in rest]
            return {clip(key, SHORTEST): self.clip_all(item, depth + 1) for key, item in items}
        return [self.clip_all(item, depth + 1) for item in value[:MOST_ITEMS]] + rest
