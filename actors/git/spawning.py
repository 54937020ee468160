"""Run a short program on the host.

A run starts dozens of these, and `trio.run_process` spends more on a thread and three tasks for
each than git does on its work. Here the caller's own task does it all.
"""

import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, TypeAlias

import trio

from sandreel.actors.batching import in_batch
from sandreel.actors.per_loop import per_loop

Ended: TypeAlias = tuple[int, bytes, bytes]
"""The exit code, the output unless that went to a file, and stderr."""

AT_ONCE = 32
"""So that a thousand runs that begin together neither use up our files nor stall their timers."""
_turns = per_loop(lambda: trio.CapacityLimiter(AT_ONCE))


async def run_program(
    argv: Sequence[str | Path],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> Ended:
    async with _turns():
        with ExitStack() as stack:
            if isinstance(stdin, bytes):
                stdin = stack.enter_context(_holding(stdin))
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is ours to act on, in order.
            )
            pipes = [stack.enter_context(pipe) for pipe in (child.stdout, child.stderr) if pipe]
            try:
                *printed, errors = await _read_all([pipe.fileno() for pipe in pipes])
                return await _wait(child), b"".join(printed), errors
            except BaseException:
                _signal(child, signal.SIGTERM)  # On TERM, git removes its lock files.
                with trio.move_on_after(5, shield=True):
                    await _wait(child)
                _signal(child, signal.SIGKILL)
                raise


async def ask_program(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> Ended:
    """For a program that changes nothing. Those who ask the same at once share one answer."""
    return await in_batch((*argv, cwd, *env.items()), None, lambda _: run_program(argv, cwd, env))


def _holding(data: bytes) -> IO[bytes]:
    """Something to read `data` from. A pipe is cheaper than a file, but holds little."""
    if len(data) > select.PIPE_BUF:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
        file.write(data)
        file.seek(0)
        return file
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    return open(reading, "rb")


def _signal(child: "subprocess.Popen[bytes]", number: int) -> None:
    """Also to its filters and fetches. Until it is reaped, the group's id can be no other's."""
    if child.returncode is None:
        with suppress(OSError):
            os.killpg(child.pid, number)


async def _read_all(descriptors: list[int]) -> list[bytes]:
    """We wait on the first that is open, and look at the other now and then, lest it fill."""
    pieces: dict[int, list[bytes]] = {descriptor: [] for descriptor in descriptors}
    for descriptor in descriptors:
        os.set_blocking(descriptor, False)
    while descriptors:
        with trio.move_on_after(0.02):
            await trio.lowlevel.wait_readable(descriptors[0])
        for descriptor in list(descriptors):
            with suppress(BlockingIOError):
                pieces[descriptor].append(piece := os.read(descriptor, 1 << 16))
                if not piece:
                    descriptors.remove(descriptor)
    return [b"".join(each) for each in pieces.values()]


async def _wait(child: "subprocess.Popen[bytes]") -> int:
    pause = 0.0  # Its pipes have closed, so it is about to end.
    while (code := child.poll()) is None:
        await trio.sleep(pause)
        pause = min(2 * pause or 0.001, 0.05)
    return code
