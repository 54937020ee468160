"""How long a fleet takes whose runs each commit a file and land on one branch.

python -m benchmarks.fleet [--runs 200] [--parallel 50] [--sandbox none] [--image IMAGE]
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import SANDREEL, git, make_repo

AGENT = 'f=$(cat); touch "$f"; git add "$f"; git commit -q -m "$f"'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--parallel", default="50")
    parser.add_argument("--sandbox", default="none")
    parser.add_argument("--image")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        repo = make_repo(Path(scratch, "repo"))
        Path(scratch, "prompt.md").write_text("{{FILE}}")
        Path(scratch, "tasks.csv").write_text("\n".join(map(str, ["FILE", *range(options.runs)])))
        argv = [*SANDREEL, "fleet", "../prompt.md", "--tasks", "../tasks.csv"]
        argv += ["--agent-command", AGENT, "--max-parallel", options.parallel]
        argv += [
            "--sandbox",
            options.sandbox,
            *(["--image", options.image] if options.image else []),
        ]
        began = time.perf_counter()
        subprocess.run(argv, cwd=repo, check=True, capture_output=True)
        seconds, landed = time.perf_counter() - began, len(git(repo, "ls-files").split())
        print(f"{landed} of {options.runs} runs landed in {seconds:.0f} s")


if __name__ == "__main__":
    main()
