"""Hand the user's terminal to a command, and give it back as it was."""

import os
import re
import signal
import subprocess
import termios
import tty
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import trio

from sandreel.actors.sandbox.protocol import Terminal

KEYBOARD, SCREEN = 0, 1
# What a killed interface leaves switched on: mouse and focus reports, bracketed paste, the
# keyboard protocol, the alternate screen, a hidden cursor, colours.
RESET = (
    "\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[<u"
    "\x1b7\x1b[?1047l\x1b8\x1b[?25h\x1b[0m"
)
# Ctrl-Z, plain and in two keyboard protocols. An agent has no shell to suspend to.
SUSPEND = re.compile(rb"\x1a|\x1b\[122;5u|\x1b\[27;5;122~")
_WATCHDOG = 'saved=$(stty -g <&2); echo; read -r _; stty "$saved" <&2; printf %s "$1" >&2'


def show(data: bytes) -> None:
    with suppress(OSError):  # A closed terminal also sends SIGHUP, which stops the run.
        while data:
            data = data[os.write(SCREEN, data) :]


@contextmanager
def _raw_mode() -> Iterator[None]:
    saved = termios.tcgetattr(KEYBOARD)
    # The watchdog's stdin ends when we do, so the terminal comes back after kill -9 too.
    with subprocess.Popen(
        ["sh", "-c", _WATCHDOG, "sh", RESET],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=SCREEN,
        start_new_session=True,
    ) as watchdog:
        assert watchdog.stdout
        watchdog.stdout.readline()
        tty.setraw(KEYBOARD, termios.TCSANOW)
        try:
            yield
        finally:
            with suppress(termios.error):
                termios.tcsetattr(KEYBOARD, termios.TCSADRAIN, saved)


def _size() -> tuple[int, int]:
    columns, rows = os.get_terminal_size(SCREEN)
    return columns or 80, rows or 24


@asynccontextmanager
async def open_console(job_control: bool = False) -> AsyncIterator[Terminal]:
    """With `job_control` the command is a shell, and so gets Ctrl-Z."""
    send_key, keys = trio.open_memory_channel[bytes](16)
    send_size, resizes = trio.open_memory_channel[tuple[int, int]](16)

    async def pass_keys() -> None:
        with send_key, suppress(OSError, trio.BrokenResourceError):
            while True:
                await trio.lowlevel.wait_readable(KEYBOARD)
                if not (data := os.read(KEYBOARD, 4096)):
                    return
                await send_key.send(data if job_control else SUSPEND.sub(b"", data))

    async def pass_sizes() -> None:
        with (
            trio.open_signal_receiver(signal.SIGWINCH) as signals,
            suppress(OSError, trio.BrokenResourceError),
        ):
            async for _ in signals:
                await send_size.send(_size())

    with _raw_mode():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_keys)
            nursery.start_soon(pass_sizes)
            yield Terminal(_size(), keys, resizes)
            nursery.cancel_scope.cancel()
