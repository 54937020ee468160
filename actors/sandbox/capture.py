"""Run a command in a sandbox for its result, where the output is not part of the run's story."""

import signal

import msgspec
import trio

from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.protocol import Box, Command, Sink

STDERR_TAIL = 4096
CUT_SHORT = (None, 128 + signal.SIGKILL, 128 + signal.SIGTERM)


class Captured(msgspec.Struct, frozen=True):
    code: int | None
    stdout: bytes
    stderr: str


async def capture(
    box: Box,
    command: Command,
    *,
    into: Sink | None = None,
    seconds: float = 1800,
    limit: int = 256 << 20,
) -> Captured:
    """Run `command`. Its stdout goes to `into`, or else is kept in memory up to `limit` bytes."""
    stdout, stderr = bytearray(), bytearray()
    stop = trio.Event()

    async def keep_stdout(data: bytes) -> None:
        if len(stdout) > limit:
            stop.set()
        else:
            stdout.extend(data)

    async def keep_stderr(data: bytes) -> None:
        stderr[:] = (stderr + data)[-STDERR_TAIL:]

    with trio.move_on_after(seconds):
        ended = await box.run(command, into or keep_stdout, keep_stderr, stop)
        if len(stdout) > limit:
            raise SandboxError(f"A command in the sandbox printed more than {limit} bytes.")
        if ended.code in CUT_SHORT:
            why = "ran out of memory" if ended.out_of_memory else "was lost"
            raise SandboxError(f"The sandbox {why} while Sandreel was at work in it.")
        return Captured(ended.code, bytes(stdout), stderr.decode(errors="replace").strip())
    raise SandboxError(f"A command in the sandbox did not end within {seconds:g} s.")
