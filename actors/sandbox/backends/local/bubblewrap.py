"""bubblewrap: the host's own system and agent, read-only, in new namespaces.

One `bwrap` lasts as long as the sandbox, with `launcher.py` as its process 1, so all commands share
a network and a process table. It needs no `--die-with-parent`, which follows the parent thread:
the launcher ends when its socket to us closes, and the kernel then kills the rest.
"""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import msgspec
import trio

from sandreel.actors.concurrency import in_thread, once
from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.folders import log_folders
from sandreel.actors.gateway import hosts
from sandreel.actors.sandbox.backends import layout, loopback, options, owners, probe
from sandreel.actors.sandbox.backends.builtin import Builtin
from sandreel.actors.sandbox.backends.local.box import open_local
from sandreel.actors.sandbox.backends.local.installations import View
from sandreel.actors.sandbox.backends.local.launcher_process import (
    LAUNCHER,
    PYTHON,
    launched,
    launcher_argv,
)
from sandreel.actors.sandbox.protocol import WORKDIR, Box, Command, Exit, Mount, Plan, Sink
from sandreel.events.access import Network

INIT = "/run/sandreel-init"
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_DENIED = ("Permission denied", "Operation not permitted", "No permissions")
NO_ROOT = (
    "Under bubblewrap nothing can run as root, since the system's folders are the host's own: "
    "install what is needed on the host, or use Docker or Podman."
)


@dataclass(frozen=True)
class _BubblewrapBox:
    inner: Box
    folders: layout.Layout
    host_network: bool

    async def run(self, command: Command, stdout: Sink, stderr: Sink, stop: trio.Event) -> Exit:
        await self.folders.refresh()
        command = replace(command, env=layout.trusting_the_workspace(command.env))
        ended = await self.inner.run(command, stdout, stderr, stop)
        return ended if self.host_network else replace(ended, left_running=False)


def _find_bwrap() -> str:
    if sys.platform != "linux":
        raise SandboxError("bubblewrap works only on Linux: use Docker or Podman.")
    if found := shutil.which("bwrap"):
        return found
    raise SandboxError("bubblewrap is not installed: install the package `bubblewrap`.")


def blocked_by_apparmor(error: Exception) -> bool:
    """Ubuntu lets bwrap make a user namespace, and then denies it every capability in there."""
    try:
        restricted = APPARMOR_SWITCH.read_text().strip() == "1"
    except OSError:
        return False
    # bwrap gives no errno but in its words, and runs with no locale.
    return restricted and any(words in str(error) for words in _DENIED)


def _remedy(error: Exception) -> str:
    if not blocked_by_apparmor(error):
        return (
            "It needs version 0.5 or later and permission to make user namespaces; "
            "or use Docker or Podman."
        )
    program = os.path.realpath(_find_bwrap())
    profile = f'abi <abi/4.0>, profile bwrap "{program}" flags=(unconfined) {{ userns, }}'
    return (
        "AppArmor restricts user namespaces here, as it does on Ubuntu 24.04 and later. "
        "Use Docker or Podman, or allow them for bwrap alone:\n"
        f"  echo {shlex.quote(profile)} | sudo tee /etc/apparmor.d/bwrap\n"
        "  sudo apparmor_parser --replace /etc/apparmor.d/bwrap"
    )


def _look(plan: Plan, user: owners.Owner) -> tuple[View, list[Mount]]:
    """What of the host to show. Its accounts are replaced: the agent's may not be among them."""
    view = View([plan.repository, plan.workspace, plan.state, *log_folders(plan.repository)])
    view.add_python(PYTHON)
    for program in ("git", *plan.programs):
        if not options.in_workspace(program):
            view.add_program(program)
    mounts = [Mount(path, path) for path in view.shown] + [Mount(str(LAUNCHER), INIT)]
    accounts = {
        "passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
        f"agent:x:{user[0]}:{user[1]}::{options.HOME}:/bin/sh\n",
        "group": f"root:x:0:\nagent:x:{user[1]}:\nnogroup:x:65534:\n",
    }
    try:
        plan.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in accounts.items():
            (file := plan.state.resolve() / name).write_text(text)
            file.chmod(0o644)
            mounts.append(Mount(str(file), f"/etc/{name}"))
    except OSError as error:
        raise SandboxError(f"The sandbox's folders could not be arranged: {error}.") from error
    return view, mounts


