"""Enter the sandbox of a run that is alive, in this process or another, from this terminal."""

import os
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio

from sandreel.actors.concurrency import helpers, in_thread
from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.sandbox import shell_link as wire
from sandreel.actors.sandbox.console import open_console
from sandreel.api.launch.identity import this_user
from sandreel.events.writer import has_writer

ANY_SHELL = ("sh", "-c", 'exec "$(command -v "$SHELL" || command -v bash || echo sh)"')
ANSWER_SECONDS = 60.0


async def enter(
    log: Path, command: Sequence[str] = (), tell: Callable[[str], object] = id
) -> int | None:
    """Run a shell, or `command`, on our stdin, stdout and stderr, and return its exit status.

    A command of one word is a shell script. Returns None if the run ended before it let us in, and
    raises `SandboxError` if the command was cut short. `tell` hears why entering has to wait.
    """
    argv = ("sh", "-c", *command) if len(command) == 1 else tuple(command) or ANY_SHELL
    if not all(os.fsencode(word).decode(errors="replace") == word for word in argv):
        raise UsageError("The command is not UTF-8 text; put it in a script, and run that.")
    size, env = None, {}
    if os.isatty(0) and os.isatty(1):
        columns, rows = os.get_terminal_size(1)
        size = columns or 80, rows or 24
        env = {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ}
    async with _link_to(log) as link:
        if link is None or not await link.send(wire.Enter(argv, this_user(), env, size)):
            return None
        while not isinstance(message := await link.receive(), wire.Entered):
            if message is None:
                return None
            if isinstance(message, wire.Waiting):
                tell("Waiting for the sandbox to start.")
        left = await _relay(link, terminal=size is not None, reads_keyboard=not command)
    if left is None:
        raise SandboxError("The run has ended, and the shell with it.")
    if left.cut_short or left.exit_code is None:
        raise SandboxError(left.cut_short or "The sandbox gave no exit status for the command.")
    return left.exit_code


@asynccontextmanager
async def _link_to(log: Path) -> AsyncIterator[wire.Link | None]:
    path = log.with_name(secrets.token_hex(8) + wire.SUFFIX)
    draft, accepted = path.with_suffix(".new"), None
    with trio.socket.socket(trio.socket.AF_UNIX) as listener:
        try:
            with wire.short_path(draft) as address:
                await listener.bind(address)
            listener.listen()
            draft.chmod(0o666)  # The folder decides who may connect, also when root enters.
            draft.rename(path)  # Only now: the run removes a socket that refuses it.
            with trio.move_on_after(ANSWER_SECONDS) as patience:
                while not accepted and has_writer(log):
                    with trio.move_on_after(0.2):
                        accepted, _ = await listener.accept()
        finally:
            for name in (draft, path):
                name.unlink(missing_ok=True)
    if accepted:
        async with trio.SocketStream(accepted) as stream:
            yield wire.Link(stream)
    elif patience.cancelled_caught:
        raise SandboxError(
            f"{log.parent.name} has not answered in {ANSWER_SECONDS:g} s. Its process may be "
            "suspended, on another machine, or of an older version of Sandreel."
        )
    else:
        yield None


async def _relay(link: wire.Link, terminal: bool, reads_keyboard: bool) -> wire.Left | None:
    async with AsyncExitStack() as stack:
        console = await stack.enter_async_context(open_console(True)) if terminal else None
        nursery = await stack.enter_async_context(helpers())
        if console:
            nursery.start_soon(_pass_keys, link, console.keys)
            nursery.start_soon(_pass_sizes, link, console.resizes)
        else:
            nursery.start_soon(_pass_input, link, reads_keyboard)
        while isinstance(message := await link.receive(), wire.Printed):
            try:
                # In a thread, since a pager may make us wait, and the run may be in this process.
                await in_thread(_write, 1 + message.stderr, message.data, abandon=True)
            except BrokenPipeError:
                return wire.Left(141)  # As SIGPIPE would have ended the command.
    return message if isinstance(message, wire.Left) else None


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


async def _pass_keys(link: wire.Link, keys: trio.abc.ReceiveChannel[bytes]) -> None:
    async for data in keys:
        await link.send(wire.Typed(data))


async def _pass_sizes(link: wire.Link, sizes: trio.abc.ReceiveChannel[tuple[int, int]]) -> None:
    async for size in sizes:
        await link.send(wire.Resized(size))


async def _pass_input(link: wire.Link, reads_keyboard: bool) -> None:
    """In `sandreel shell RUN -- git log | less`, the keyboard is the pager's."""
    if reads_keyboard or not os.isatty(0):
        with suppress(OSError):
            while data := await in_thread(os.read, 0, 1 << 16, abandon=True):
                await link.send(wire.Typed(data))
    await link.send(wire.Typed(b""))
