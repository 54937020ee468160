"""Bounds the memory that one run's requests and answers take, all open exchanges together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

MOST_BYTES = 256 << 20
_PER_VALUE = 80


def size_once_parsed(piece: bytes) -> int:
    """An estimate. A long list of empty objects takes far more room than its text."""
    return len(piece) + _PER_VALUE * sum(map(piece.count, (b",", b"[", b"{")))


class Bodies:
    def __init__(self) -> None:
        self._held = 0

    @contextmanager
    def share(self) -> Iterator[Callable[[int], bool]]:
        """A function that reserves so many bytes until the block ends, if they fit."""
        own = 0

        def reserve(size: int) -> bool:
            nonlocal own
            if fits := self._held + size <= MOST_BYTES:
                own, self._held = own + size, self._held + size
            return fits

        try:
            yield reserve
        finally:
            self._held -= own
