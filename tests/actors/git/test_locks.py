import subprocess

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from sandreel.actors.errors import UsageError
from sandreel.actors.git.locks import claim, merge_queue
from sandreel.actors.git.repository import Repository
from tests.support.fork_server import python

HOLDER = """
import pathlib, sys, trio
from sandreel.actors.git.locks import claim, merge_queue
from sandreel.actors.git.repository import Repository

async def main():
    repo = await Repository.discover(pathlib.Path(sys.argv[1]))
    with claim(repo, "main", "main"):
        async with merge_queue(repo, "main"):
            print(flush=True)
            sys.stdin.read()
trio.run(main)
"""


async def test_a_claim_refuses_only_the_same_name(root):
    repo = await Repository.discover(root)
    with claim(repo, "fix/a", "x"), claim(repo, "fix-a", "x"):
        again = claim(repo, "fix/a", "the branch fix/a")
        with pytest.raises(UsageError, match="using the branch fix/a"):
            await trio.to_thread.run_sync(again.__enter__)
    with claim(repo, "fix/a", "x"):
        pass


async def test_locks_hold_across_processes_and_go_with_their_holder(root):
    repo = await Repository.discover(root)
    with python(HOLDER, root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(UsageError), claim(repo, "main", "main"):
            pass
        with trio.move_on_after(0.2):
            async with merge_queue(repo, "main"):
                pytest.fail("two processes had the turn")
        holder.kill()
    with claim(repo, "main", "main"), trio.fail_after(30):
        async with merge_queue(repo, "main"):
            pass


async def test_waiters_take_turns_in_order_and_may_leave(root):
    repo = await Repository.discover(root)
    turns, scopes = [], [trio.CancelScope() for _ in range(50)]

    async def wait(number):
        with scopes[number]:
            async with merge_queue(repo, "main"):
                turns.append(number)
                await trio.lowlevel.checkpoint()
                turns.append(number)

    async with trio.open_nursery() as nursery, merge_queue(repo, "main"):
        for number in range(50):
            nursery.start_soon(wait, number)
            await wait_all_tasks_blocked()
        scopes[7].cancel()
    assert turns == [number for number in range(50) if number != 7 for _ in range(2)]
