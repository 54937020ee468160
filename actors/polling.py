"""Wait for what can only be polled, such as a file that another process makes.

One task looks for all the runs of a process. With a timer for each wait, a thousand runs would
spend all their time waking up.
"""

from collections.abc import Callable
from typing import TypeVar

import trio

from sandreel.actors.per_loop import per_loop

T = TypeVar("T")
TICK = 0.5


class _Poller:
    def __init__(self) -> None:
        self.waiting: dict[trio.Event, Callable[[], object]] = {}
        trio.lowlevel.spawn_system_task(self._run)

    async def _run(self) -> None:
        while True:
            await trio.sleep(TICK)
            for woken, look in self.waiting.items():
                try:
                    if look():
                        woken.set()
                except Exception:  # The waiter looks again, and gets the error itself.
                    woken.set()


_poller = per_loop(_Poller)


async def until(look: Callable[[], T | None]) -> T:
    """Call `look` at every tick until it returns something true. It must be quick."""
    waiting = _poller().waiting
    while True:
        waiting[woken := trio.Event()] = look
        try:
            await woken.wait()
        finally:
            del waiting[woken]
        if found := look():
            return found
