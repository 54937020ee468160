"""Where the tests run as root, runs those of the back ends again as someone else."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.actors.sandbox.boxes import as_root
from tests.support.engines import require

USER = 54321
CHECKOUT = Path(__file__).resolve().parents[3]
HERE = "tests/actors/sandbox"

pytestmark = as_root


def pass_as_a_user(*arguments, groups="--clear-groups"):
    require("bubblewrap")
    # Python or the checkout may be in root's home. Show just those, and change no mode.
    needed = sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, CHECKOUT)})
    closed = {f for path in needed for f in path.parents if not f.stat().st_mode & 0o001}
    argv = ["bwrap", "--dev-bind", "/", "/"]
    for folder in sorted(closed):
        argv += ["--tmpfs", folder]
    for path in needed:
        argv += ["--dir", path, "--ro-bind", path, path]
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chown(home, USER, USER)
        argv += ["setpriv", f"--reuid={USER}", f"--regid={USER}", groups, "--inh-caps=-all"]
        argv += [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
        env = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        env |= {"HOME": home, "TMPDIR": home, "PATH": "/usr/bin:/bin"}
        done = subprocess.run(
            [*argv, *arguments], cwd=CHECKOUT, env=env, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout


@pytest.mark.slow
def test_bubblewrap():
    files = (f"{HERE}/test_{name}.py" for name in ("contract", "isolation", "local"))
    pass_as_a_user(*files, "-k", "bubblewrap", "-m", "not slow")


@pytest.mark.slow
def test_docker():
    require("docker")
    group = os.stat(os.environ["DOCKER_HOST"].removeprefix("unix://")).st_gid
    files = (f"{HERE}/test_{name}.py" for name in ("contract", "isolation", "containers"))
    chosen = "docker and (the_users or unprivileged or mounts_are or what_root_makes)"
    pass_as_a_user(*files, "-k", chosen, groups=f"--groups={group}")
