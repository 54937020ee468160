"""Run this folder's shell scripts in a sandbox."""

import os
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import msgspec

from sandreel.actors.errors import GitError
from sandreel.actors.git.repository import printable
from sandreel.actors.sandbox.capture import Captured, capture
from sandreel.actors.sandbox.protocol import Box, Command, Sink


@cache
def source(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sh").read_text(encoding="utf-8")


class Scripts(msgspec.Struct, frozen=True):
    """A sandbox, with what every script is told. See prelude.sh."""

    box: Box
    env: Mapping[str, str]
    branch: str
    filters: Sequence[str]

    async def run(
        self,
        name: str,
        purpose: str,
        *args: str,
        module: str = "",
        into: Sink | None = None,
        **variables: str,
    ) -> Captured:
        """Run a script, or raise a `GitError` that names `purpose`."""
        variables |= {"module": module, "branch": self.branch, "filters": "\n".join(self.filters)}
        program = [
            "{",  # The shell reads a block to its end first, so a script cut short does nothing.
            *(f"{key}={shlex.quote(value)}" for key, value in variables.items()),
            shlex.join(["set", "--", *args]),
            source("prelude"),
            source(name),
            "} </dev/null\n",
        ]
        # On stdin there is no limit to size, and names that are not UTF-8 pass through any engine.
        command = Command(("sh", "-s"), self.env, os.fsencode("\n".join(program)))
        done = await capture(self.box, command, into=into)
        if done.code != 0:
            reason = " ".join(map(printable, done.stderr.splitlines())) or f"exit code {done.code}"
            raise GitError(f"git could not {purpose} in the sandbox: {reason}")
        return done
