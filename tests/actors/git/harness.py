"""A workspace in an open sandbox, with a shell script for an agent."""

import os
import shutil
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import pytest

from sandreel.actors.git.leftovers import Leftovers
from sandreel.actors.git.locks import merge_queue
from sandreel.actors.git.repository import Repository
from sandreel.actors.git.rewriting import merge_base
from sandreel.actors.git.workspace import Workspace
from sandreel.actors.landing.git import Git, OtherJob, QueueJob
from sandreel.actors.landing.machine import LandingMachine
from sandreel.actors.sandbox.backends.catalog import no_sandbox
from sandreel.actors.sandbox.capture import capture
from sandreel.actors.sandbox.protocol import Box, Command, Plan
from sandreel.events import spec
from sandreel.events.base import Record
from sandreel.events.landing import LandingRequested
from sandreel.events.secrets import Secrets
from sandreel.events.values import SavedWork
from tests.support.repos import git, write

WORK = """work() {
  mkdir -p "$(dirname "$1")"; echo "${2:-$1}" >"$1"; git add -f "$1"; git commit -qm "Add $1"
}"""


@dataclass
class WithoutSettings:
    """A sandbox in which git does not read the machine's or the developer's settings."""

    box: Box
    env: dict

    async def run(self, command, *rest):
        env = {
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            **self.env,
            **command.env,
        }
        return await self.box.run(replace(command, env=env), *rest)


@dataclass
class Session:
    workspace: Workspace
    box: Box

    async def sh(self, script) -> str:
        """Run `script`, in which `work FILE [TEXT]` commits a file."""
        command = Command(("sh", "-ec", f"{WORK}\n{script}"), self.workspace.env)
        done = await capture(self.box, command)
        assert done.code == 0, done.stderr
        self.stderr = done.stderr
        return done.stdout.decode(errors="replace").strip()

    async def save(self, label="1", **options):
        return await self.workspace.save(self.box, label, **options)

    async def finish(self, label="end"):
        return await self.save(label, leftovers=Leftovers("Leftovers"))

    async def restore(self, checkpoint):
        await self.workspace.restore(self.box, checkpoint)

    async def refresh(self):
        await self.workspace.refresh(self.box)


async def workspace_for(root, sandbox=None, *, run_id="r1", **options) -> Workspace:
    repo = await Repository.discover(root)
    write(repo.root, {".sandreel/runs/.gitignore": "*\n"})
    defaults = {"branch": f"sandreel/{run_id}", "target": "main", "in_place": False}
    return Workspace(
        repo,
        run_id=run_id,
        folder=repo.root / ".sandreel/runs" / run_id / "work",
        isolated=(sandbox or no_sandbox()).isolated,
        remote=bool(sandbox and sandbox.remote),
        **{"base": await repo.resolve("HEAD"), **defaults, **options},
    )


@asynccontextmanager
async def opened(workspace, sandbox=None):
    mounts, hidden = await workspace.plan()
    state = workspace.folder / "state"
    plan = Plan(workspace.run_id, workspace.repo.root, workspace.path, state, mounts, hidden)
    sandbox = sandbox or no_sandbox()
    async with sandbox.open(plan) as box:
        if sandbox.remote:
            await workspace.send(box)
        yield Session(workspace, WithoutSettings(box, sandbox.env))


@asynccontextmanager
async def session(root, sandbox=None, *, copy=None, **options):
    workspace = await workspace_for(root, sandbox, **options)
    await workspace.create()
    write(workspace.path, copy or {})
    async with opened(workspace, sandbox) as running:
        yield running


def spec_for(base, branch="main", **rules):
    where = {"branch": branch, "source_branch": "the work", "target_branch": "main"}
    return spec.RunSpec(
        run_id="r1",
        repository="",
        agents=(),
        sandbox=spec.SandboxSpec(name="none", settings=None),
        git=spec.GitSpec(strategy="merge", base=base, ahead=False, **where),
        prompt=spec.PromptSpec(text=""),
        rules=spec.Rules(**rules),
        nonce="0000",
    )


async def land(root, head, branch="main", *, base=None, **rules):
    """The Landing machine with real git, and no run around them. Returns "moved" or a failure."""
    repo = root if isinstance(root, Repository) else await Repository.discover(root)
    base = base or await merge_base(repo, "main", head) or f"{head}~"
    settings = spec_for(base, branch, **rules)
    machine, host = LandingMachine(settings), Git(repo, settings, Secrets({}, "0000"))
    event = LandingRequested(branch, SavedWork("saved", head, head, ""), None)
    async with merge_queue(repo, branch) as queue:
        while True:
            last = machine.step(Record(1, None, 0, "test", event))[-1]
            if isinstance(last, QueueJob):
                event = await host.in_queue(queue, last)
            elif isinstance(last, OtherJob):
                event = await host.do(last)
            else:
                return last.failure or "moved"


def files_of(root, commit) -> set[str]:
    return set(git(root, "ls-tree", "-r", "-z", "--name-only", commit).split("\0")) - {""}


def slow(*values):
    """Parameters that the quick suite leaves out."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def program(name) -> str:
    if not (path := shutil.which(name)):
        required = os.environ.get("SANDREEL_REQUIRE_ENGINES") == "1"
        (pytest.fail if required else pytest.skip)(f"{name} is not installed")
    return path
