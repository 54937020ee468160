"""What the runs of one process share: calls made in batches, and the poller."""

import pytest
import trio
import trio.testing

from sandreel.actors.batching import in_batch
from sandreel.actors.polling import TICK, until


async def test_those_who_come_during_a_call_share_the_next(autojump_clock):
    results = {}

    async def call(items):
        await trio.sleep(1)
        return sorted(items)

    async def ask(key, item):
        await trio.sleep(item / 10)
        results[item] = await in_batch(key, item, call)

    async with trio.open_nursery() as nursery:
        for key, item in [("a", 0), ("a", 1), ("a", 2), ("b", 3), ("a", 15)]:
            nursery.start_soon(ask, key, item)
    assert results == {0: [0], 1: [1, 2], 2: [1, 2], 3: [3], 15: [15]}


async def test_a_caller_that_is_cancelled_leaves_the_call_to_the_others(autojump_clock):
    scopes, results, dropped = {}, {}, []

    async def ask(item):
        async def call(items):
            if len(items) == 3:
                dropped.append(item)
                scopes[item].cancel()
            await trio.sleep(1)
            return set(items)

        await trio.sleep(item / 10)
        with trio.CancelScope() as scopes[item]:
            results[item] = await in_batch("key", item, call)

    async with trio.open_nursery() as nursery:
        for item in range(4):
            nursery.start_soon(ask, item)
    rest = {1, 2, 3} - set(dropped)
    assert len(rest) == 2
    assert results == {0: {0}} | dict.fromkeys(rest, rest)


async def test_runs_that_wait_for_nothing_are_not_woken(autojump_clock):
    class Steps(trio.abc.Instrument):
        count = 0

        def before_task_step(self, task):
            self.count += 1

    found, box = [], []

    async def wait(number):
        found.append(await until(lambda: number in box and f"found {number}"))

    async with trio.open_nursery() as nursery:
        for number in range(100):
            nursery.start_soon(wait, number)
        await trio.testing.wait_all_tasks_blocked()
        trio.lowlevel.add_instrument(steps := Steps())
        box.append(7)
        await trio.sleep(10.5 * TICK)
        assert found == ["found 7"]
        assert steps.count < 20
        nursery.cancel_scope.cancel()


async def test_an_error_in_a_poll_is_the_waiters_own(autojump_clock):
    with pytest.raises(ZeroDivisionError):
        await until(lambda: 1 / 0)
    assert await until(lambda: "still polling") == "still polling"
