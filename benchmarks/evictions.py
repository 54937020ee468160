"""Delete a fleet's pods under it, kill it with -9 and resume it, and check what is left.

python -m benchmarks.evictions [--tasks 30] [--parallel 30] [--kills 3] [--seed 1]

It runs on the cluster of `.ci/cluster start`.
"""

import argparse
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import SANDREEL, git, make_repo
from benchmarks.crashes import AGENT
from sandreel import replay_log, verify_log
from sandreel.replay.logs.finding import all_chains
from tests.support.cluster import kubectl, name_of, pods_of
from tests.support.engines import configure
from tests.support.scenario import alive, events, logs, wait_until


def soak(folder: Path, tasks: int, parallel: int, kills: int, seed: int, every: int = 4) -> str:
    """A pod is deleted for `every` so many tasks. Returns a summary, or fails an assertion."""
    repo, chance = make_repo(folder / "repo"), random.Random(seed)
    runs, mark = repo / ".sandreel/runs", f"900.{time.time_ns()}"
    names = [f"task{number:04}" for number in range(tasks)]
    (folder / "prompt.md").write_text("{{FILE}}")
    (folder / "tasks.csv").write_text("\n".join(["FILE", *names]))
    configure(repo, "kubernetes")
    argv = ["fleet", "../prompt.md", "--tasks", "../tasks.csv", "--max-iterations", "2"]
    argv += ["--max-parallel", str(parallel), "--max-restarts", "20"]
    argv += ["--agent-command", AGENT.format(mark=mark)]
    deleted, nodes = set[str](), set[str]()

    def landed() -> int:
        return len(git(repo, "log", "--no-merges", "--format=%s").split()) - 1

    def delete_one() -> None:
        ready = [pod for pod in pods_of(repo) if pod["status"]["phase"] == "Running"]
        nodes.update(pod["spec"]["nodeName"] for pod in ready)
        if spared := sorted(set(map(name_of, ready)) - deleted):
            deleted.add(name := chance.choice(spared))
            force = ["--force"] if chance.random() < 0.5 else []
            kubectl("delete", "pod", name, "--wait=false", "--ignore-not-found", *force)

    # Faults keep pace with the work, so that a slow machine meets as many as a fast one.
    for life in range(1, kills + 2):
        with (folder / "output").open("w") as output:
            process = subprocess.Popen([*SANDREEL, *argv], cwd=repo, stdout=output, stderr=output)
        try:
            while process.poll() is None:
                done = landed() / 2
                if life <= kills and done >= tasks * life / (kills + 1):
                    break
                if len(deleted) < done / every:
                    delete_one()
                time.sleep(0.2)
        finally:
            process.kill()
            process.wait()
        said = (folder / "output").read_text()[-5000:]
        assert process.returncode == (-9 if life <= kills else 0), said
        argv = ["resume"]

    assert git(repo, "ls-files").split() == names
    assert all((repo / name).read_text() == "step\nstep\n" for name in names)
    subjects = git(repo, "log", "--no-merges", "--format=%s").split()
    assert sorted(subjects) == sorted(["Begin", *names, *names])
    git(repo, "fsck", "--no-dangling")
    assert pods_of(repo) == [] and list(runs.glob("*/work")) == []
    wait_until(lambda: not alive(mark))
    for chain in all_chains(runs).values():
        _check_chain(chain)
    faults = [each["failure"] for log in logs(repo) for each in events(log, "RestartScheduled")]
    named = sum("was deleted" in fault["message"] for fault in faults)
    assert named and named == len(faults), faults
    return (
        f"{len(deleted)} pods deleted on {len(nodes)} nodes, {named} restarts, {kills} kills, "
        f"{tasks} tasks each landed once, {len(logs(repo))} logs verified and replayed"
    )


def _check_chain(chain: list[Path]) -> None:
    """A lost pod may cost the iteration in progress, but none whose work had come back."""
    assert verify_log(chain[-1]).ok, chain[-1]
    accepted = current = 0
    for log in chain:
        assert replay_log(log).divergence is None, log
        for event in events(log, "IterationStarted", "AgentRequested", "WorkAccepted"):
            if event["type"] == "IterationStarted":
                current = event["iteration"]
            elif event["type"] == "WorkAccepted":
                accepted = current
            else:
                assert current > accepted, f"{log} paid again for iteration {current}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"tasks": 30, "parallel": 30, "kills": 3, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="sandreel-evictions-"))
    print(f"Working in {folder}, which is kept if a check fails.", flush=True)
    print(soak(folder, **vars(options)))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
