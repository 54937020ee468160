"""Ctrl-C while runs are alive: the first stops them in order, the second exits at once.

Python would raise KeyboardInterrupt in whichever task is running, perhaps halfway through
landing. So for as long as a run lives, the signal only asks it to stop.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import trio

EXIT_STATUS = 130
# A wrapper that passes Ctrl-C on delivers it twice.
ECHO = 0.05


@dataclass(eq=False)
class Interruption:
    stop: Callable[[str], None]
    happened: bool = False


class _Handler:
    def __init__(self) -> None:
        self.listeners: list[Interruption] = []
        self.first_at: float | None = None
        self._token = trio.lowlevel.current_trio_token()
        self._previous: dict[int, Any] = {}
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if _is_ours_to_take(number):
                self._previous[number] = signal.signal(number, self._handle)

    def restore(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if self.first_at is None:
            self.first_at = time.monotonic()
            self._token.run_sync_soon(self.stop_all)
        elif number != signal.SIGHUP and time.monotonic() - self.first_at > ECHO:
            # Sandboxes die with us and the workspace stays, so a resume loses nothing.
            if os.isatty(2):
                os.write(2, b"\x1b[?25h\n")
            os._exit(EXIT_STATUS)

    def stop_all(self) -> None:
        for listener in list(self.listeners):
            if not listener.happened:
                listener.happened = True
                listener.stop("Interrupted.")


def _is_ours_to_take(number: int) -> bool:
    """Not if the program has a handler of its own, or was started under nohup."""
    handler = signal.getsignal(number)
    if handler is signal.SIG_IGN:
        return number == signal.SIGINT
    from_trio = getattr(handler, "__module__", "") == "trio._core._ki"
    return from_trio or handler in (signal.SIG_DFL, signal.default_int_handler)


_handler: _Handler | None = None


@contextmanager
def on_interrupt(stop: Callable[[str], None]) -> Iterator[Interruption]:
    global _handler
    listener = Interruption(stop)
    if threading.current_thread() is not threading.main_thread():
        yield listener
        return
    handler = _handler = _handler or _Handler()
    handler.listeners.append(listener)
    if handler.first_at is not None:
        trio.lowlevel.current_trio_token().run_sync_soon(handler.stop_all)
    try:
        yield listener
    finally:
        handler.listeners.remove(listener)
        if not handler.listeners:
            handler.restore()
            _handler = None
