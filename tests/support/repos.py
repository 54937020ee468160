"""Real git repositories for tests."""

import os
import subprocess
from pathlib import Path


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
    write(repo, files)
    git(repo, "add", "--force", "--", *files)
    git(repo, "commit", "--quiet", "--allow-empty", "-m", message, "--", *files)
    return git(repo, "rev-parse", "HEAD")


def make_repo(path, files=None, *, object_format="sha1") -> Path:
    """A repository with a local identity, the branch main, and one commit that holds `files`."""
    repo = Path(path).resolve()
    repo.mkdir(parents=True, exist_ok=True)
    git(repo, "init", "--quiet", "--initial-branch=main", f"--object-format={object_format}")
    with (repo / ".git" / "config").open("a") as config:
        config.write("[user]\n\tname = Test User\n\temail = test@example.com\n")
    commit(repo, {"README.md": "# A project\n"} if files is None else files, "Begin")
    return repo
