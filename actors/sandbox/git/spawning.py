"""Run a short program on the host.

A run starts dozens of these, and `trio.run_process` spends more on a thread and three tasks for
each than git does on its work. Here one task reads one pipe, and the rest goes through files.
"""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import trio

AT_ONCE = 32
"""So that a thousand runs that begin together neither use up our files nor stall their timers."""
_turns = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("host programs")


async def run_program(
    argv: Sequence[str | Path],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> tuple[int, bytes, bytes]:
    """Its exit code, its output unless that went to `stdout`, and its stderr."""
    if (turns := _turns.get(None)) is None:
        _turns.set(turns := trio.CapacityLimiter(AT_ONCE))
    async with turns:
        with ExitStack() as stack:
            if isinstance(stdin, bytes):
                given, stdin = stdin, stack.enter_context(tempfile.TemporaryFile())
                stdin.write(given)
                stdin.seek(0)
            spool = None if stdout else stack.enter_context(tempfile.TemporaryFile())
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout or subprocess.PIPE,
                stderr=spool or subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is ours to act on, in order.
            )
            pipe = child.stdout or child.stderr
            assert pipe
            try:
                with pipe:
                    piped = await _read_all(pipe.fileno())
                code = await _wait(child)
            except BaseException:
                _signal(child, signal.SIGTERM)  # On TERM, git removes its lock files.
                with trio.move_on_after(5, shield=True):
                    await _wait(child)
                _signal(child, signal.SIGKILL)
                raise
            if spool is None:
                return code, b"", piped
            spool.seek(0)
            return code, piped, spool.read()


def _signal(child: "subprocess.Popen[bytes]", number: int) -> None:
    """Also to its filters and fetches. Until it is reaped, the group's id can be no other's."""
    if child.returncode is None:
        with suppress(OSError):
            os.killpg(child.pid, number)


async def _read_all(descriptor: int) -> bytes:
    pieces: list[bytes] = []
    while True:
        await trio.lowlevel.wait_readable(descriptor)
        if not (piece := os.read(descriptor, 1 << 16)):
            return b"".join(pieces)
        pieces.append(piece)


async def _wait(child: "subprocess.Popen[bytes]") -> int:
    pause = 0.0  # Its pipe has closed, so it is about to end.
    while (code := child.poll()) is None:
        await trio.sleep(pause)
        pause = min(2 * pause or 0.001, 0.05)
    return code
