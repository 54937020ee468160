"""A workspace with the sandbox around it. It may outlive a run: a warm sandbox lends its own."""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from sandreel.actors.errors import SandboxError, SandreelError
from sandreel.actors.git.repository import Repository
from sandreel.actors.git.workspace import Workspace
from sandreel.actors.sandbox.backends.catalog import no_sandbox
from sandreel.actors.sandbox.protocol import Box, Plan, Sandbox
from sandreel.actors.sandbox.shell_edits import ShellEdits
from sandreel.actors.sandbox.transfer import copy_tree
from sandreel.actors.work_folders import work_folder
from sandreel.events.spec import RunSpec

if TYPE_CHECKING:
    from sandreel.actors.gateway.playback.player import Player

CHECK = "check"


def workspace_of(repository: Repository, spec: RunSpec, isolated: bool) -> Workspace:
    user = spec.started_by
    return Workspace(
        repository,
        run_id=spec.run_id,
        folder=work_folder(repository.root, spec.run_id),
        base=spec.git.base,
        branch=spec.git.source_branch,
        target=spec.git.target_branch,
        in_place=spec.git.in_place,
        isolated=isolated,
        copied=spec.copied,
        copy=spec.copy,
        remote=spec.sandbox.remote,
        former=spec.former,
        fetched=spec.git.target_ref if spec.git.pull_request else None,
        author=(user.name, user.email) if user and user.name and user.email else None,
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
        check_base: str | None = None,
    ) -> None:
        """With `check_base`, it is the site of the run's check, and its clone starts there."""
        self.workspace = workspace_of(repository, spec, sandbox.isolated)
        if check_base:
            # Inside the run's own folder and under its id, so that all clean-up covers it too.
            folder = self.workspace.folder / CHECK
            self.workspace = replace(self.workspace, folder=folder, base=check_base)
        self.folder = self.workspace.folder
        self._nursery, self._sandbox = nursery, sandbox
        self._for_check = partial(Site, nursery, repository, spec, sandbox, programs)
        self.gateways: list[Callable[[trio.abc.Stream, bool], Awaitable[None]]] = []
        """Those of the runs that use it. A run that borrows a warm sandbox is the last."""
        self.player: Player | None = None
        """A re-run's, which may keep the sandbox as it is for the user's shell."""
        self._is_checks, self._has_gateway = check_base is not None, spec.gateway.network != "own"
        self._plan = Plan(
            owner=spec.run_id,
            repository=repository.root,
            workspace=self.workspace.path,
            state=self.folder / "state",
            programs=programs,
            publish_ports=check_base is None,
        )
        self.undisturbed = True
        """No command has run in the workspace since it was made or saved."""
        self.shell_edits = ShellEdits(spec.git.base)
        self._filling = False
        self.host_holds_ports = self.sandbox_holds_ports = False
        """A hook has left a process running there, which may listen on a port of the host's."""
        may_be_checked = bool(spec.rules.check) or spec.mode == "hold"
        self._keeps_host_files = may_be_checked and not (check_base or self.workspace.in_place)
        self.after_host_hooks = self.folder / "after-host-hooks"
        """A copy of the files as they were then, if one of those hooks left a process running."""
        self.execs: deque[str] = deque(maxlen=5)
        """The last commands that the caller ran in a warm sandbox."""
        self._held: _Held | None = None
        self._host: _Held | None = None
        self._check: Site | None = None

    @property
    def is_open(self) -> bool:
        return self._held is not None

    @property
    def is_ready(self) -> bool:
        """It is open, and has the workspace's files."""
        return self.is_open and not self._filling

    @property
    def check(self) -> "Site":
        if self._check is None:
            raise SandboxError("The check's sandbox is gone.")
        return self._check

    @property
    def box(self) -> Box:
        if self._held is None:
            raise SandboxError("The sandbox is gone.")
        return self._held.box

    @property
    def env(self) -> Mapping[str, str]:
        return self.workspace.env

    async def open(
        self,
        *,
        offline: bool = False,
        waiting: Callable[[str], object] = id,
        no_room: Callable[[str], object] = id,
    ) -> None:
        """Start a sandbox, in place of any that was lost."""
        await self._drop_sandbox()
        await self._keep_what_host_hooks_made()
        if self._sandbox.remote != self.workspace.remote:
            began = "a remote engine" if self.workspace.remote else "an engine on this machine"
            raise SandboxError(
                f"The run began on {began}, and the one in use has changed since: "
                "set the sandbox's `host`, or leave the context alone while it runs."
            )
        mounts, hidden = await self.workspace.plan()
        plan = replace(self._plan, mounts=mounts, hidden=hidden, offline=offline, waiting=waiting)
        gateway = self._connect if self._has_gateway and not offline else None
        plan = replace(plan, no_room=no_room, gateway=gateway)
        self._held = await _Held.open(self._nursery, self._sandbox, _with_state(plan, plan.state))
        if self.workspace.remote:
            self._filling = True
            await self.workspace.send(self.box)
            self._filling = False

    async def _connect(self, stream: trio.abc.Stream) -> None:
        if self.gateways:
            await self.gateways[-1](stream, self._is_checks)

    async def _keep_what_host_hooks_made(self) -> None:
        """Run again for a check, a hook would find its own port taken.

        Nor can its process be stopped meanwhile: it would start anew on the agent's files.
        """
        if self.host_holds_ports and self._keeps_host_files:
            self._keeps_host_files = False  # After the first sandbox, the files are the agent's.
            await trio.to_thread.run_sync(copy_tree, self.workspace.path, self.after_host_hooks)

    async def _drop_sandbox(self) -> None:
        held, self._held, self.sandbox_holds_ports = self._held, None, False
        if held:
            await held.close()

    async def give_up(self) -> None:
        """End the sandbox and all that its hooks started. A local workspace gets a bare one."""
        await (self._drop_sandbox() if self.workspace.remote else self.open())

    async def new_check(self, base: str) -> "Site":
        await self.remove_check()
        self._check = self._for_check(base)
        self._check.gateways = self.gateways
        return self._check

    async def remove_check(self) -> None:
        """End the check's sandbox and delete its workspace, also one that a crash has left."""
        crashed = self._check is None
        check, self._check = self._check or self._for_check(self.workspace.base), None
        try:
            await check.close()
            if crashed and check._plan.state.exists() and not self.workspace.remote:
                # A hook may have left files of root's, which a sandbox gives back as it opens.
                with suppress(SandreelError):
                    await check.open(offline=True)
                await check.close()
        finally:
            await check.workspace.delete()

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
        sites = [self._check, self] if self._check else [self]
        held = [one for site in sites for one in (site._held, site._host) if one]
        for site in sites:
            site._held = site._host = None
        for error in [await one.close() for one in held]:
            if error:
                raise error


def _with_state(plan: Plan, state: Path) -> Plan:
    state.mkdir(parents=True, exist_ok=True)
    return replace(plan, state=state)
