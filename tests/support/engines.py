"""The real engines that `.ci/engines start` provides.

Tests talk only to the engines that its variables name, never to a default socket.
"""

import functools
import os
import shutil
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from sandreel.actors.sandbox.backends.catalog import FACTORIES
from tests.support.repos import write

KINDS = ("none", "bubblewrap", "docker", "podman")
EACH_KIND = ("none", "bubblewrap", pytest.param("docker", marks=pytest.mark.slow))
"""As parameters for a run's behaviour. Containers are slow to start, so Docker stands for both
engines, which share a back end, and the quick tests leave it out."""
LOCAL_KINDS = (*EACH_KIND, pytest.param("podman", marks=pytest.mark.slow))
"""For what depends on the engine itself."""
REMOTE_KINDS = ("remote-docker", "kubernetes")
EVERY_KIND = (*LOCAL_KINDS, *(pytest.param(kind, marks=pytest.mark.slow) for kind in REMOTE_KINDS))
HOST_VARIABLES = {
    "docker": "DOCKER_HOST",
    "podman": "SANDREEL_TEST_PODMAN_HOST",
    "remote-docker": "SANDREEL_TEST_REMOTE_DOCKER",
}
START = "run `.ci/engines install` and `.ci/engines start`, and source the file that it names"


@functools.cache
def why_missing(name) -> str | None:
    if name == "none":
        return None
    if name == "bubblewrap":
        if not shutil.which("bwrap"):
            return "bubblewrap is not installed"
        argv = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
        tried = subprocess.run(argv, capture_output=True, text=True)
        return f"bubblewrap does not work: {tried.stderr.strip()}" if tried.returncode else None
    if name == "kubernetes":
        if not os.path.exists(os.environ.get("SANDREEL_TEST_KUBECONFIG", "")):
            return f"there is no cluster for tests: {START.replace('engines', 'cluster')}"
        return None
    # DOCKER_HOST alone may be the developer's own engine.
    if "SANDREEL_TEST_IMAGE" not in os.environ or HOST_VARIABLES[name] not in os.environ:
        return f"there is no {name} engine for tests: {START}"
    if not _listens(os.environ[HOST_VARIABLES[name]]):
        return f"the {name} engine for tests is not running: {START}"
    return None


def remote_socket():
    """The remote engine's own socket, for a look behind Sandreel's back."""
    return f"unix://{urlsplit(os.environ['SANDREEL_TEST_SSH_DOCKER']).path}"


def _listens(url) -> bool:
    parts = urlsplit(url)
    with socket.socket(socket.AF_INET if parts.port else socket.AF_UNIX) as probe:
        return not probe.connect_ex((parts.hostname, parts.port) if parts.port else parts.path)


def require(name) -> None:
    """Skip the test if an engine is missing, or fail it under SANDREEL_REQUIRE_ENGINES=1."""
    if reason := why_missing(name):
        (pytest.fail if os.environ.get("SANDREEL_REQUIRE_ENGINES") == "1" else pytest.skip)(reason)


def sandbox_named(name, **options):
    """A sandbox of that kind, ready to open."""
    require(name)
    if name in HOST_VARIABLES:
        host = os.environ[HOST_VARIABLES[name]]
        options = {"image": os.environ["SANDREEL_TEST_IMAGE"], "host": host, **options}
        if os.environ.get("SANDREEL_TEST_OFFLINE") == "1":
            options.setdefault("network", False)
    if name == "kubernetes":
        ours = {"kubeconfig": os.environ["SANDREEL_TEST_KUBECONFIG"], "requests": {}}
        options = {"image": os.environ["SANDREEL_TEST_CLUSTER_IMAGE"], **ours, **options}
    return FACTORIES[name.removeprefix("remote-")](**options)


def configure(repo, name) -> None:
    """Make that sandbox the repository's default, for the command line."""
    sandbox = sandbox_named(name)
    lines = [f'sandbox = "{sandbox.name}"']
    if name in HOST_VARIABLES:
        lines += f'image = "{sandbox.image}"', f'sandbox_options.host = "{sandbox.host}"'
    if name == "kubernetes":
        lines += f'image = "{sandbox.image}"', "sandbox_options.requests = {}"
        lines.append(f'sandbox_options.kubeconfig = "{sandbox.kubeconfig}"')
    write(repo, {".sandreel/config.toml": "\n".join(lines)})
