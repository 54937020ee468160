"""Lets the command line follow every log that a script of the user's opens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from sandreel.actors.runtime import Observer

Watcher: TypeAlias = Callable[[Path], Observer]
"""Given the log of a run or fleet, the observer of its events."""

_watchers: list[Watcher] = []


def current_watchers() -> tuple[Watcher, ...]:
    return tuple(_watchers)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)
