"""The part of the Sandbox's shell that makes and removes the check's own workspace and sandbox."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias, assert_never

import trio

from sandreel.actors.git.repository import printable
from sandreel.actors.job import Job
from sandreel.actors.sandbox import transfer
from sandreel.actors.sandbox.backends import probe
from sandreel.actors.sandbox.capture import capture
from sandreel.actors.sandbox.protocol import Command
from sandreel.actors.sandbox.site import Site
from sandreel.events import checks
from sandreel.events.base import Fact
from sandreel.events.gateway import LearningTeardownRequested
from sandreel.events.life import StepFailed
from sandreel.events.values import Failure
from sandreel.events.workspace import FilesCollected, SandboxWaiting

CheckJob: TypeAlias = (
    checks.ProgramsRequested
    | checks.CheckWorkspaceRequested
    | checks.CheckSandboxRequested
    | checks.CheckTeardownRequested
    | checks.SurveyRequested
    | LearningTeardownRequested
)

PATIENCE = 60.0
"""Seconds to wait for room in a cluster. Runs that are behind in the queue may be holding it."""
NO_ROOM = Failure("no_room", "There was no room for the check's sandbox.")

# Four levels reach a package in .venv/lib/python3/site-packages.
_SURVEY = """
ignored=$(git ls-files --others --ignored --exclude-standard --directory |
    grep '/$' | grep -v -e __pycache__ -e 'cache/$')
printf '%s\\n' "$ignored" "$HOME/.local/lib" "$HOME/.local/bin" | while IFS= read -r folder; do
    [ ! -d "$folder" ] || (cd -- "$folder" && pwd && find . -maxdepth 4 ! -path '*__pycache__*')
done | sort | cksum
printf '%s\\n' "$ignored" | head -n 10
for name in "$@"; do [ ! -f "$name" ] || echo "$name"; done
"""


class CheckShell:
    def __init__(self, job: Job, site: Site, post: Callable[[Fact], object]) -> None:
        self._job, self._site, self._post = job, site, post
        self._opening = trio.CancelScope()
        self._abort: Failure | None = None
        self._collected: tuple[str, ...] = ()
        self._staging = site.folder / "check-collected"

    def abort(self, failure: Failure) -> None:
        """A remote sandbox may be slow to start, so an abort cuts that short."""
        if self._site.workspace.remote:
            self._abort = failure
            self._opening.cancel()

    async def do(self, request: CheckJob) -> Fact:
        job, site = self._job, self._site
        match request:
            case checks.ProgramsRequested(names):
                missing = await probe.never_found(site.box, names, job.env)
                return checks.ProgramsSought(tuple(missing))
            case checks.CheckWorkspaceRequested(base):
                return await self._create(base)
            case checks.CheckSandboxRequested(commit):
                return await self._open(commit)
            case checks.CheckTeardownRequested(collect):
                try:
                    if collect:
                        await self._collect()
                finally:
                    await site.remove_check()
                return checks.CheckSandboxClosed()
            case LearningTeardownRequested():
                await site.remove_check()
                return checks.CheckSandboxClosed()
            case checks.SurveyRequested(manifests):
                return await self._survey(manifests)
            case _:
                assert_never(request)

    async def _create(self, base: str) -> Fact:
        spec, site = self._job.spec, self._site
        workspace = (await site.new_check(base)).workspace
        await workspace.create(used_on_host=any(hook.where == "host" for hook in spec.hooks))
        if done := site.after_host_hooks.exists():
            await trio.to_thread.run_sync(transfer.copy_tree, site.after_host_hooks, workspace.path)
        elif spec.copy:
            root = self._job.repository.root
            await trio.to_thread.run_sync(transfer.copy_in, root, workspace.path, spec.copy)
        return checks.CheckWorkspaceCreated(done)

    async def _open(self, commit: str) -> Fact:
        site, check = self._site, self._site.check
        if site.sandbox_holds_ports:
            await self._give_up()
        crowded = trio.Event()
        with trio.CancelScope() as self._opening:
            if not self._abort:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._make_room, crowded)
                    await check.open(
                        waiting=lambda why: self._post(SandboxWaiting(why)),
                        no_room=lambda _: crowded.set(),
                    )
                    nursery.cancel_scope.cancel()
                await check.workspace.check_out(check.box, commit)
                return checks.CheckSandboxStarted()
        return StepFailed(self._abort or NO_ROOM)

    async def _make_room(self, crowded: trio.Event) -> None:
        await crowded.wait()
        with trio.CancelScope(shield=True):
            await self._give_up()
        await trio.sleep(PATIENCE)
        if not self._site.check.is_open:
            self._opening.cancel()

    async def _give_up(self) -> None:
        """The work is saved by now, so all that goes with the agent's sandbox is its set-up."""
        if self._site.is_open:
            self._post(checks.SandboxGivenUp())
            await self._site.give_up()

    async def _survey(self, manifests: tuple[str, ...]) -> Fact:
        site = self._site
        done = await capture(site.box, Command(("sh", "-c", _SURVEY, "sh", *manifests), site.env))
        lines = [printable(line) for line in os.fsdecode(done.stdout).splitlines()]
        return checks.SetupSurveyed(
            tuple(line for line in lines if line.endswith("/")),
            tuple(line for line in lines if line in manifests),
            tuple(site.execs),
            "".join(lines[:1]),
        )

    async def _collect(self) -> None:
        self.forget_collected()
        await trio.to_thread.run_sync(shutil.rmtree, self._staging, True)
        self._collected, _ = await transfer.collect(
            self._site.check.box, self._job.spec.collect, self._staging, self._job.secrets
        )

    def forget_collected(self) -> None:
        """An agent is at work again, so what the last check made is out of date."""
        self._collected = ()

    async def with_collected(self, own: FilesCollected, into: Path) -> FilesCollected:
        """Add what the last check made, such as a coverage report, to the workspace's files."""
        names = [Path(path).relative_to(self._staging) for path in self._collected]

        def copy() -> None:
            for name in names:
                (into / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self._staging / name, into / name)

        await trio.to_thread.run_sync(copy)
        paths = dict.fromkeys((*own.paths, *(str(into / name) for name in names)))
        found = {
            transfer.unmatched(pattern)
            for pattern in self._job.spec.collect
            if any(transfer.matches(pattern, name) for name in names)
        }
        return FilesCollected(tuple(paths), tuple(one for one in own.skipped if one not in found))
