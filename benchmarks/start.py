"""How soon the command answers, and how soon a large repository's workspace is ready.

python -m benchmarks.start [--size 50000] [--repeats 5]
"""

import argparse
import os
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

import sandreel
from benchmarks.common import SANDREEL, git, make_repo, must, scratch, timed
from sandreel.events.commands import CommandStarted


def make_large(repo: Path, size: int) -> Path:
    """Each commit adds a file."""
    make_repo(repo)
    commits = "".join(
        "commit refs/heads/main\ncommitter B <benchmark@example.com> 0 +0000\ndata 0\n"
        + ("from refs/heads/main^0\n" if not number else "")
        + f"M 644 inline {number // 2500}/{number // 50}/{number}\ndata 9\n{number:08}\n\n"
        for number in range(size)
    )
    subprocess.run(["git", "fast-import", "--quiet"], cwd=repo, input=commits.encode(), check=True)
    git(repo, "reset", "--quiet", "--hard")
    return repo


def until_the_agent_starts(repo: Path) -> tuple[float, int]:
    """Seconds from the call, and the bytes of git objects in the workspace."""
    found = []

    def watch(began: float, record: sandreel.Record) -> None:
        if isinstance(record.event, CommandStarted):
            seconds = record.time.timestamp() - began
            files = repo.glob(".sandreel/runs/*/work/tree/.git/objects/**/*")
            found.append((seconds, sum(file.stat().st_size for file in files if file.is_file())))

    agent, sandbox = sandreel.command("true"), sandreel.no_sandbox()
    run = partial(sandreel.run_sync, agent=agent, sandbox=sandbox, cwd=repo, prompt="Go.")
    run(on_event=partial(watch, time.time()))
    return found[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with scratch() as folder:
        repo, rounds = make_large(folder / "repo", options.size), []
        for number in range(options.repeats):
            os.sync()
            add = ["git", "worktree", "add", "--quiet", "--detach", folder / str(number)]
            worktree = must(timed(add, repo)).seconds
            os.sync()
            rounds.append((worktree, *until_the_agent_starts(repo)))
        worktree, ours, copied = map(statistics.median, zip(*rounds, strict=True))
        print(f"{options.size:,} files and commits: git worktree add {worktree:.2f} s, ", end="")
        print(f"agent started after {ours:.2f} s, {copied:.0f} bytes in its object folder")
        for word in ("--help", "ls"):
            times = [must(timed([*SANDREEL, word], repo)).seconds for _ in range(11)]
            print(f"sandreel {word}: {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
