"""Sandreel as a user gets it: installed by pip, in a fresh environment outside the checkout."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.repos import git, make_repo

CHECKOUT = Path(__file__).parents[2]


def _run(*argv):
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def copy_of_source(folder):
    """A repository with the checkout's files as they are now, committed or not."""
    for name in git(CHECKOUT, "ls-files", "-z", "-co", "--exclude-standard").split("\0")[:-1]:
        if (CHECKOUT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    make_repo(folder, {})
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "-m", "The source")
    return folder


def install(venv, *arguments):
    _run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    _run(*pip, "install", "--quiet", "--no-compile", *arguments)
    return venv


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory):
    """A virtual environment with the wheel, which is built from the sdist. All workers share it."""
    shared = tmp_path_factory.getbasetemp()
    folder = (shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "from-wheel"
    with folder.with_suffix(".gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        if not (folder / "venv/bin/sandreel").exists():
            source = copy_of_source(folder / "source")
            _run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)
            shutil.rmtree(source)
            install(folder / "venv", next(folder.glob("*.whl")))
    return folder / "venv"


@pytest.fixture
def from_git_url(tmp_path):
    """Without the dependencies."""
    source = copy_of_source(tmp_path / "source")
    venv = install(tmp_path / "venv", "--no-deps", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    return venv
