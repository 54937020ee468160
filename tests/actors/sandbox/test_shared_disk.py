"""What a sandbox does that works in a folder of this machine."""

import os
import signal

import pytest
import trio

from tests.actors.sandbox.boxes import (
    alive,
    make_plan,
    output,
    owners,
    sleeper,
    start_owner,
    wait_for,
)
from tests.support.engines import LOCAL_KINDS, sandbox_named


@pytest.fixture(params=LOCAL_KINDS)
def sandbox(request):
    return sandbox_named(request.param)


@pytest.fixture
def plan(tmp_path):
    return make_plan(tmp_path)


def all_are_the_users(plan):
    return {uid for uid, _ in owners(plan.repository).values()} == {os.geteuid()}


async def test_the_files_are_the_users_even_after_cancelling(sandbox, plan):
    (plan.workspace / "old").write_text("before\n")
    (plan.workspace / "old").chmod(0o600)
    with trio.CancelScope() as scope:
        async with sandbox.open(plan) as box:
            await output(box, "echo after >>old; mkdir new; echo x >new/file")
            scope.cancel()
    assert (plan.workspace / "old").read_text() == "before\nafter\n"
    assert all_are_the_users(plan)


async def test_scratch_outlives_the_sandbox(sandbox, plan):
    async with sandbox.open(plan) as box:
        await output(box, 'umask 077; echo kept >"$SANDREEL_SCRATCH/note"')
    async with sandbox.open(plan) as box:
        assert await output(box, 'cat "$SANDREEL_SCRATCH/note"') == "kept"
    assert not list(plan.workspace.iterdir())


def test_the_workspace_of_a_killed_process_can_be_opened_again(sandbox, plan):
    sleep = sleeper()
    owner = start_owner(sandbox, plan, f"touch made; {sleep}")
    try:
        wait_for(lambda: alive(sleep))
    finally:
        os.killpg(owner.pid, signal.SIGKILL)
        owner.wait()
    wait_for(lambda: not alive(sleep), seconds=30)

    async def reopen():
        async with sandbox.open(plan) as box:
            await output(box, "test -e made && echo more >>made")

    trio.run(reopen)
    assert all_are_the_users(plan)
