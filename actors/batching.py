"""One call for many callers. Starting processes is most of what a fleet's runs cost."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import trio

from sandreel.actors.per_loop import per_loop

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Batch:
    def __init__(self) -> None:
        self.items: list[Any] = []
        self.result: list[Any] = []


class _Lane:
    def __init__(self) -> None:
        self.next = _Batch()
        self.busy: trio.Event | None = None


_lanes = per_loop(WeakValueDictionary[Hashable, _Lane])


async def in_batch(
    key: Hashable, item: Item, call: Callable[[list[Item]], Awaitable[Result]]
) -> Result:
    """Those who come while a call for `key` is under way share the next, which gets their items.

    So a result is never stale: its call began after the caller came. If a call raises or is
    cancelled, another of its callers makes it again, without the item of the one who made it.
    """
    lane = _lanes().setdefault(key, _Lane())
    batch = lane.next
    batch.items.append(item)
    while not batch.result:
        if lane.busy is not None:
            await lane.busy.wait()
            continue
        busy = lane.busy = trio.Event()
        if lane.next is batch:
            lane.next = _Batch()
        try:
            batch.result.append(await call(batch.items.copy()))
        except BaseException:
            batch.items.remove(item)
            raise
        finally:
            lane.busy = None
            busy.set()
    return cast(Result, batch.result[0])
