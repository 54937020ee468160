import psutil
import pytest
import trio

import sandreel
from tests.support.scenario import run

pytestmark = pytest.mark.usefixtures("own_launcher")


def launchers():
    return [one for one in psutil.Process().children() if one.cmdline()[-1:] == ["parent"]]


async def test_a_parent_that_no_run_came_to_use_ends_with_the_wait():
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(sandreel.no_sandbox().get_ready)
        while not launchers():
            await trio.sleep(0.01)
        assert len(launchers()) == 1
        nursery.cancel_scope.cancel()
    assert not launchers()


async def test_a_run_uses_the_parent_that_was_started_for_it_and_leaves_none(repo):
    seen = set()
    await run(repo, 'fin "$DONE"', on_event=lambda _: seen.update(launchers()))
    assert len(seen) == 1 and not launchers()
