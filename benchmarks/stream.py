"""How fast, and in how much memory, a run takes in an agent's stream.

python -m benchmarks.stream [--sandbox none] [--repeats 7]
"""

import argparse
import hashlib
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import msgspec

from benchmarks.common import AGENT, SANDREEL, Timing, git, make_repo, must, scratch, timed

LINES = 200_000
GIBIBYTE_OF_LINES = (1 << 30) // 200 + 1


def bare_loop(folder: Path, prompt: str) -> float:
    """Read, hash, write and decode each line, and nothing else."""
    began, digest = time.perf_counter(), hashlib.sha256()
    with (
        subprocess.Popen(
            ["sh", "-c", f'echo {prompt} | "$0"', AGENT], stdout=subprocess.PIPE
        ) as agent,
        (folder / "bare.jsonl").open("wb") as log,
    ):
        assert agent.stdout
        for line in agent.stdout:
            digest.update(line)
            log.write(line)
            msgspec.json.decode(line)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", default="none")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    with scratch() as folder:
        repo = make_repo(folder / "repo")
        shutil.copy(AGENT, repo)
        git(repo, "add", ".")
        git(repo, "commit", "--quiet", "--message=Add the agent")

        def run(prompt: str, agent: str = "./fake-agent.sh") -> Timing:
            flags = ("--agent-command", agent, "--agent-format", "claude-code")
            # With a secret, so that masking is measured too.
            flags += ("--sandbox", options.sandbox, "--env", "API_KEY=sk-0123456789abcdef")
            shutil.rmtree(repo / ".git/sandreel", ignore_errors=True)
            return must(timed([*SANDREEL, "run", "--prompt", prompt, *flags], repo))

        def log_ratio(lines: int) -> float:
            [log] = repo.glob(".sandreel/runs/*/events.jsonl")
            return log.stat().st_size / (200 * lines)

        for kind in ("words", "results"):
            prompt = f"{kind} {LINES}"
            rounds = [
                (bare_loop(folder, prompt), run(f"{kind} 1").seconds, run(prompt).seconds)
                for _ in range(options.repeats)
            ]
            bare, start_up, whole = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{LINES:,} lines of {kind}: bare loop {bare:.2f} s, Sandreel {whole:.2f} s with "
                f"{start_up:.2f} s of start-up; the log is {log_ratio(LINES):.2f} times the output"
            )
        paced = './fake-agent.sh | while read -r line; do printf "%s\\n" "$line"; sleep 0.005; done'
        run("words 1000", paced)
        print(f"One line at a time, the log is {log_ratio(1000):.2f} times the output")
        for lines in (10 * LINES, GIBIBYTE_OF_LINES):
            took = run(f"words {lines}")
            print(f"{lines:,} lines of words: {took.seconds:.1f} s, {took.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
