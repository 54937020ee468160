"""Runs the `sandreel` command in a process of its own, without importing Sandreel each time.

Importing takes most of a short command's time. So one server imports it all, and forks for each
command. `scenario.spawn(..., fresh=True)` starts a new Python, and so shows that a command loads
by itself.
"""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.reduction import DupFd

from sandreel.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "tests.support.preloaded"])


class Forked:
    """As much of `subprocess.Popen` as the tests use, in text mode.

    It runs the command, or else the Python in `code`, with `args`.
    """

    def __init__(self, args, cwd, env, stdin, stdout, stderr, prepare=None, code=None):
        self.args, self._reading = args, None
        with ExitStack() as theirs:
            pairs = [_ends(stdin, "w", theirs), *(_ends(s, "r", theirs) for s in (stdout, stderr))]
            (self.stdin, self.stdout, self.stderr), passed = zip(*pairs, strict=True)
            arguments = args, cwd, env, passed, prepare, code
            self._child = _CONTEXT.Process(target=_be_the_command, args=arguments, daemon=True)
            self._child.start()
        self.pid = self._child.pid

    @property
    def returncode(self):
        return self._child.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._child.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, timeout=None):
        if not self._reading:
            if self.stdin:
                self.stdin.close()
            threads = ThreadPoolExecutor()
            self._reading = [threads.submit(_read, pipe) for pipe in (self.stdout, self.stderr)]
            threads.shutdown(wait=False)
        self.wait(timeout)
        return tuple(reading.result(timeout) for reading in self._reading)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._child.terminate()

    def kill(self):
        self._child.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()
        self.wait()


def python(code, *args, cwd=None, env=None, stdin=subprocess.DEVNULL, stdout=1):
    """Start what `python -c` would, in a process that has imported Sandreel already."""
    args, env = list(map(str, args)), dict(os.environ if env is None else env)
    return Forked(args, cwd or os.getcwd(), env, stdin, stdout, 2, code=code)


class _Descriptor:
    """Arrives in the child as a descriptor of its own."""

    def __init__(self, number):
        self._number = number

    def __reduce__(self):
        return _detach, (DupFd(self._number),)


def _detach(duplicate):
    return duplicate.detach()


def _ends(stream, mode, theirs):
    """Our end of a standard stream, if it is a pipe, and the child's."""
    ours = None
    if stream == subprocess.PIPE:
        number, stream = os.pipe()[:: 1 if mode == "r" else -1]
        ours = os.fdopen(number, mode)
    elif stream == subprocess.DEVNULL:
        stream = os.open(os.devnull, os.O_RDWR)
    else:
        stream = os.dup(stream if isinstance(stream, int) else stream.fileno())
    theirs.callback(os.close, stream)
    return ours, _Descriptor(stream)


def _read(pipe):
    if pipe is None or pipe.closed:
        return None
    with pipe:
        return pipe.read()


def _be_the_command(args, cwd, env, descriptors, prepare, code):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    multiprocessing.current_process().daemon = False
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    # The server's own were set up for whatever it was started with.
    sys.stdin = os.fdopen(0, errors=sys.__stdin__.errors, closefd=False)
    sys.stdout = os.fdopen(1, "w", errors=sys.__stdout__.errors, closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    if prepare:
        prepare()
    sys.argv = ["sandreel", *args]
    atexit._clear()
    try:
        main() if code is None else exec(code, {"__name__": "__main__"})
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves by os._exit.
