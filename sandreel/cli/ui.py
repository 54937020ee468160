"""`sandreel ui`."""

import signal
from contextlib import nullcontext
from pathlib import Path

import trio

from sandreel.cli.terminal import INTERRUPTED, out, say
from sandreel.replay.lookup import resolve
from sandreel.viewer.browser import opened
from sandreel.viewer.library import Library
from sandreel.viewer.server import Server


def ui(run: str | None = None, /, *, port: int = 0, no_browser: bool = False) -> int:
    """Look at the runs in a browser. The page is read-only, and only for this machine.

    Parameters
    ----------
    run
        Open this one: an id, the start of one, `last`, or the path of a log or an archive.
    port
        The port on 127.0.0.1. With 0, a free one is taken.
    no_browser
        Only print the address.
    """
    cwd = Path.cwd()
    server = Server(Library(cwd, None if run is None else resolve(run, cwd)), port)
    trio.run(_serve_until_stopped, server, no_browser)
    return INTERRUPTED


async def _serve_until_stopped(server: Server, no_browser: bool) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        out(server.url)
        say("Anyone on this machine who has that address can read the logs. Ctrl-C ends it.")
        with nullcontext() if no_browser else opened(server.url):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(server.serve)
                await anext(signals)
                nursery.cancel_scope.cancel()
