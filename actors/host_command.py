"""Run a shell command of the user's own on the host, so that it cannot outlive Sandreel."""

import os
import signal
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio

STDERR_LIMIT = 1 << 16

# Stdin is a pipe that closes however Sandreel ends, and then the command's group is killed.
# What a finished command has left running, such as a tracker's server, stays.
_WATCHED = """
exec 5<"$2" 3<&0 <&5 5<&- 4>&2 2>/dev/null
(read -r _ <&3; kill -s KILL 0) &
(exec sh -c "$1" 2>&4 3<&- 4>&-)
status=$?
kill -s KILL $!
wait $!
exit $status
"""


class Exited(NamedTuple):
    code: int
    stdout: bytes
    stderr: bytes


async def run_on_host(
    command: str,
    cwd: Path,
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    stdout_limit: int = 0,
) -> Exited | None:
    """None if it took too long, and was killed. Output beyond the limits is left out."""
    reading, writing = os.pipe()
    with (
        os.fdopen(reading, "rb") as lifeline,
        os.fdopen(writing, "wb"),
        # Files and not pipes, which a server that the command starts would hold open.
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        given.write(stdin)
        given.seek(0)
        with trio.move_on_after(timeout):
            done = await trio.run_process(
                ["sh", "-c", _WATCHED, "sh", command, f"/dev/fd/{given.fileno()}"],
                cwd=cwd,
                env={**os.environ, **(env or {})},
                stdin=lifeline,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[given.fileno()],
                check=False,
                start_new_session=True,
                deliver_cancel=_kill_group,
            )
            stdout.seek(0)
            stderr.seek(0)
            return Exited(done.returncode, stdout.read(stdout_limit), stderr.read(STDERR_LIMIT))
    return None


async def _kill_group(process: trio.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
