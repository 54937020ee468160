"""Reaches an engine as the `docker` command does: by `ssh HOST docker system dial-stdio`.

A private socket stands for the engine. Each connection to it becomes the stdin and stdout of an
ssh process, so no byte passes through us, and the process ends when our end closes.
"""

import atexit
import functools
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from shlex import join
from urllib.parse import unquote, urlsplit

from sandreel.actors.errors import SandboxError

# Nobody is there to type a password, and a silent network must not hang a run.
OPTIONS = ("BatchMode=yes", "ConnectTimeout=30", "ServerAliveInterval=15", "ServerAliveCountMax=8")


def _argv(url: str) -> list[str]:
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.password or parts.query or parts.fragment:
            raise ValueError(url)
        port = ["-p", str(parts.port)] if parts.port else []
    except ValueError:
        problem = "The engine's address must read ssh://[USER@]HOST[:PORT][/SOCKET]."
        raise SandboxError(problem, final=True) from None
    if not (ssh := shutil.which("ssh")):
        raise SandboxError(f"{url} needs the ssh command: install OpenSSH's client.", final=True)
    user = ["-l", unquote(parts.username)] if parts.username else []
    engine = [f"--host=unix://{unquote(parts.path)}"] if parts.path.strip("/") else []
    dial = join(["docker", *engine, "system", "dial-stdio"])
    # `hostname` is in lower case, and ssh would then not find a `Host` that has capitals.
    host = parts.netloc.rpartition("@")[2].removeprefix("[")[: len(parts.hostname)]
    return [ssh, "-T", *(f"-o{each}" for each in OPTIONS), *user, *port, "--", host, dial]


class Relay:
    def __init__(self, url: str) -> None:
        self._argv = _argv(url)
        folder = Path(tempfile.mkdtemp(prefix="sandreel-ssh-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        self.path, self._log = folder / "engine.sock", folder / "log"
        self._log.touch()
        listener = socket.create_server(str(self.path), family=socket.AF_UNIX, backlog=4096)
        threading.Thread(target=self._serve, args=(listener,), daemon=True).start()

    def _serve(self, listener: socket.socket) -> None:
        children: list[subprocess.Popen[bytes]] = []
        while True:
            children = [child for child in children if child.poll() is None]
            # Out of processes or files, the caller finds its connection closed.
            with suppress(OSError), listener.accept()[0] as line, self._log.open("ab") as log:
                children.append(
                    subprocess.Popen(
                        self._argv,
                        stdin=line.fileno(),
                        stdout=line.fileno(),
                        stderr=log,
                        cwd="/",
                        start_new_session=True,
                    )
                )

    @property
    def complaint(self) -> str:
        """The last thing that ssh, or the command at the far end, had to say."""
        return self._log.read_text(errors="replace").strip().rpartition("\n")[2].rstrip(".")


@functools.cache
def relay(url: str) -> Relay:
    return Relay(url)
