"""Tells a signal in the agent's words from a mere mention of it.

A line's verdict depends on that line alone, and the unfinished last line is judged as if it ended
there. So the signal that stands in the end does not depend on how the words were cut.
"""

import re
from collections.abc import Sequence
from typing import TypeAlias

from sandreel.actors.errors import UsageError
from sandreel.events.values import Value


class Seen(Value, frozen=True):
    """This signal now stands, in place of any other."""

    signal: str


class Withdrawn(Value, frozen=True):
    """The signal that stood does so no longer."""

    signal: str
    reason: str


class Ignored(Value, frozen=True):
    """A line mentioned the signal, and that does not count."""

    signal: str
    reason: str


Change: TypeAlias = Seen | Withdrawn | Ignored

QUOTED = "it is quoted"
IN_A_SENTENCE = "it is in the middle of a sentence"
SENTENCE_WENT_ON = "the sentence went on"
TOOL_CALLED = "the agent called a tool after it"

_MARGIN = 256
"""How many characters of spaces and Markdown may lie between a signal and its end of the line."""

_MARKDOWN_BEFORE = re.compile(r"(?:[\s>#*_`~|+•-]|\d{1,9}[.)]\s|\[[xX]\])*+")
_MARKDOWN_AFTER = re.compile(r"[\s#*_`~|\\]*+")
_LINE_START = re.compile(r"\s*+[*_]*+")
_LINE_END = re.compile(r"[*_]*+\s*+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*+[mK]")
_QUOTES = tuple("`\"'\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb\u2039\u300c")


def check_signals(signals: Sequence[str]) -> None:
    """Refuse a signal that could never be told from other words."""
    for signal in signals:
        if not signal.strip():
            raise UsageError("A signal is empty: give some text, such as <promise>DONE</promise>.")
        if "\n" in signal or "\r" in signal:
            raise UsageError(f"The signal {signal!r} has a line break: give one that fits a line.")


class SignalWatcher:
    """Follows one process's words. `current` is the signal that stands now."""

    def __init__(self, signals: Sequence[str], *, anywhere: bool) -> None:
        check_signals(signals)
        self.current: str | None = None
        self._anywhere = anywhere
        self._signals = sorted(dict.fromkeys(signals), key=len, reverse=True)
        self._longest = max(map(len, signals), default=0)
        self._substring = re.compile("|".join(map(re.escape, self._signals)))
        self._mention = re.compile("|".join(map(_whole_word, self._signals)))
        self._line = ""
        self._settled: str | None = None
        """The signal that stood at the end of the last finished line."""
        self._ignored: Ignored | None = None
        """What to say of this line, if it ends with nothing else said."""
        self._reported = False

    def words(self, text: str) -> list[Change]:
        if self._anywhere:
            return self._match_anywhere(text)
        changes: list[Change] = []
        text = self._line + text
        at = 0
        if self._ignored or self._reported:
            at = self._take_line(text, 0, changes)
        if any(map(text.__contains__, self._signals)):
            while at >= 0 and (hit := self._substring.search(text, at)):
                at = self._take_line(text, text.rfind("\n", 0, hit.start()) + 1, changes)
        self._line = "" if text[-1:] == "\n" else self._abridge(text[text.rfind("\n") + 1 :])
        return changes

    def tool_called(self) -> list[Change]:
        if self._anywhere:
            return []
        changes: list[Change] = []
        self._end_line(changes)
        if self.current is not None:
            changes.append(Withdrawn(self.current, TOOL_CALLED))
        self.current = self._settled = None
        self._line = ""
        return changes

    def _match_anywhere(self, text: str) -> list[Change]:
        known = len(self._line)
        text = self._line + text
        self._line = text[-self._longest :] if self._signals else ""
        last, last_end = self.current, known
        for signal in self._signals:
            if (at := text.rfind(signal)) >= 0 and at + len(signal) > last_end:
                last, last_end = signal, at + len(signal)
        if last is None or last == self.current:
            return []
        self.current = last
        return [Seen(last)]

    def _take_line(self, text: str, start: int, changes: list[Change]) -> int:
        """Judge the line at `start`. Returns the start of the next, or -1 if it is unfinished."""
        end = text.find("\n", start)
        line = text[start:end] if end >= 0 else text[start:]
        signal = self._signal_in(_COLOUR.sub("", self._abridge(line)))
        standing = signal or self._settled
        if standing != self.current:
            if signal is None and self.current is not None:
                changes.append(Withdrawn(self.current, SENTENCE_WENT_ON))
            if standing is not None:
                changes.append(Seen(standing))
            self.current = standing
            self._reported = True
        if signal is not None:
            self._ignored = None
        elif mention := self._mention.search(line := _COLOUR.sub("", line)):
            quoted = _opens_quote(line[: mention.start()])
            self._ignored = Ignored(mention[0], QUOTED if quoted else IN_A_SENTENCE)
        elif len(line) < _MARGIN:
            self._ignored = None  # What looked like a mention has become a longer word.
        if end < 0:
            return -1
        self._end_line(changes)
        return end + 1

    def _end_line(self, changes: list[Change]) -> None:
        if self._ignored and not self._reported:
            changes.append(self._ignored)
        self._settled, self._ignored, self._reported = self.current, None, False

    def _signal_in(self, line: str) -> str | None:
        if not (mentions := list(self._mention.finditer(line))):
            return None
        first, last = mentions[0], mentions[-1]
        before, after = line[: last.start()], line[last.end() :]
        if _MARKDOWN_BEFORE.fullmatch(before) and _MARKDOWN_AFTER.fullmatch(after):
            return last[0]
        if _LINE_END.fullmatch(after) and not _opens_quote(before):
            return last[0]
        return first[0] if _LINE_START.fullmatch(line, 0, first.start()) else None

    def _abridge(self, line: str) -> str:
        """A long line's two ends, which are all that its verdict depends on."""
        keep = self._longest + _MARGIN
        return line if len(line) <= 2 * keep + 1 else f"{line[:keep]}\0{line[-keep:]}"


def _whole_word(signal: str) -> str:
    """A pattern that finds DONE in `_DONE_`, but not in ABANDONED, NOT_DONE or DONE-ish."""
    letter = r"[^\W_]"
    before = rf"(?<!{letter})(?<!{letter}[_-])(?<!{letter}__)" if signal[0].isalnum() else ""
    after = rf"(?!(?:-|__?)?{letter})" if signal[-1].isalnum() else ""
    return before + re.escape(signal) + after


def _opens_quote(before: str) -> bool:
    return before.rstrip("*_").endswith(_QUOTES)
