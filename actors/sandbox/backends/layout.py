"""Which host folders an isolated sandbox shows where, made ready before and tidied after."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePosixPath

import trio

from sandreel.actors.concurrency import in_thread
from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.folders import OWN, log_folders
from sandreel.actors.git.host import config_variables
from sandreel.actors.sandbox.backends import mirror, options, owners
from sandreel.actors.sandbox.protocol import WORKDIR, Mount, Plan
from sandreel.actors.work_folders import places

SCRATCH = "/sandreel-scratch"
ENV = {"HOME": options.HOME, "SANDREEL_SCRATCH": SCRATCH}


def below(path: str, folder: str) -> str | None:
    """`path` relative to `folder`, if it lies strictly inside."""
    prefix = folder.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) and path != prefix else None


def trusting_the_workspace(env: Mapping[str, str]) -> dict[str, str]:
    """Add git's `safe.directory`: a checkout of root's, or a root command, has another owner."""
    return {**env, **config_variables({"safe.directory": WORKDIR}, after=env)}


class Layout:
    """`borrower` is who gets the writable folders meanwhile, if the agent is not the user.

    `private` names more folders of the sandbox's own, and `links` the symlinks that it will make.
    """

    def __init__(
        self,
        plan: Plan,
        users: Sequence[Mount],
        borrower: owners.Owner | None,
        *,
        system: Sequence[Mount] = (),
        private: Mapping[str, str] = {},
        links: Sequence[str] = (),
    ) -> None:
        self.state = plan.state.resolve()
        self.mounts: list[Mount] = []
        self.trees: list[owners.Tree] = []
        self._plan, self._users, self._borrower = plan, users, borrower
        self._system, self._links = system, links
        self._private = {"home": options.HOME, "scratch": SCRATCH, **private}
        self._workspace = plan.workspace.resolve()
        self._mirrors: dict[str, str] = {}
        self._mount_points: list[Path] = []
        self._refreshing = trio.Lock()

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        try:
            await self.on_disk(self._prepare)
            yield
        finally:
            with trio.CancelScope(shield=True):
                await self.on_disk(self._tidy)

    async def refresh(self) -> None:
        """Call before each command."""
        for host, copy in self._mirrors.items():
            async with self._refreshing:
                await self.on_disk(mirror.refresh, host, copy)

    async def on_disk(self, function: Callable[..., None], *args: str) -> None:
        try:
            await in_thread(function, *args)
        except UsageError as error:
            raise SandboxError(*error.args) from error
        except OSError as error:
            raise SandboxError(f"The sandbox's folders could not be arranged: {error}.") from error

    def _prepare(self) -> None:
        plan, workspace = self._plan, str(self._workspace)
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        private = dict(self._private)
        for number, name in enumerate(plan.hidden):
            if inside := below(os.path.realpath(self._workspace / name), workspace):
                private[f"hidden-{number}"] = f"{WORKDIR}/{inside}"
        ours = [Mount(workspace, WORKDIR, readonly=False)]
        for name, inside in private.items():
            (self.state / name).mkdir(exist_ok=True)
            ours.append(Mount(str(self.state / name), inside, readonly=False))
        for number, each in enumerate(plan.mounts):
            host = os.path.realpath(each.host, strict=True)
            if each.readonly and self._borrower and mirror.is_private(host):
                (self.state / "mirrors").mkdir(mode=0o700, exist_ok=True)
                self._mirrors[host] = str(self.state / "mirrors" / str(number))
                mirror.refresh(host, self._mirrors[host])
            ours.append(Mount(self._mirrors.get(host, host), each.sandbox, each.readonly))
        users = [] if plan.offline else options.located(self._users, plan.repository)
        by_target = {
            each.sandbox: each for each in (*self._system, *users, *self._covers(users), *ours)
        }
        self.mounts = [by_target[target] for target in sorted(by_target)]

        writable = [each for each in ours if not each.readonly]
        for each in self.mounts:
            self._make_way(each.sandbox, writable, "folder" if os.path.isdir(each.host) else "file")
        for link in self._links:
            self._make_way(link, writable, "link")
        in_place = self._workspace == plan.repository.resolve()
        for each in writable:
            skipped = {below(other.sandbox, each.sandbox) for other in self.mounts}
            skipped |= {below(host, each.host) for host in (str(self.state), *_hosts(users))}
            checkout = in_place and each.sandbox == WORKDIR
            self.trees.append(
                owners.Tree(each.host, each.sandbox, frozenset(filter(None, skipped)), checkout)
            )
        if self._borrower:
            owners.lend(self.trees, self._borrower, self.state / "owners.json")

    def _covers(self, users: Sequence[Mount]) -> list[Mount]:
        """An empty folder over the logs and workspaces that the user's mounts would show."""
        covers, empty = [], self.state / "nothing"
        for folder in (*log_folders(self._plan.repository), *places()) if users else ():
            for each in users:
                if inside := below(os.path.realpath(folder), each.host):
                    if folder.name == OWN:  # Another worktree may have its first run meanwhile.
                        folder.mkdir(exist_ok=True)
                    if folder.is_dir():
                        empty.mkdir(exist_ok=True)
                        covers.append(Mount(str(empty), f"{each.sandbox}/{inside}"))
        return covers

    def _make_way(self, target: str, writable: Sequence[Mount], kind: str) -> None:
        """Make a mount point ourselves: an engine would make it as root, and through symlinks."""
        holders = [each for each in self.mounts if below(target, each.sandbox)]
        if not holders or holders[-1] not in writable:
            return
        path = Path(holders[-1].host)
        is_workspace = path == self._workspace
        parts = PurePosixPath(target).relative_to(holders[-1].sandbox).parts
        for depth, part in enumerate(parts, 1):
            path /= part
            if path.is_symlink():
                if is_workspace:
                    raise SandboxError(f"Nothing can be mounted at {target}: {path} is a symlink.")
                path.unlink()
            wanted = kind if depth == len(parts) else "folder"
            if wanted == "link" or path.exists():
                continue
            if wanted == "folder":
                path.mkdir()
            else:
                path.touch()
            if is_workspace:
                self._mount_points.append(path)

    def _tidy(self) -> None:
        if self._borrower and self.trees:
            owners.take_back(self.trees, self._borrower, self.state / "owners.json")
        for path in reversed(self._mount_points):
            with suppress(OSError):
                if os.path.realpath(path) != str(path):
                    continue
                if path.is_dir():
                    path.rmdir()
                elif not path.stat().st_size:
                    path.unlink()


def _hosts(mounts: Sequence[Mount]) -> list[str]:
    return [each.host for each in mounts]
