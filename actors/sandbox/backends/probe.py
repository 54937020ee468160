"""Asks a sandbox which programs it lacks."""

from collections.abc import Mapping, Sequence

from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.options import in_workspace
from sandreel.actors.sandbox.capture import capture
from sandreel.actors.sandbox.protocol import Box, Command

SCRIPT = 'for name; do command -v "$name" >/dev/null || echo "$name"; done'
# With a folder of the workspace on the PATH, the work itself may bring a program.
UNLESS_IN_WORKSPACE = 'case ":$PATH:" in (*":$PWD"[/:]* | *:[!/:~]*) exit 0 ;; esac; '


async def never_found(box: Box, programs: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Those that the sandbox lacks, and that no commit could add to it."""
    return await _ask(box, UNLESS_IN_WORKSPACE + SCRIPT, programs, env)


async def missing(box: Box, programs: Sequence[str], env: Mapping[str, str]) -> list[str]:
    names = dict.fromkeys(name for name in ("git", *programs) if not in_workspace(name))
    return await _ask(box, SCRIPT, list(names), env)


async def _ask(box: Box, script: str, names: Sequence[str], env: Mapping[str, str]) -> list[str]:
    path = {"PATH": env["PATH"]} if "PATH" in env else {}
    answer = await capture(box, Command(("/bin/sh", "-c", script, "sh", *names), path), seconds=60)
    if answer.code != 0:
        raise SandboxError(f"The sandbox cannot run sh: {answer.stderr or answer.code}.")
    return answer.stdout.decode(errors="replace").splitlines()
