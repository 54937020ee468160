"""No sandbox at all: commands run on the host, as the user."""

import os
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.sandbox.backends import options
from sandreel.actors.sandbox.backends.builtin import Builtin
from sandreel.actors.sandbox.backends.local.box import open_local
from sandreel.actors.sandbox.backends.local.launcher_process import (
    LAUNCHER,
    forked,
    launcher_argv,
    start_early,
)
from sandreel.actors.sandbox.backends.loopback import WithGateway, listening
from sandreel.actors.sandbox.protocol import Box, Plan
from sandreel.events.access import Network

HARMLESS = ("HOME", "PATH", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "TERM", "COLORTERM")
LOCALE = ("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE")
NO_ROOT = "Without a sandbox nothing can run as root: drop root=True, or use Docker or Podman."


class NoSandbox(Builtin, frozen=True, tag="none"):
    summary = "no protection at all"

    env: dict[str, str] = {}

    @property
    def remote(self) -> bool:
        return False

    @property
    def isolated(self) -> bool:
        return False

    @property
    def reach(self) -> Network:
        return "open"

    @property
    def refusal_of_root(self) -> str | None:
        return NO_ROOT if os.geteuid() else None

    async def examine_engine(self, repository: Path) -> str:
        await self.check(repository, ())
        return "none: nothing confines the agent"

    async def check(self, repository: Path, programs: tuple[str, ...]) -> None:
        for program in ("git", *programs):
            if not options.in_workspace(program) and not shutil.which(
                program, path=self.env.get("PATH")
            ):
                raise UsageError(f"{program} is not on the PATH: install it.")

    async def get_ready(self) -> None:
        await start_early(launcher_argv(str(LAUNCHER)))

    @asynccontextmanager
    async def open(self, plan: Plan) -> AsyncIterator[Box]:
        scratch = plan.state.absolute() / "scratch"
        try:
            scratch.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SandboxError(f"The sandbox's folders could not be made: {error}.") from error
        env = {"HOME": os.path.expanduser("~"), "PATH": os.defpath}
        env |= {name: os.environ[name] for name in (*HARMLESS, *LOCALE) if name in os.environ}
        env["SANDREEL_SCRATCH"] = str(scratch)
        folder, no_root = str(plan.workspace.absolute()), NO_ROOT if os.geteuid() else ""
        async with open_local(forked(launcher_argv(str(LAUNCHER))), folder, env, no_root) as box:
            if plan.gateway is None:
                yield box
            else:
                async with listening(plan.gateway) as port:
                    yield WithGateway(box, port)


def no_sandbox(*, env: Mapping[str, str] | None = None) -> NoSandbox:
    """Run on the host, with all of the user's rights. It protects nothing."""
    return NoSandbox(options.environment(env))
