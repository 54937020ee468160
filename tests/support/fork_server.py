"""Runs the `sandreel` command in a process of its own, without importing Sandreel each time.

Importing takes most of a short command's time. So one server imports it all, and forks for each
command. `scenario.spawn` starts a new Python, and so is what shows that a command loads by itself.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sandreel.cli import COMMANDS, main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "pytest",  # Each child imports the parent's main module.
        "sandreel.api.runs",
        "cryptography.hazmat.primitives.asymmetric.ed25519",
        "rich.console",
        *(f"sandreel.cli.{where.partition(':')[0]}" for where, _ in COMMANDS.values()),
    ]
)


def run_forked(cwd, args, env, seconds):
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        child = _CONTEXT.Process(target=_be_the_command, args=(cwd, args, env, outputs))
        child.start()
        try:
            child.join(seconds)
            if child.exitcode is None:
                raise subprocess.TimeoutExpired(args, seconds)
        finally:
            child.kill()
        return subprocess.CompletedProcess(args, child.exitcode, *map(Path.read_text, outputs))


def _be_the_command(cwd, args, env, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for number, path in enumerate((os.devnull, *outputs)):
        with open(path, "wb" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    sys.argv = ["sandreel", *args]
    atexit._clear()
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves by os._exit.
