"""A scratch repository, and the `sandreel` command."""

import subprocess
import sys
from pathlib import Path

SANDREEL = (sys.executable, "-m", "sandreel")


def git(repo: Path, *args: str) -> str:
    return subprocess.check_output(["git", *args], cwd=repo, text=True).strip()


def make_repo(repo: Path) -> Path:
    repo.mkdir(parents=True)
    git(repo, "init", "--quiet", "--initial-branch=main")
    git(repo, "config", "user.name", "Benchmark")
    git(repo, "config", "user.email", "benchmark@example.com")
    git(repo, "config", "commit.gpgsign", "false")
    git(repo, "commit", "--quiet", "--allow-empty", "--message=Begin")
    return repo
