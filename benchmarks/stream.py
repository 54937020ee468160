"""How fast, and in how much memory, a run takes in an agent's stream.

python -m benchmarks.stream [--sandbox none] [--repeats 7]
"""

import argparse
import hashlib
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks.common import SANDREEL, git, make_repo

AGENT = Path(__file__).with_name("fake-agent.sh").resolve()
LINES = 200_000
GIBIBYTE_OF_LINES = (1 << 30) // 200 + 1


def bare_loop(folder: Path, prompt: str) -> float:
    """Read, hash, write and decode each line, and nothing else."""
    began, digest = time.perf_counter(), hashlib.sha256()
    with (
        subprocess.Popen(
            [AGENT, prompt], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        ) as agent,
        (folder / "bare.jsonl").open("wb") as log,
    ):
        assert agent.stdout
        for line in agent.stdout:
            digest.update(line)
            log.write(line)
            msgspec.json.decode(line)
    return time.perf_counter() - began


def timed(repo: Path, *args: str) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*SANDREEL, *args], cwd=repo, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"sandreel {shlex.join(args)} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", default="none")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        repo = make_repo(Path(scratch, "repo"))
        shutil.copy(AGENT, repo)
        git(repo, "add", ".")
        git(repo, "commit", "--quiet", "--message=Add the agent")
        flags = ("--agent-command", "./fake-agent.sh", "--agent-format", "claude-code")
        # With a secret, so that masking is measured too.
        flags += ("--sandbox", options.sandbox, "--env", "API_KEY=sk-0123456789abcdef")

        def run(prompt: str) -> tuple[float, float]:
            return timed(repo, "run", "--prompt", prompt, *flags)

        for kind in ("text", "tool"):
            prompt = f"FAKE:{kind}:{LINES}"
            rounds = [
                (bare_loop(repo.parent, prompt), run(f"FAKE:{kind}:1")[0], run(prompt)[0])
                for _ in range(options.repeats)
            ]
            bare, start_up, whole = map(statistics.median, zip(*rounds, strict=True))
            net = whole - start_up
            print(
                f"{LINES:,} {kind} lines: bare loop {bare:.2f} s, Sandreel {net:.2f} s "
                f"({net / bare:.1f} times), start-up {start_up:.2f} s"
            )
        print(
            "1 GiB of lines: {:.0f} s, {:.0f} MB at most".format(
                *run(f"FAKE:text:{GIBIBYTE_OF_LINES}")
            )
        )
        print("its replay: {:.0f} s, {:.0f} MB at most".format(*timed(repo, "replay", "last")))


if __name__ == "__main__":
    main()
