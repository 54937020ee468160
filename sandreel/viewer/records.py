"""Read any stretch of a run's events again, so that none of them has to be kept."""

from bisect import bisect_right
from collections.abc import Iterator
from copy import copy
from itertools import islice
from pathlib import Path

from sandreel.events.base import Event, Record
from sandreel.events.reader import LogReader

PAGE = 100
"""Events and entries are fetched and drawn this many at a time."""


class Records:
    """Events are numbered from 0 through a whole chain of logs."""

    def __init__(self) -> None:
        self._firsts: list[int] = []
        self._readers: list[LogReader] = []

    def mark(self, index: int, reader: LogReader) -> None:
        """The reader's next record is event `index`. Its copy checks the chain from there."""
        self._firsts.append(index)
        self._readers.append(kept := copy(reader))
        kept.line = b""

    def between(self, first: int, stop: int) -> Iterator[tuple[int, Path, Record[Event]]]:
        """`first` is the start of a page."""
        for mark in range(bisect_right(self._firsts, first) - 1, len(self._firsts)):
            start, reader = self._firsts[mark], copy(self._readers[mark])
            end = min([stop, *self._firsts[mark + 1 : mark + 2]])
            if start >= stop:
                return
            for index, record in enumerate(islice(reader, end - start), start):
                yield index, reader.path, record
