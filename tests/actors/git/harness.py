"""A workspace in an open sandbox, with a shell script for an agent."""

import os
import shutil
import subprocess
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
from sandreel.events.life import WarningRaised
from sandreel.events.secrets import Secrets
from sandreel.events.values import Failure, Past, SavedWork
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


@dataclass
class Verdict:
    failure: Failure | None
    kept_branch: str | None
    copies: tuple[str, ...] | None
    warnings: list[str]


async def landing(root, work, branch="main", *, base=None, past=None, secrets=None, **rules):
    """The Landing machine with real git, and no run around them. `work` is saved, or a commit."""
    repo = root if isinstance(root, Repository) else await Repository.discover(root)
    work = SavedWork("saved", work, work, "") if isinstance(work, str) else work
    base = base or await merge_base(repo, "main", work.head) or f"{work.head}~"
    settings, warnings = spec_for(base, branch, **rules), []
    machine, host = LandingMachine(settings), Git(repo, settings, Secrets(secrets or {}, "0000"))
    event = LandingRequested(branch, work, past)
    async with merge_queue(repo, branch) as queue:
        while True:
            *earlier, last = machine.step(Record(1, None, 0, "test", event))
            warnings += (one.message for one in earlier if isinstance(one, WarningRaised))
            if isinstance(last, QueueJob):
                event = await host.in_queue(queue, last)
            elif isinstance(last, OtherJob):
                event = await host.do(last)
            else:
                return Verdict(last.failure, last.kept_branch, last.commits, warnings)


async def land(*args, **options):
    """Returns "moved" or a failure."""
    return (await landing(*args, **options)).failure or "moved"


def worked(root, script, on="main") -> str:
    """The commit that `script` makes away from the checkout, for tests that need no workspace."""
    away = root.with_name("away")
    if away.exists():
        git(away, "checkout", "--detach", on)
    else:
        git(root, "worktree", "add", "--detach", away, on)
    argv = ("sh", "-ec", f"{WORK}\n{script}\ngit rev-parse HEAD")
    return subprocess.check_output(argv, cwd=away, text=True).split()[-1]


def since(base, *own):
    """Options for the landing of a run that began at `base`, and has landed `own` so far."""
    last = (base, *own)[-1]
    return {"base": base, "past": Past(last, own, last)}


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
