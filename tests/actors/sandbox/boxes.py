"""What the tests of the back ends share."""

import os
import pickle
import random
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import trio

from sandreel.actors.sandbox.protocol import Command, Exit, Plan
from tests.support.fork_server import python
from tests.support.processes import command_lines, pauses

CONTAINERS = ("docker", "podman")

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be someone else")


def make_plan(folder, **changes) -> Plan:
    """Laid out as a run's is: under a folder of the repository that only the user may enter."""
    repository = Path(folder).resolve() / "repo"
    work = repository / ".sandreel/runs/1/work"
    (work / "workspace").mkdir(parents=True, exist_ok=True)
    work.chmod(0o700)
    fields = {"repository": repository, "workspace": work / "workspace", "state": work / "state"}
    return Plan(**{"owner": "run-1", **fields, **changes})


@dataclass
class Run:
    """A shell script in a box, and what it has printed so far."""

    box: object
    out: bytearray = field(default_factory=bytearray)
    err: bytearray = field(default_factory=bytearray)
    stop: trio.Event = field(default_factory=trio.Event)
    exit: Exit | None = None

    async def __call__(self, script, **settings):
        async def stdout(data):
            self.out += data

        async def stderr(data):
            self.err += data

        argv = ("sh", "-c", script) if isinstance(script, str) else script
        self.exit = await self.box.run(Command(argv, **settings), stdout, stderr, self.stop)
        return self

    async def printed(self, text):
        await until(lambda: text.encode() in self.out)


async def output(box, script, **settings) -> str:
    run = await Run(box)(script, **settings)
    assert (run.exit.code, run.exit.out_of_memory) == (0, False), run.err
    return run.out.decode().strip()


async def succeeds(box, script) -> bool:
    return (await Run(box)(script)).exit.code == 0


async def until(condition, seconds=60):
    pause = pauses()
    with trio.fail_after(seconds):
        while not condition():
            await trio.sleep(next(pause))


def sleeper() -> str:
    """A command that no other process on the machine has."""
    return f"sleep {random.SystemRandom().randrange(10**8, 10**9)}"


def alive(command) -> int:
    return command_lines().count(command)


def wait_for(condition, seconds=60):
    deadline, pause = time.monotonic() + seconds, pauses()
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(next(pause))


OWNER = """
import os, pickle, sys, trio
from tests.actors.sandbox.boxes import Run

async def main(sandbox, plan, script, settings):
    async with sandbox.open(plan) as box:
        await Run(box)(script, **settings)

os.setsid()
trio.run(main, *pickle.loads(bytes.fromhex(sys.argv[1])))
"""


def start_owner(sandbox, plan, script, *, env=None, **settings):
    """Another Sandreel process, which runs `script` in a sandbox."""
    return python(OWNER, pickle.dumps((sandbox, plan, script, settings)).hex(), env=env)


def owners(folder) -> dict[str, tuple[int, int]]:
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {str(p.relative_to(folder)): (p.lstat().st_uid, p.lstat().st_gid) for p in paths}
