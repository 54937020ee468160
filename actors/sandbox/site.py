"""A workspace with the sandbox around it. It may outlive a run: a warm sandbox lends its own."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import trio

from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends import no_sandbox
from sandreel.actors.sandbox.git.repository import Repository
from sandreel.actors.sandbox.git.workspace import Workspace
from sandreel.actors.sandbox.protocol import Box, Plan, Sandbox
from sandreel.actors.work_folders import work_folder
from sandreel.events.spec import RunSpec


def workspace_of(repository: Repository, spec: RunSpec, isolated: bool) -> Workspace:
    return Workspace(
        repository,
        run_id=spec.run_id,
        folder=work_folder(repository.root, spec.run_id),
        base=spec.git.base,
        branch=spec.git.source_branch,
        target=spec.git.target_branch,
        in_place=spec.git.strategy == "in_place",
        isolated=isolated,
        copied=spec.copied,
        remote=spec.sandbox.remote,
    )


class _Held:
    """An open sandbox, kept by a task of its own so that any task may use or close it."""

    box: Box

    def __init__(self) -> None:
        self._leave, self._left = trio.Event(), trio.Event()
        self._error: Exception | None = None

    @classmethod
    async def open(cls, nursery: trio.Nursery, sandbox: Sandbox, plan: Plan) -> "_Held":
        held = cls()
        await nursery.start(held._keep, sandbox, plan)
        return held

    async def _keep(self, sandbox: Sandbox, plan: Plan, task_status: trio.TaskStatus) -> None:
        started = False
        try:
            async with sandbox.open(plan) as self.box:
                task_status.started()
                started = True
                await self._leave.wait()
        except Exception as error:
            if not started:
                raise
            self._error = error
        finally:
            self._left.set()

    async def close(self) -> Exception | None:
        self._leave.set()
        await self._left.wait()
        return self._error


class Site:
    def __init__(
        self,
        nursery: trio.Nursery,
        repository: Repository,
        spec: RunSpec,
        sandbox: Sandbox,
        programs: tuple[str, ...] = (),
    ) -> None:
        self.workspace = workspace_of(repository, spec, sandbox.isolated)
        self.folder = self.workspace.folder
        self._nursery, self._sandbox = nursery, sandbox
        self._plan = Plan(
            owner=spec.run_id,
            repository=repository.root,
            workspace=self.workspace.path,
            state=self.folder / "state",
            programs=programs,
        )
        self.undisturbed = True
        """No command has run in the workspace since it was made or saved."""
        self._held: _Held | None = None
        self._host: _Held | None = None

    @property
    def box(self) -> Box:
        if self._held is None:
            raise SandboxError("The sandbox is gone.")
        return self._held.box

    @property
    def env(self) -> Mapping[str, str]:
        return self.workspace.env

    async def open(self, *, offline: bool = False, waiting: Callable[[str], object] = id) -> None:
        """Start a sandbox, in place of any that was lost."""
        lost, self._held = self._held, None
        if lost:
            await lost.close()
        if self._sandbox.remote != self.workspace.remote:
            began = "a remote engine" if self.workspace.remote else "an engine on this machine"
            raise SandboxError(
                f"The run began on {began}, and the one in use has changed since: "
                "set the sandbox's `host`, or leave the context alone while it runs."
            )
        mounts, hidden = await self.workspace.plan()
        plan = replace(self._plan, mounts=mounts, hidden=hidden, offline=offline, waiting=waiting)
        self._held = await _Held.open(self._nursery, self._sandbox, _with_state(plan, plan.state))
        if self.workspace.remote:
            await self.workspace.send(self.box)

    async def host_box(self) -> Box:
        if self._host is None:
            plan = _with_state(replace(self._plan, programs=()), self.folder / "host-state")
            self._host = await _Held.open(self._nursery, no_sandbox(), plan)
        return self._host.box

    async def tear_down(self, keep: bool) -> Path | None:
        """Close the sandbox, and remove the workspace or say where it is kept."""
        workspace, lost = self.workspace, None
        try:
            if keep and workspace.remote:
                await workspace.bring_back(self.box)
        except SandboxError as error:
            lost = error
        finally:
            await self.close()
        if keep and not lost:
            return workspace.keeping_place
        await workspace.remove()
        if lost:
            raise SandboxError(f"What could not be saved went with the sandbox. {lost}") from lost
        return None

    async def close(self) -> None:
        held, self._held, self._host = (self._held, self._host), None, None
        for error in [await one.close() for one in held if one]:
            if error:
                raise error


def _with_state(plan: Plan, state: Path) -> Plan:
    state.mkdir(parents=True, exist_ok=True)
    return replace(plan, state=state)
