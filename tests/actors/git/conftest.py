import os
import shutil
import subprocess

import pytest

from tests.actors.git.harness import program, slow
from tests.support.engines import sandbox_named
from tests.support.repos import git, make_repo


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Keep the developer's own git settings out."""
    folder = tmp_path / "home"
    folder.mkdir()
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / ".gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / ".config"))
    return folder


@pytest.fixture(scope="session")
def first_root(tmp_path_factory):
    files = {"a.txt": "a\n", "b.txt": "b\n", ".gitignore": "*.log\n"}
    return make_repo(tmp_path_factory.mktemp("root"), files)


@pytest.fixture
def root(tmp_path, first_root):
    copy = shutil.copytree(first_root, tmp_path.resolve() / "repo", copy_function=shutil.copyfile)
    git(copy, "update-index", "--refresh")
    return copy


LOCAL = ["none", *slow("busybox", "bubblewrap")]
"""A local container is given the same mounts as bubblewrap, which stands for it here."""


@pytest.fixture(params=LOCAL)
def local_sandbox(request, tmp_path):
    return _sandbox(request.param, tmp_path)


@pytest.fixture(params=[*LOCAL, *slow("remote-docker")])
def sandbox(request, tmp_path):
    return _sandbox(request.param, tmp_path)


def _sandbox(kind, tmp_path):
    if kind != "busybox":
        return sandbox_named(kind)
    # The least that a sandbox may have, as in an Alpine image.
    tools = tmp_path / "tools"
    tools.mkdir()
    subprocess.run([program("busybox"), "--install", "-s", tools], check=True)
    (tools / "git").symlink_to(program("git"))
    return sandbox_named("none", env={"PATH": str(tools)})
