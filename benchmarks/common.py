"""A scratch repository, and the `sandreel` command."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SANDREEL = (sys.executable, "-m", "sandreel")

# A benchmark's runs must not make or use the user's own signing key, or fill the user's cache.
_FOLDER = tempfile.TemporaryDirectory(prefix="sandreel-benchmark-")
os.environ["SANDREEL_CONFIG_DIR"] = f"{_FOLDER.name}/config"
os.environ["XDG_CACHE_HOME"] = f"{_FOLDER.name}/cache"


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
