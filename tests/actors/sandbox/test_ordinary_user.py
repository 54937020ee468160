"""Where the tests run as root, runs some of the back ends' again as someone else.

That account exists only in namespaces of the test's own, which end with it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from shlex import join, quote

import pytest
from docker import APIClient

from tests.actors.sandbox.boxes import as_root
from tests.support.engines import require, sandbox_named
from tests.support.repos import write

USER = 54321
CHECKOUT = Path(__file__).resolve().parents[3]
FILES = [
    f"tests/actors/sandbox/test_{name}.py"
    for name in ("contract", "isolation", "local", "containers")
]
ABOUT_OWNERS = "files_are_the_users or unprivileged or what_root_makes or users_git_folder"

pytestmark = [as_root, pytest.mark.slow]


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, USER, USER)
        yield Path(folder)


def pass_as_a_user(home, chosen, *, group=USER, first=""):
    accounts = {
        "passwd": f"root:x:0:0::/:/bin/sh\ntester:x:{USER}:{USER}::{home}:/bin/sh\n",
        "group": f"root:x:0:\ntester:x:{USER}:\n",
        "subuid": "tester:700000:65536\n",
        "subgid": "tester:700000:65536\n",
    }
    write(home, accounts)
    steps = [["ip", "link", "set", "lo", "up"]]
    steps += [["mount", "--bind", f"{home}/{name}", f"/etc/{name}"] for name in accounts]
    # Python or the checkout may be in root's home. Show just those, and change no mode.
    needed = sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, CHECKOUT)})
    closed = sorted({f for path in needed for f in path.parents if not f.stat().st_mode & 0o001})
    binds = [(str(path), f"{home}/held{number}") for number, path in enumerate(needed)]
    steps += [["mount", "--mkdir", "--bind", path, held] for path, held in binds]
    steps += [["mount", "--mkdir", "-t", "tmpfs", "-o", "mode=755", "x", str(f)] for f in closed]
    steps += [["mount", "--mkdir", "--bind", held, path] for path, held in binds]
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *FILES, "-k", chosen]
    script = f"{first}\ncd {quote(str(CHECKOUT))}\n{join(tests)}"
    become = ["setpriv", f"--reuid={USER}", f"--regid={USER}", f"--groups={group}"]
    steps.append([*become, "sh", "-ec", script])
    env = {k: v for k, v in os.environ.items() if k.startswith(("SANDREEL_", "DOCKER_HOST"))}
    env |= {"HOME": str(home), "TMPDIR": str(home), "PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
    unshare = ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc", "tini", "--"]
    done = subprocess.run(
        [*unshare, "sh", "-ec", "\n".join(map(join, steps))],
        cwd="/",
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout


def test_bubblewrap(home):
    require("bubblewrap")
    require("docker")  # For the tools that come with the engines.
    pass_as_a_user(home, "bubblewrap and not slow")


def test_docker(home):
    group = os.stat(sandbox_named("docker").host.removeprefix("unix://")).st_gid
    pass_as_a_user(home, f"docker and ({ABOUT_OWNERS})", group=group)


def test_rootless_podman(home):
    sandbox = sandbox_named("podman")
    with APIClient(sandbox.host, version="auto") as api, (home / "image.tar").open("wb") as file:
        file.writelines(api.get_image(sandbox.image))
    first = """
        cd; mkdir -m 700 run
        export XDG_RUNTIME_DIR=$HOME/run CONTAINERS_CONF=$HOME/containers.conf
        export STORAGE_DRIVER=overlay SANDREEL_TEST_PODMAN_HOST=unix://$HOME/run/api.sock
        export SANDREEL_TEST_OFFLINE=1  # A network needs /dev/net/tun, which may be root's.
        podman load --quiet --input image.tar
        podman system service --time 0 "$SANDREEL_TEST_PODMAN_HOST" &
        timeout 30 sh -c 'until [ -S run/api.sock ]; do sleep 0.1; done'
    """
    settings = '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\nruntime = "runc"\n'
    write(home, {"containers.conf": settings})
    pass_as_a_user(home, f"podman and ({ABOUT_OWNERS})", first=first)
