"""Let an asyncio program await Sandreel's coroutines.

They run in one trio loop in a thread of ours, which lives for as long as any call does. So a busy
asyncio loop cannot stall an agent's output or a timeout, and concurrent runs share what they would
share under trio.
"""

import contextvars
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial, wraps
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.runtime import Observer

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

P = ParamSpec("P")
T = TypeVar("T")

_call_soon: contextvars.ContextVar[Callable[..., None] | None] = contextvars.ContextVar(
    "call_soon", default=None
)
"""Schedules a function in the asyncio loop whose call this task carries out."""


def _asyncio_loop() -> "AbstractEventLoop | None":
    with suppress(RuntimeError):
        trio.lowlevel.current_task()  # trio may be a guest in an asyncio loop.
        return None
    with suppress(KeyError, RuntimeError):
        loop: AbstractEventLoop = sys.modules["asyncio"].get_running_loop()
        return loop
    return None


def require_trio(name: str) -> None:
    if _asyncio_loop():
        raise UsageError(
            f"`{name}` works only under trio, and this is an asyncio loop; call it from "
            "`trio.run(main)`. Under asyncio, `run` works, also in `asyncio.gather`."
        )


def on_callers_loop(observer: Observer) -> Observer:
    """An asyncio program's observer may use its queues and tasks, which no other thread may."""
    call_soon = _call_soon.get()
    return partial(call_soon, observer) if call_soon else observer


def also_under_asyncio(
    function: Callable[P, Awaitable[T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        loop, work = _asyncio_loop(), partial(function, *args, **kwargs)
        return await (_in_trio_thread(loop, work) if loop else work())

    return call


async def _in_trio_thread(loop: "AbstractEventLoop", work: Callable[[], Awaitable[T]]) -> T:
    import asyncio  # The caller has loaded it, and a trio program need not.

    done, scope, callers = asyncio.Event(), trio.CancelScope(), contextvars.copy_context()
    results: list[T] = []
    errors: list[BaseException] = []

    def call_soon(function: Callable[..., object], *args: object) -> None:
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(function, *args, context=callers)

    async def task() -> None:
        _call_soon.set(call_soon)
        try:
            with scope:
                results.append(await work())
        except BaseException as error:
            errors.append(error)
        call_soon(done.set)

    token = _TrioThread.start(task)

    def cancel() -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(scope.cancel)

    try:
        await done.wait()
    except asyncio.CancelledError:
        cancel()
        # Saving the work takes a moment, and a second cancellation must not skip it.
        while not done.is_set():
            with suppress(asyncio.CancelledError):
                await done.wait()
        raise
    except GeneratorExit:  # Its loop was closed under it.
        cancel()
        raise
    if errors:
        raise errors[0]
    return results[0]


class _TrioThread:
    _lock = threading.RLock()
    _current: "_TrioThread | None" = None

    def __init__(self) -> None:
        self._tasks, self._idle = 0, trio.Event()
        ready: SimpleQueue[tuple[trio.lowlevel.TrioToken, trio.Nursery] | Exception] = SimpleQueue()

        async def main() -> None:
            async with trio.open_nursery() as nursery:
                ready.put((trio.lowlevel.current_trio_token(), nursery))
                await self._idle.wait()

        def run() -> None:
            try:
                trio.run(main)
            except Exception as error:  # Such as the limit on open files.
                ready.put(error)

        # If the program exits without cancelling, the run must not go on and land. It is a crash.
        self._thread = threading.Thread(target=run, name="sandreel", daemon=True)
        self._thread.start()
        if isinstance(started := ready.get(), Exception):
            raise started
        self._token, self._nursery = started

    @classmethod
    def start(cls, task: Callable[[], Awaitable[None]]) -> trio.lowlevel.TrioToken:
        with cls._lock:
            if cls._current is None or not cls._current._thread.is_alive():  # As after a fork.
                cls._current = cls()
            thread = cls._current
            thread._tasks += 1
        context, spawn = contextvars.copy_context(), thread._nursery.start_soon
        thread._token.run_sync_soon(lambda: context.run(lambda: spawn(thread._run, task)))
        return thread._token

    async def _run(self, task: Callable[[], Awaitable[None]]) -> None:
        try:
            await task()
        finally:
            with self._lock:
                self._tasks -= 1
                if not self._tasks:
                    _TrioThread._current = None
                    self._idle.set()
