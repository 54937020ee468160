"""Kill a fleet with -9 at seeded random moments, resume it each time, and check what is left.

python -m benchmarks.crashes [--kills 100] [--seed 1] [--sandbox none] [--image IMAGE]

Every landing goes through a check, so that kills also fall while its sandbox is up.
"""

import argparse
import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import SANDREEL, git, make_repo
from sandreel import LogReader, replay_log, verify_log
from sandreel.events.agent import AgentRequested
from sandreel.events.landing import CheckFinished
from sandreel.events.life import AttemptSucceeded, IterationStarted
from sandreel.replay.logs.finding import all_chains

# Two iterations, each adding a line, so that work done or landed twice shows in the file.
AGENT = """f=$(cat); echo step >> "$f"; sleep 0.2; git add "$f"; git commit -q -m "$f"
setsid sleep {mark} &
[ "$(wc -l < "$f")" -lt 2 ] || echo '<promise>COMPLETE</promise>'
mkdir -p .cache; touch .cache/agent"""
# It fails where an agent has been, or on a task that was done twice, and it leaves a process too.
CHECK = """setsid sleep {mark} &
sleep 0.1; [ ! -e .cache/agent ] && awk 'FNR > 2 {{ exit 1 }}' task*"""
LONGEST_LIFE = 2.5
TASKS_PER_KILL = 4


def soak(folder: Path, kills: int, seed: int, sandbox: str, image: str | None = None) -> str:
    """Returns a summary, or fails an assertion."""
    repo, moments = make_repo(folder / "repo"), random.Random(seed)
    runs, mark = repo / ".sandreel/runs", f"900.{time.time_ns()}"
    tasks = [f"task{number:04}" for number in range(kills * TASKS_PER_KILL)]
    (folder / "prompt.md").write_text("{{FILE}}")
    (folder / "tasks.csv").write_text("\n".join(["FILE", *tasks]))
    start = ["fleet", "../prompt.md", "--tasks", "../tasks.csv", "--max-iterations", "2"]
    start += ["--agent-command", AGENT.format(mark=mark), "--sandbox", sandbox]
    start += ["--check", CHECK.format(mark=mark)]
    start += ["--image", image] if image else []
    workspaces = folder / "workspaces"
    env = os.environ | {"SANDREEL_WORK_DIR": str(workspaces)}

    for kill in range(kills + 1):
        with (folder / "output").open("w") as output:
            argv = [*SANDREEL, *(["resume"] if all_chains(runs) else start)]
            process = subprocess.Popen(argv, cwd=repo, env=env, stdout=output, stderr=output)
        try:
            process.wait(moments.uniform(0.3, LONGEST_LIFE) if kill < kills else None)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        else:
            assert process.returncode == 0, (folder / "output").read_text()[-5000:]
            assert kill == kills, f"the fleet was done after only {kill} kills"

    assert git(repo, "ls-files").split() == tasks
    assert all((repo / task).read_text() == "step\nstep\n" for task in tasks)
    subjects = git(repo, "log", "--no-merges", "--format=%s").split()
    assert sorted(subjects) == sorted(["Begin", *tasks, *tasks])
    assert git(repo, "status", "--porcelain") == ""
    git(repo, "fsck", "--no-dangling")
    assert list(runs.glob("*/work")) == []
    assert list(workspaces.iterdir()) == []
    processes = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True)
    assert mark not in processes and str(repo) not in processes
    assert str(workspaces) not in processes
    if image:
        _check_no_containers(repo)
    chains = all_chains(runs).values()
    passed = set().union(*map(_check_chain, chains))
    moves = git(repo, "log", "--walk-reflogs", "--format=%H", "main").split()[:-1]
    assert moves and passed >= set(moves), "a commit landed unchecked"
    return (
        f"{kills} kills, {len(tasks)} tasks each landed once, "
        f"{len(moves)} batches checked, {sum(map(len, chains))} logs verified and replayed"
    )


def _check_chain(logs: list[Path]) -> set[str]:
    """Returns the commits on which the check passed."""
    passed = set()
    assert verify_log(logs[-1]).ok, logs[-1]
    accepted = current = 0
    for log in logs:
        assert replay_log(log).divergence is None, log
        for record in LogReader(log):
            match record.event:
                case IterationStarted(number):
                    current = number
                case AgentRequested():
                    assert current > accepted, f"{log} paid again for iteration {current}"
                case AttemptSucceeded(done):
                    accepted = done.iteration.number
                case CheckFinished(commit, failure):
                    assert failure is None, f"{log}: {failure}"
                    passed.add(commit)
    return passed


def _check_no_containers(repo: Path) -> None:
    import docker

    label = f"sandreel.repository={repo.resolve().as_uri()}"
    assert docker.from_env().api.containers(all=True, filters={"label": label}) == []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sandbox", default="none")
    parser.add_argument("--image")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="sandreel-crashes-"))
    print(f"Working in {folder}, which is kept if a check fails.", flush=True)
    print(soak(folder, options.kills, options.seed, options.sandbox, options.image))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
