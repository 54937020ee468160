"""Where an engine listens. These functions block: call them in a thread."""

import hashlib
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.docker import ssh
from sandreel.actors.tls import client_context

START_SECONDS = 30


@dataclass(frozen=True)
class Tls:
    verify: bool
    authority: str | None
    client: tuple[str, str] | None

    @classmethod
    def from_folder(cls, folder: Path, verify: bool, *, needs_authority: bool = False) -> "Tls":
        authority, certificate, key = (folder / f"{name}.pem" for name in ("ca", "cert", "key"))
        return cls(
            verify,
            str(authority) if needs_authority or authority.exists() else None,
            (str(certificate), str(key)) if certificate.exists() or key.exists() else None,
        )

    def context(self) -> ssl.SSLContext:
        try:
            return client_context(self.authority, self.client, self.verify)
        except OSError as error:
            raise SandboxError(f"The engine's TLS files are at fault: {error}.") from None


@dataclass(frozen=True)
class Endpoint:
    url: str
    tls: Tls | None = None

    def __post_init__(self) -> None:
        if not self.url.startswith(("unix://", "tcp://", "ssh://")):
            scheme = self.url.partition(":")[0]
            raise SandboxError(
                f"The engine's address must begin with unix://, tcp:// or ssh://, not {scheme}.",
                final=True,
            )

    @property
    def relay(self) -> ssh.Relay | None:
        return ssh.relay(self.url) if self.url.startswith("ssh://") else None

    @property
    def address(self) -> str:
        """Where to connect."""
        return f"unix://{self.relay.path}" if self.relay else self.url


def is_remote(name: str, host: str | None) -> bool:
    """Only a socket on this machine suggests an engine that sees this machine's folders."""
    url = host or os.environ.get("CONTAINER_HOST", "")
    if name == "docker":
        with suppress(SandboxError):  # Connecting reports it.
            url = docker_endpoint(host).url
    return url.startswith(("tcp://", "ssh://"))


def docker_endpoint(host: str | None) -> Endpoint:
    """As the `docker` command finds it: a given host, DOCKER_HOST, or the context in use."""
    config = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    if url := host or os.environ.get("DOCKER_HOST"):
        verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
        if url.startswith("tcp://") and (verify or os.environ.get("DOCKER_TLS")):
            folder = Path(os.environ.get("DOCKER_CERT_PATH") or config)
            # Only a context may leave the authority to the system.
            return Endpoint(url, Tls.from_folder(folder, verify, needs_authority=True))
        return Endpoint(url)
    name = os.environ.get("DOCKER_CONTEXT")
    try:
        if not name and (config / "config.json").exists():
            name = json.loads((config / "config.json").read_bytes()).get("currentContext")
        if not name or name == "default":
            return Endpoint("unix:///var/run/docker.sock")
        digest = hashlib.sha256(name.encode()).hexdigest()
        context = json.loads((config / "contexts/meta" / digest / "meta.json").read_bytes())
        found = context["Endpoints"]["docker"]
        keys, verify = config / "contexts/tls" / digest / "docker", not found.get("SkipTLSVerify")
        secure = found["Host"].startswith("tcp://") and (keys.exists() or not verify)
        return Endpoint(found["Host"], Tls.from_folder(keys, verify) if secure else None)
    except (OSError, ValueError, KeyError, AttributeError) as error:
        raise SandboxError(
            f"The Docker context {name or 'in use'} cannot be read from {config}: "
            "choose one of `docker context ls`, or set DOCKER_HOST."
        ) from error


def podman_endpoint(host: str | None) -> Endpoint:
    if url := host or os.environ.get("CONTAINER_HOST"):
        return Endpoint(url)
    if not (podman := shutil.which("podman")):
        raise SandboxError("Podman is not installed: install it, or choose another sandbox.")
    if sys.platform == "linux":
        return Endpoint(f"unix://{_service.socket_of(podman)}")
    argv = [podman, "machine", "inspect", "--format", "{{.ConnectionInfo.PodmanSocket.Path}}"]
    try:
        path = subprocess.check_output(argv, stderr=subprocess.DEVNULL, timeout=START_SECONDS)
    except subprocess.SubprocessError as error:
        raise SandboxError("Podman has no machine: run `podman machine init --now`.") from error
    return Endpoint(f"unix://{os.fsdecode(path).strip()}")


class _PodmanService:
    """Podman has no daemon, so this process has a service of its own, which ends when it does."""

    WATCHDOG = """
    "$1" system service --time 0 "unix://$2/api.sock" </dev/null >"$2/log" 2>&1 &
    read -r _
    kill $!
    wait
    rm -rf "$2"
    """

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._folder = Path()

    def socket_of(self, podman: str) -> Path:
        with self._turn:
            if not (self._watchdog and self._answers()):
                self._start(podman)
            return self._folder / "api.sock"

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._folder / "api.sock")) == 0

    def _start(self, podman: str) -> None:
        if self._watchdog and self._watchdog.stdin:
            self._watchdog.stdin.close()
        self._folder = Path(tempfile.mkdtemp(prefix="sandreel-podman-"))
        (log := self._folder / "log").touch()
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", self.WATCHDOG, "sandreel-podman", podman, self._folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        deadline = time.monotonic() + START_SECONDS
        while not self._answers():
            said = log.read_text(errors="replace").strip()
            if "Error:" in said or time.monotonic() > deadline:
                raise SandboxError(f"Podman's service did not start ({said}): try `podman info`.")
            time.sleep(0.02)


_service = _PodmanService()
