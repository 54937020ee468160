"""Scratch repositories, and timing a whole process."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SANDREEL = (sys.executable, "-m", "sandreel")
AGENT = Path(__file__).with_name("fake-agent.sh").resolve()

# A benchmark's runs must not make or use the user's own signing key, or fill the user's cache.
_FOLDER = tempfile.TemporaryDirectory(prefix="sandreel-benchmark-")
os.environ["SANDREEL_CONFIG_DIR"] = f"{_FOLDER.name}/config"
os.environ["SANDREEL_WORK_DIR"] = f"{_FOLDER.name}/workspaces"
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


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=_FOLDER.name) as folder:
        yield Path(folder)


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    """The peak of the largest single process."""
    status: int
    output: str


def timed(
    argv: Sequence[str | Path], cwd: Path, env: Mapping[str, str] | None = None, limit: float = 600
) -> Timing:
    """After `limit` seconds the process is killed, with its group."""
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        timer = threading.Timer(limit, os.killpg, (process.pid, signal.SIGKILL))
        timer.start()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        timer.cancel()
        # Only its end: a child is counted as having had all of our own memory.
        output.seek(max(0, os.fstat(output.fileno()).st_size - 4096))
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return Timing(seconds, peak, process.returncode, output.read().decode(errors="replace"))


def must(timing: Timing) -> Timing:
    if timing.status:
        raise SystemExit(f"A timed command failed:\n{timing.output[-2000:]}")
    return timing
