"""Small trio patterns that the back ends share."""

import copy
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar, cast

import msgspec
import trio

from sandreel.actors.errors import SandreelError
from sandreel.actors.per_loop import per_loop

T = TypeVar("T")


@asynccontextmanager
async def helpers() -> AsyncIterator[trio.Nursery]:
    """A nursery whose tasks end with the block, and whose first error is raised as itself."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        errors = group.split(trio.Cancelled)[1]
        if errors is None:
            raise
        error = errors.exceptions[0]
    raise error


async def together(*functions: Callable[[], Awaitable[None]]) -> None:
    """Run side by side until all have returned. The first error is raised as itself."""
    finished = trio.Semaphore(0)

    async def call(function: Callable[[], Awaitable[None]]) -> None:
        await function()
        finished.release()

    async with helpers() as nursery:
        for function in functions:
            nursery.start_soon(call, function)
        for _ in functions:
            await finished.acquire()


async def in_thread(function: Callable[..., T], *args: object, abandon: bool = False) -> T:
    """Call in a thread that never queues behind others: cleaning up must not wait for a slot."""
    return await trio.to_thread.run_sync(
        function, *args, abandon_on_cancel=abandon, limiter=trio.CapacityLimiter(math.inf)
    )


class Drains:
    """Discards what kept children print, so that they neither block nor die of SIGPIPE.

    The sandbox owns these tasks. They are in no nursery, since one around the caller's block
    would wrap the caller's exceptions in a group.
    """

    def __init__(self) -> None:
        self._running: list[tuple[trio.CancelScope, trio.Event]] = []

    def add(self, receive: Callable[[], Awaitable[object]]) -> None:
        scope, done = trio.CancelScope(), trio.Event()

        async def drain() -> None:
            try:
                with scope, suppress(OSError, SandreelError, trio.ClosedResourceError):
                    while await receive():
                        pass
            finally:
                done.set()

        self._running.append((scope, done))
        trio.lowlevel.spawn_system_task(drain)

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            for scope, done in self._running:
                scope.cancel()
                await done.wait()


class _Attempt(msgspec.Struct):
    done: trio.Event = msgspec.field(default_factory=trio.Event)
    result: list[Any] = msgspec.field(default_factory=list)
    error: SandreelError | None = None


_attempts = per_loop(dict[Hashable, _Attempt])


async def once(key: Hashable, function: Callable[[], Awaitable[T]]) -> T:
    """Call `function` once in this trio run, however many ask.

    A failure is shared with those who were waiting, and then forgotten.
    """
    attempts = _attempts()
    while attempt := attempts.get(key):
        await attempt.done.wait()
        if attempt.error:
            raise copy.copy(attempt.error)
        if attempt.result:
            return cast(T, attempt.result[0])
    attempt = attempts[key] = _Attempt()
    try:
        attempt.result.append(result := await function())
        return result
    except SandreelError as error:
        attempt.error = error
        raise
    finally:
        if not attempt.result:
            del attempts[key]
        attempt.done.set()
