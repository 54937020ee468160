"""Lets the command line follow every log that a script of the user's opens."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from sandreel.actors.runtime import Observer
from sandreel.events.secrets import Secrets

Watcher: TypeAlias = Callable[[Path], Observer]
"""Given the log of a run or fleet, the observer of its events."""

_watchers: list[Watcher] = []
_secrets: dict[str, None] = {}


def current_watchers() -> tuple[Watcher, ...]:
    return tuple(_watchers)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def remember_secrets(values: Mapping[str, str]) -> None:
    if _watchers:
        _secrets.update(dict.fromkeys(values.values()))


def masked(text: str) -> str:
    """For what the command line prints of a script's own, such as its traceback."""
    return Secrets({str(number): value for number, value in enumerate(_secrets)}, "").mask(text)
