"""How long `blame` takes among many runs, as a whole process, cold and then warm.

python -m benchmarks.blame [--runs 10000]

The runs are copies of one, so that all of them changed the file that is asked about.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.audit import AGENT, measure, multiply
from benchmarks.common import SANDREEL, git, make_repo
from sandreel.replay.index.cache import SETTLED


def record(repo: Path, script: str) -> dict[str, str]:
    agent = ("--agent-command", script, "--agent-format", "claude-code", "--sandbox", "none")
    command = [*SANDREEL, "run", "--prompt", "Go.", *agent, "--json"]
    return json.loads(subprocess.check_output(command, cwd=repo, stderr=subprocess.DEVNULL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        repo = make_repo(Path(folder, "repo"))
        multiply(repo, Path(record(repo, AGENT)["log"]), runs - 1)
        edit = """echo again >> hello.txt; git commit -qam Again; echo '{"type":"result"}'\n"""
        wanted = record(repo, edit)["run_id"]
        with (repo / "hello.txt").open("a") as file:
            file.write("mine\n")
        git(repo, "commit", "--quiet", "--all", "--message=Mine")
        time.sleep(SETTLED)
        measure(repo, "cold", "blame", "hello.txt:2", times=1)
        found = json.loads(measure(repo, "warm, a run's", "blame", "hello.txt:2", "--json"))
        assert found["origin"]["run_id"] == wanted
        found = json.loads(measure(repo, "warm, the user's", "blame", "hello.txt:3", "--json"))
        assert found["origin"] is None


if __name__ == "__main__":
    main()
