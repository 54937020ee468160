"""Finds the signals in the agent's words, and tells a signal from a mere mention of it.

A mention's verdict depends on a bounded stretch of text around it, and is given again while that
stretch grows. So the signal that stands does not depend on how the words were cut, and time is
linear in their length.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TypeAlias

from sandreel.actors.agent.sentences import COLOUR, MARGIN, objection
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

MISSPELT = "it is not spelt as the signal is"
LONGER_WORD = "it is part of a longer word"
TOOL_CALLED = "the agent called a tool after it"

_GAP = 16
"""How many spaces and marks may lie between two parts of a signal."""
_PART = _GAP + 42
"""The most that a part can grow by: its gap, a colour code on either side, and an entity."""
_FENCE = re.compile(r"\n[ \t>]{0,8}+(`{3,16}+|~{3,16}+)([^`\n]{0,60}+)(?=\n)")
_OPENING_TAG = re.compile(r"<[\w-]+>(?=.)")
_JOINED_TO_A_WORD = re.compile(r"[^\W_](?:-|__?)?\Z")
_COLOUR = re.compile(COLOUR)
_ENTITIES = {"<": "(?:<|&lt;)", ">": "(?:>|&gt;)"}


def check_signals(signals: Sequence[str]) -> None:
    """Refuse a signal that could never be told from other words."""
    for signal in signals:
        if not signal.strip():
            raise UsageError("A signal is empty: give some text, such as <promise>DONE</promise>.")
        if "\n" in signal or "\r" in signal:
            raise UsageError(f"The signal {signal!r} has a line break: give one that fits a line.")


class SignalWatcher:
    """Follows one process's words. `current` is the signal that stands now."""

    def __init__(
        self, signals: Sequence[str], *, anywhere: bool, failures: Collection[str] = ()
    ) -> None:
        check_signals(signals)
        self.current: str | None = None
        self._anywhere, self._failures = anywhere, failures
        self._signals = sorted(dict.fromkeys(signals), key=len, reverse=True)
        # A signal's opening tag with something else after it is an attempt at the signal.
        tags = [(tag[0], one) for one in signals if (tag := _OPENING_TAG.match(one))]
        self._meant = [*self._signals, *(signal for _, signal in tags)]
        spellings = [*self._signals, *(tag for tag, _ in tags)]
        self._mention = re.compile("|".join(f"({_pattern(one)})" for one in spellings))
        self._keywords = {_keyword(one) for one in spellings}
        self._reach = max((len(one) + len(_parts(one)) * _PART for one in signals), default=0)
        """More than the length of any mention."""
        self._withdrawn: Ignored | None = None
        self._forget()

    @property
    def near_miss(self) -> Ignored | None:
        """The last mention since the agent's last tool call, or else a signal that one withdrew."""
        return self._mentioned or self._withdrawn

    def _forget(self) -> None:
        self._text = "" if self._anywhere else "\n"
        self._open_from = 0
        """Mentions before this place in the text have their final verdict."""
        self._settled: str | None = None
        """The last of those that counted."""
        self._settled_mention: Ignored | None = None
        self._mentioned: Ignored | None = None
        self._told_until = 0
        self._fence: str | None = None
        self._fences_until = 0
        """The place up to which `_fence`, the marks of an open code fence, has been followed."""

    def words(self, text: str) -> list[Change]:
        if not self._signals:
            return []
        if self._anywhere:
            return self._match_anywhere(text)
        self._text += text
        rest = self._text[self._open_from :]
        if any(keyword in rest for keyword in self._keywords):
            changes = self._judge()
        else:
            changes, self._open_from = [], max(self._open_from, len(self._text) - self._reach)
        if self._open_from > 4 * MARGIN:
            self._drop(self._open_from - MARGIN)
        return changes

    def tool_called(self) -> list[Change]:
        if self._anywhere:
            return []
        changes = self.words("\n")
        if self.current is not None:
            changes.append(Withdrawn(self.current, TOOL_CALLED))
            self._withdrawn = Ignored(self.current, TOOL_CALLED)
        self.current = None
        self._forget()
        return changes

    def _match_anywhere(self, text: str) -> list[Change]:
        known = len(self._text)
        text = self._text + text
        self._text = text[-len(self._signals[0]) :]
        last, last_end = self.current, known
        for signal in self._signals:
            if (at := text.rfind(signal)) >= 0 and at + len(signal) > last_end:
                last, last_end = signal, at + len(signal)
        if last is None or last == self.current:
            return []
        self.current = last
        return [Seen(last)]

    def _judge(self) -> list[Change]:
        """Give a verdict on each mention that has no final one."""
        text, changes = self._text, list[Change]()
        standing, self._mentioned = self._settled, self._settled_mention
        fence, fences_until, final = self._fence, self._fences_until, True
        for mention in self._mention.finditer(text, self._open_from):
            start, end = mention.span()
            fence, fences_until = _fence_at(text, fences_until, start, fence)
            verdict = self._verdict(mention, fenced=fence is not None)
            out_of_reach = len(text) >= start + self._reach + MARGIN
            # An opening tag may yet become a signal that spans lines.
            lines = text.count("\n", end, end + MARGIN) if self._is_exact(mention) else 0
            if isinstance(verdict, Seen):
                standing = verdict.signal
            elif verdict:
                self._mentioned = verdict
                if end > self._told_until and (out_of_reach or lines):
                    self._told_until = end
                    changes.append(verdict)
            # The next line can still make it part of a sentence, and any in a fence of an example.
            final = final and (out_of_reach or (lines > 1 and not fence))
            if final:
                self._open_from = end
                self._settled, self._settled_mention = standing, self._mentioned
                self._fence, self._fences_until = fence, fences_until
        if final:
            self._open_from = max(self._open_from, len(text) - self._reach)
        return changes + self._replace(standing)

    def _is_exact(self, mention: re.Match[str]) -> bool:
        return (mention.lastindex or 0) <= len(self._signals)

    def _verdict(self, mention: re.Match[str], *, fenced: bool) -> Seen | Ignored | None:
        """None if it is only a part of a longer word."""
        signal, (start, end) = self._meant[(mention.lastindex or 0) - 1], mention.span()
        before, after = self._text[max(0, start - MARGIN) : start], self._text[end : end + MARGIN]
        if not self._is_exact(mention):
            return Ignored(signal, MISSPELT)
        if mention[0][0].isalnum() and _follows_a_word(before):
            return None
        success = signal not in self._failures
        reason = objection(before, after, fenced=fenced, claims_success=success)
        return Ignored(signal, reason) if reason else Seen(signal)

    def _replace(self, standing: str | None) -> list[Change]:
        changes: list[Change] = []
        if standing != self.current:
            mentioned = self._mentioned if self.current else None
            if mentioned and mentioned.signal == self.current:
                changes.append(Withdrawn(self.current, mentioned.reason))
            elif self.current and not standing:
                changes.append(Withdrawn(self.current, LONGER_WORD))
            if standing is not None:
                changes.append(Seen(standing))
            self.current = standing
        return changes

    def _drop(self, count: int) -> None:
        """Forget the start of the text, but for whether it leaves a code fence open."""
        fence, until = _fence_at(self._text, self._fences_until, self._open_from, self._fence)
        self._fence, self._fences_until = fence, max(0, until - count)
        self._text = self._text[count:]
        self._open_from -= count
        self._told_until -= count


