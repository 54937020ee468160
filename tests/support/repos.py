"""Real git repositories for tests."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

README = {"README.md": "# A project\n"}


def git(repo, *args) -> str:
    """Run git in `repo` and return what it printed, stripped."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
    done = subprocess.run(
        ["git", *map(str, args)], cwd=repo, env=env, stdin=subprocess.DEVNULL, capture_output=True
    )
    assert done.returncode == 0, f"git {args} failed: {os.fsdecode(done.stderr + done.stdout)}"
    return os.fsdecode(done.stdout).strip()


def write(folder, files) -> None:
    """Write `files`, a mapping of relative paths to text or bytes."""
    for name, content in files.items():
        file = Path(folder, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)


def commit(repo, files, message="Change files") -> str:
    """Write and commit `files`, and nothing else. Returns the commit's id."""
    _commit(repo, files, message)
    return git(repo, "rev-parse", "HEAD")


def _commit(repo, files, message) -> None:
    write(repo, files)
    git(repo, "add", "--force", "--", *files)
    quietly = ("-c", "maintenance.auto=false", "commit", "--quiet", "--allow-empty")
    git(repo, *quietly, "-m", message, "--", *files)


def make_repo(path, files=None, *, object_format="sha1") -> Path:
    """A repository with a local identity, the branch main, and one commit that holds `files`."""
    repo = Path(path).resolve()
    if files is None and object_format == "sha1":
        shutil.copytree(_usual_repo(), repo, copy_function=shutil.copyfile, dirs_exist_ok=True)
        return repo
    repo.mkdir(parents=True, exist_ok=True)
    settings = ("--template=", "--initial-branch=main", f"--object-format={object_format}")
    git(repo, "init", "--quiet", *settings)
    write(repo, {".git/info/exclude": ""})
    (repo / ".git/hooks").mkdir(exist_ok=True)
    with (repo / ".git" / "config").open("a") as config:
        config.write("[user]\n\tname = Test User\n\temail = test@example.com\n")
    _commit(repo, README if files is None else files, "Begin")
    return repo


@functools.cache
def _usual_repo() -> Path:
    """Most tests want this one, and to copy it is quicker than to make it."""
    folder = tempfile.mkdtemp(prefix="sandreel-test-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return make_repo(Path(folder, "repo"), README)
