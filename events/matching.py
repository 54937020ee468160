"""Finds secrets in text or bytes, whole or as they arrive.

Of two that overlap, the one that starts first wins, and then the longer. A mask that is already
there is never looked into, so masking twice changes nothing.
"""

import bisect
import heapq
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import AnyStr, Generic

_HEAD = 3


class Matcher(Generic[AnyStr]):
    """`masks` maps each spelling of a secret to its mask. `pattern` matches any mask.

    The spellings in `anchors` are lines of wrapped text. They are many, so each is looked for only
    if its anchor, a part that it shares with others, is there. So is any other that has an anchor.
    """

    def __init__(
        self,
        masks: Mapping[AnyStr, AnyStr],
        pattern: re.Pattern[AnyStr],
        anchors: Mapping[AnyStr, AnyStr],
    ) -> None:
        self._masks: Mapping[AnyStr, AnyStr] = masks
        self._pattern: re.Pattern[AnyStr] = pattern
        self.shortest = min(map(len, masks), default=0)
        self._longest = max(map(len, masks), default=0)
        self._lines: list[AnyStr] = sorted(anchors)
        self._whole: list[AnyStr] = sorted(form for form in masks if form not in anchors)
        self._heads: set[AnyStr] = {form[:size] for form in masks for size in range(1, _HEAD + 1)}
        self._anchored: dict[AnyStr, list[AnyStr]] = {}
        for line, anchor in anchors.items():
            self._anchored.setdefault(anchor, []).append(line)
        self._unanchored: list[AnyStr] = []
        size = min(map(len, self._anchored), default=0)
        for form in self._whole:
            parts = (form[at : at + size] for at in range(size))
            within = next((part for part in parts if part in self._anchored), None)
            (self._anchored[within] if within else self._unanchored).append(form)

    def find(self, data: AnyStr) -> Iterator[tuple[int, int, AnyStr]]:
        """The start, end and mask of each secret, in order."""
        if len(data) < self.shortest:
            return
        # To find a few letters in a long text, CPython's `rfind` is nearly twice as fast as `in`.
        anchors = (anchor for anchor in self._anchored if data.rfind(anchor) >= 0)
        forms = self._unanchored + [line for anchor in anchors for line in self._anchored[anchor]]
        ahead = [(at, -len(form), form) for form in forms if (at := data.find(form)) >= 0]
        if not ahead:
            return
        heapq.heapify(ahead)
        masked = (match.span() for match in self._pattern.finditer(data))
        never = (len(data), len(data))
        mask_start, mask_end = next(masked, never)
        done = 0
        while ahead:
            start, rank, form = ahead[0]
            end = start + len(form)
            while mask_end <= start:
                mask_start, mask_end = next(masked, never)
            if start >= done and end <= mask_start:
                yield start, end, self._masks[form]
                done = end
            if (at := data.find(form, max(done, start + 1))) >= 0:
                heapq.heapreplace(ahead, (at, rank, form))
            else:
                heapq.heappop(ahead)

    def find_so_far(self, data: AnyStr) -> tuple[list[tuple[int, int, AnyStr]], int]:
        """The secrets that no more data could change, and where the undecided tail starts."""
        found = []
        tail = self._tail(data, 0)
        for start, end, mask in self.find(data):
            if start >= tail:
                break
            found.append((start, end, mask))
            if end > tail:
                tail = self._tail(data, end)
        return found, tail

    def _tail(self, data: AnyStr, floor: int) -> int:
        size = len(data)
        for at in range(max(floor, size - self._longest + 1), size):
            if data[at : at + _HEAD] in self._heads and (
                _begins_one(data[at:], self._whole)
                or (_may_start_a_line(data, at) and _begins_one(data[at:], self._lines))
            ):
                return at
        return size


def _begins_one(text: AnyStr, forms: list[AnyStr]) -> bool:
    """Whether one of the sorted `forms` goes on from `text`."""
    after = bisect.bisect_right(forms, text)
    return after < len(forms) and forms[after].startswith(text)


def _may_start_a_line(data: AnyStr, at: int) -> bool:
    """Lines begin with any letter, so without this the end of every read would be held back.

    The `n` of an escaped line break is a letter too, hence the two characters.
    """
    return at < 2 or not data[at - 2 : at].isalnum()


def splice(data: AnyStr, edits: Iterable[tuple[int, int, AnyStr]]) -> AnyStr:
    """`data` with each span replaced. The spans are in order and do not overlap."""
    parts: list[AnyStr] = []
    done = 0
    for start, end, replacement in edits:
        parts += data[done:start], replacement
        done = end
    if not parts:
        return data
    parts.append(data[done:])
    return data[:0].join(parts)
