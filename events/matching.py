"""Finds secrets in text or bytes, whole or as they arrive.

Of two that overlap, the one that starts first wins, and then the longer. A mask that is already
there is never looked into, so masking twice changes nothing.
"""

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import AnyStr, Generic


class Matcher(Generic[AnyStr]):
    """`masks` maps each spelling of a secret to its mask. `pattern` matches any mask."""

    def __init__(self, masks: Mapping[AnyStr, AnyStr], pattern: re.Pattern[AnyStr]) -> None:
        self._masks: Mapping[AnyStr, AnyStr] = masks
        self._pattern: re.Pattern[AnyStr] = pattern
        self.shortest = min(map(len, masks), default=0)

    def find(self, data: AnyStr) -> Iterator[tuple[int, int, AnyStr]]:
        """The start, end and mask of each secret, in order."""
        ahead = [(at, -len(form), form) for form in self._masks if (at := data.find(form)) >= 0]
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
        tail = size = len(data)
        for form in self._masks:
            first = form[:1]
            at = data.find(first, max(floor, size - len(form) + 1), tail)
            while at >= 0:
                if form.startswith(data[at:]):
                    tail = at
                    break
                at = data.find(first, at + 1, tail)
        return tail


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
