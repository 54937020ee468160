"""One parent of `no_sandbox`'s launchers for all of a worker's tests.

Each `trio.run` would start its own, which is a tenth of a short test. The `sandreel` command still
does, and so do the tests that use the fixture `own_launcher`.
"""

import socket
import subprocess
from contextlib import asynccontextmanager

import pytest
import trio

from sandreel.actors.sandbox.backends.local import launcher_process

PARENT = launcher_process.launcher_argv(str(launcher_process.LAUNCHER), "parent")
_launched = launcher_process.launched


class _SharedParent:
    _process = _control = None

    @asynccontextmanager
    async def launched(self, argv):
        if argv != PARENT:
            async with _launched(argv) as control:
                yield control
            return
        if not self._process or self._process.poll() is not None:
            self._start()
        with trio.socket.from_stdlib_socket(self._control.dup()) as control:
            yield control

    def _start(self):
        self._control, theirs = socket.socketpair()
        with theirs:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self._process = subprocess.Popen(
                PARENT, stdin=theirs, cwd="/", start_new_session=True, **quiet
            )
        assert self._control.recv(1)

    def end(self):
        if self._process:
            self._control.close()
            self._process.wait()
            self._process = None


@pytest.fixture(autouse=True, scope="session")
def _shared_parent():
    parent = _SharedParent()
    launcher_process.launched = parent.launched
    yield parent
    parent.end()


@pytest.fixture
def own_launcher(_shared_parent, monkeypatch):
    _shared_parent.end()
    monkeypatch.setattr(launcher_process, "launched", _launched)