class Bubblewrap(Builtin, frozen=True, tag="bubblewrap"):
    summary = "this machine's own tools, shut off from your files (Linux)"
    missing_program = (
        "The sandbox lacks a program. bubblewrap shows only the system's folders: install it "
        "there, or set `mounts` and a `PATH` in `sandbox_options` in .sandreel/config.toml."
    )
    harmless = ("pids_limit",)

    mounts: tuple[Mount, ...] = ()
    env: dict[str, str] = {}
    network: bool | None = None
    pids_limit: Annotated[int, msgspec.Meta(ge=16)] = 4096
    allow_hosts: tuple[str, ...] = ()

    @property
    def remote(self) -> bool:
        return False

    @property
    def reach(self) -> Network:
        return loopback.reach_of(self.network)

    @property
    def isolated(self) -> bool:
        return True

    @property
    def refusal_of_root(self) -> str | None:
        return NO_ROOT

    async def check(self, repository: Path, programs: tuple[str, ...]) -> None:
        options.located(self.mounts, repository)
        key = (msgspec.json.encode(self), repository, programs, os.environ.get("PATH"))
        await once(key, lambda: self._try_out(repository, programs))

    async def _try_out(self, repository: Path, programs: tuple[str, ...]) -> None:
        try:
            _find_bwrap()
        except SandboxError as error:
            raise UsageError(*error.args) from None
        with tempfile.TemporaryDirectory(prefix="sandreel-check-") as folder:
            plan = Plan("check", repository, Path(folder, "work"), Path(folder, "state"))
            plan.workspace.mkdir()
            try:
                async with self.open(replace(plan, programs=programs)) as box:
                    lacking = await probe.missing(box, programs, self.env)
            except SandboxError as error:
                raise UsageError(
                    f"bubblewrap does not work here. {error} {_remedy(error)}"
                ) from error
        if lacking:
            raise UsageError(
                f"bubblewrap runs the host's own programs, and cannot run {', '.join(lacking)}: "
                "install it on this machine, on the PATH and readable by all."
            )

    @asynccontextmanager
    async def open(self, plan: Plan) -> AsyncIterator[Box]:
        argv = [_find_bwrap(), "--as-pid-1", "--new-session", "--chdir", "/"]
        argv += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
        if cut_off := loopback.is_cut_off(self.reach, plan):
            argv.append("--unshare-net")
        borrower = None if os.geteuid() else owners.stand_in(plan.workspace.resolve())
        if borrower:
            # A user namespace would only rename root. The launcher really becomes someone else,
            # and with that loses these three.
            argv += ["--cap-drop", "ALL"]
            for capability in ("CAP_SETUID", "CAP_SETGID", "CAP_DAC_OVERRIDE"):
                argv += ["--cap-add", capability]
        else:
            argv.append("--unshare-user")
        view, system = await in_thread(_look, plan, borrower or (os.geteuid(), os.getegid()))
        links = view.links
        folders = layout.Layout(
            plan, self.mounts, borrower, system=system, private={"tmp": "/tmp"}, links=list(links)
        )
        async with folders.ready():
            argv += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]
            steps = [(folder, ["--tmpfs", folder]) for folder in view.covered]
            steps += [(link, ["--symlink", to, link]) for link, to in links.items()]
            steps += [("/var/tmp", ["--perms", "1777", "--tmpfs", "/var/tmp"])]
            steps += [
                (
                    each.sandbox,
                    ["--ro-bind" if each.readonly else "--bind", each.host, each.sandbox],
                )
                for each in folders.mounts
            ]
            made: set[str] = set()
            for target, words in sorted(steps, key=lambda step: step[0]):
                # Left to itself, bwrap makes the folders above a file for their owner alone.
                if (parent := os.path.dirname(target)) not in made:
                    made.add(parent)
                    argv += ["--dir", parent]
                argv += words
            argv += ["--remount-ro", "/", "--"]
            argv += launcher_argv(INIT, *(borrower or (-1, -1)), self.pids_limit)
            env = {**layout.ENV, "PATH": view.path, "USER": "agent", "LANG": "C.UTF-8"}
            async with open_local(launched(argv), WORKDIR, env, NO_ROOT) as box:
                inner = _BubblewrapBox(box, folders, host_network=not cut_off)
                if plan.gateway is None:
                    yield inner
                else:
                    async with loopback.listening(plan.gateway, await box.listen()) as port:
                        yield loopback.WithGateway(inner, port, cut_off)


def bubblewrap(
    *,
    mounts: Sequence[options.MountLike] = (),
    env: Mapping[str, str] | None = None,
    network: bool | None = None,
    allow_hosts: Sequence[str] = (),
    pids_limit: int = 4096,
) -> Bubblewrap:
    """Run this machine's own agent and tools, shut off from the user's files. Linux only."""
    return options.checked(
        Bubblewrap,
        "bubblewrap",
        mounts=[options.mount(each) for each in options.listed("mounts", mounts)],
        env=options.environment(env),
        network=network,
        allow_hosts=hosts.checked(allow_hosts),
        pids_limit=pids_limit,
    )