def _fence_at(text: str, start: int, end: int, fence: str | None) -> tuple[str | None, int]:
    """The fence that is open at `end`, given the one at `start`, and where to go on from."""
    for line in _FENCE.finditer(text, start, end):
        if fence is None:
            fence = line[1]
        elif line[1].startswith(fence) and not line[2].strip():
            fence = None
        start = line.end()
    return fence, max(start, end - MARGIN // 2)


def _follows_a_word(before: str) -> bool:
    """DONE is a word in `_DONE_`, but not in ABANDONED, NOT_DONE or HALF-DONE."""
    return bool(_JOINED_TO_A_WORD.search(_COLOUR.sub("", before[-32:])))


@lru_cache
def _parts(signal: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\s*+(?:[^\W_]++|\S)", signal.strip()))


def _keyword(signal: str) -> str:
    """A part that every mention holds as it is."""
    parts = [part.strip() for part in _parts(signal)]
    return max((part for part in parts if part not in _ENTITIES), key=len, default="")


@lru_cache
def _pattern(signal: str) -> str:
    """Matches the signal with Markdown, punctuation, emoji or white space between its parts.

    Only a signal in tags may span lines.
    """
    own = re.escape("".join(sorted(set(signal) - set(" \t"))))
    breaks = "" if _OPENING_TAG.match(signal) else r"\n"
    # A cross, a question mark or a line through it would change its meaning.
    mark = rf"[^\w{own}{breaks}&<>?~\x1b\u274c\u26d4\U0001f6ab]" + ("" if "_" in signal else "|_")
    pattern = ""
    for part in _parts(signal):
        if pattern:
            pattern += rf"(?>{COLOUR}|)(?>(?:{mark}){{{int(part[0].isspace())},{_GAP}}})"
            pattern += rf"(?>{COLOUR}|)"
        pattern += _ENTITIES.get(part.strip(), re.escape(part.strip()))
    return pattern + (r"(?!(?:-|__?)?[^\W_])" if signal.rstrip()[-1].isalnum() else "")
