"""How long a fleet takes whose runs each commit a file and land on one branch.

python -m benchmarks.fleet [--runs 200] [--parallel 50] [--sandbox none] [--image IMAGE]
"""

import argparse
import resource
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.common import SANDREEL, git, make_repo, scratch

AGENT = 'f=$(cat); touch "$f"; git add "$f"; git commit -q -m "$f"'


@dataclass(frozen=True)
class Landed:
    runs: int
    moves: int
    """Of main."""
    seconds: float
    cpu_seconds: float
    """Of Sandreel and its own git. What runs in a sandbox is not among its children."""

    def __str__(self) -> str:
        return f"{self.runs} runs landed in {self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU)"


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def land(runs: int, parallel: int, flags: Sequence[str]) -> Landed:
    with scratch() as folder:
        repo = make_repo(folder / "repo")
        (folder / "prompt.md").write_text("{{FILE}}")
        (folder / "tasks.csv").write_text("\n".join(map(str, ["FILE", *range(runs)])))
        argv = [*SANDREEL, "fleet", "../prompt.md", "--tasks", "../tasks.csv"]
        argv += ["--agent-command", AGENT, "--max-parallel", str(parallel), *flags]
        began, cpu = time.perf_counter(), _cpu_seconds()
        subprocess.run(argv, cwd=repo, check=True, capture_output=True)
        seconds, cpu = time.perf_counter() - began, _cpu_seconds() - cpu
        landed = int(git(repo, "rev-list", "--count", "--no-merges", "--branches")) - 1
        moves = int(git(repo, "rev-list", "--count", "--walk-reflogs", "main")) - 1
    if landed != runs:
        raise SystemExit(f"Only {landed} of {runs} runs landed.")
    return Landed(landed, moves, seconds, cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--parallel", type=int, default=50)
    parser.add_argument("--sandbox", default="none")
    parser.add_argument("--image")
    options = parser.parse_args()
    flags = ["--sandbox", options.sandbox, *(["--image", options.image] if options.image else [])]
    print(land(options.runs, options.parallel, flags))


if __name__ == "__main__":
    main()
