"""How many varied jobs re-run to the same tree, and whether a verdict of "same" is ever false.

.ci/agents install, and then as root, with its bin/ on the PATH:
unshare --net sh -c 'ip link set lo up && python -m benchmarks.rerun [--jobs 100] [--controls 10]'

A real CLI does each job under bubblewrap with a scripted model, which is stopped for the re-run.
The controls are further jobs that cannot come to the same tree. Each verdict is checked against a
digest of the files, which the job's last command prints in both passes.
"""

import argparse
import re
import time
from collections import Counter
from pathlib import Path

import trio

import sandreel
from benchmarks.common import git, make_repo, scratch
from benchmarks.rerun_jobs import job
from tests.support.clis import real_agent
from tests.support.model import scripted_model

FROM_STREAM = "claude-code, from its stream"
QUICK = ("claude-code", "codex", FROM_STREAM, "codex")
# The others take several times as long to start, so they get a fifth of the jobs.
ROTA = [one for slow in ("pi", "copilot", "gemini", "opencode") for one in (*QUICK, slow)]


def digest(log: Path) -> str | None:
    return next(iter(re.findall(r"digest:([0-9a-f]{64})", log.read_text())), None)


async def try_job(repo: Path, number: int, kind: str, control: bool) -> Counter[str]:
    name = kind.partition(",")[0]
    script, pieces = job(number, name, control)
    (make_repo(repo) / "README.md").write_text("# A project\n")
    git(repo, "add", "README.md")
    git(repo, "commit", "--quiet", "--message=Add the readme")
    with scripted_model(script) as model:
        agent, sandbox = real_agent(name, model.url), sandreel.bubblewrap()
        original = await sandreel.run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.")
    if kind == FROM_STREAM:
        original.log.with_name("exchanges.gz").unlink()
    again = await sandreel.rerun(original.log, cwd=repo)
    truly_same = digest(original.log) == digest(again.log) is not None
    found = {
        "jobs": True,
        "same": again.same,
        "false same": bool(again.same_tree) and not truly_same,
        "false other": truly_same and not again.same_tree,
        "noise shown": truly_same and again.difference is not None,
    }
    seen = [word for word, holds in found.items() if holds]
    print(number, kind, "control" * control, *pieces, "->", ", ".join(seen[1:]), flush=True)
    if not control and (again.parted or not again.same):
        print("   ", again.as_dict(), flush=True)
    return Counter(seen)


async def main(first: int, jobs: int, controls: int) -> None:
    totals: dict[str, Counter[str]] = {}
    began = time.perf_counter()
    for number in range(first, first + jobs + controls):
        control = number >= first + jobs
        kind = QUICK[number % len(QUICK)] if control else ROTA[number % len(ROTA)]
        with scratch() as folder:
            found = await try_job(folder / "repo", number, kind, control)
        for group in ("controls",) if control else (kind, "all"):
            totals.setdefault(group, Counter()).update(found)
    for group, found in sorted(totals.items()):
        print(
            f"{group}: {found['same']} of {found['jobs']} the same; {found['false same']} falsely "
            f"so, {found['false other']} falsely not; {found['noise shown']} with noise as a diff"
        )
    print(f"{time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first job's number, its seed")
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--controls", type=int, default=10)
    arguments = parser.parse_args()
    trio.run(main, arguments.first, arguments.jobs, arguments.controls)
