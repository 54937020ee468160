"""Runs single tests in other network namespaces, without starting Python and pytest for each.

The server is started with the environment that the tests may see. It imports all that they need,
and forks for each test that it is asked for, on a line of its stdin.
"""

import ctypes
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pytest
import trio

CLONE_NEWNET = 0x40000000
PRELOADED = (
    *("pytest_trio.plugin", "xdist.plugin", "genai_prices.data"),
    *(f"tests.support.{name}" for name in ("gitea", "jobs", "servers", "stored_logs", "preloaded")),
)


def run_sealed(nodeid, root, env, network_of, folder):
    """The test's exit status and output. It joins the network of a process, or has a new one."""
    server = _server(root, tuple(env.items()))
    with tempfile.TemporaryDirectory() as home, tempfile.NamedTemporaryFile() as output:
        try:
            asked = [nodeid, network_of, str(folder), home, output.name]
            print(json.dumps(asked), file=server.stdin, flush=True)
            status = int(server.stdout.readline())
        except BaseException:  # Such as a timeout.
            _server.cache_clear()
            os.killpg(server.pid, signal.SIGKILL)
            raise
        return status, Path(output.name).read_text(errors="replace")


@functools.cache
def _server(root, env):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    argv = [sys.executable, "-m", __name__]
    return subprocess.Popen(argv, cwd=root, env=dict(env), start_new_session=True, **pipes)


def _enter_network(pid):
    libc = ctypes.CDLL(None, use_errno=True)
    if pid:
        with open(f"/proc/{pid}/ns/net") as namespace:
            failed = libc.setns(namespace.fileno(), CLONE_NEWNET)
    else:
        failed = libc.unshare(CLONE_NEWNET)
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if not pid:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def _be_the_test(nodeid, network_of, folder, home, output):
    with open(os.devnull) as nothing, open(output, "a") as file:
        for number, source in enumerate((nothing, file, file)):
            os.dup2(source.fileno(), number)
    _enter_network(network_of)
    os.environ["HOME"] = home
    quiet = ("-q", "-W", "ignore::pytest.PytestAssertRewriteWarning")
    unused = ("-p", "no:cacheprovider", "-p", "no:hypothesispytest")
    # With no folder of its own, pytest would delete those of earlier sessions in this test's time.
    sys.exit(pytest.main([*quiet, *unused, f"--basetemp={folder}", nodeid]))


def _serve():
    from sandreel.actors.metering import price_of
    from tests.support.clis import MODELS

    for name in PRELOADED:
        import_module(name)
    for model in MODELS:  # Each takes a process, whose answer the tests then inherit.
        trio.run(price_of, model)
    for line in sys.stdin:
        if not (child := os.fork()):
            _be_the_test(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
