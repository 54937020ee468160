"""What each agent in a pod costs its supervisor: memory, descriptors, threads and CPU time.

python -m benchmarks.cluster [--few 4] [--many 44]

It runs on the cluster of `.ci/cluster start`. A cost is the difference between two fleets.
"""

import argparse
import shlex
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.common import SANDREEL, make_repo, scratch
from tests.support.engines import configure
from tests.support.scenario import logs

PHASE_SECONDS = 30
PHASES = {"silent": (0, 0), "1 line of 2 kB a second": (1, 2000), "20 lines of 200 B": (20, 200)}

# The nodes share our clock, so all agents go through the phases together, over and over.
AGENT = f"""
import json, random, time
while True:
    rate, size = {list(PHASES.values())}[int(time.time() / {PHASE_SECONDS}) % {len(PHASES)}]
    if rate:
        text = {{"type": "text", "text": "word " * ((size - 80) // 5)}}
        print(json.dumps({{"type": "assistant", "message": {{"content": [text]}}}}), flush=True)
    time.sleep(random.uniform(0.5, 1.5) / (rate or 1))
"""


def measure(folder: Path, agents: int) -> dict[str, float]:
    repo = make_repo(folder / str(agents))
    configure(repo, "kubernetes")
    (folder / "prompt.md").write_text("{{N}}")
    (folder / "tasks.csv").write_text("\n".join(map(str, ["N", *range(agents)])))
    argv = [*SANDREEL, "fleet", "../prompt.md", "--tasks", "../tasks.csv"]
    argv += ["--max-parallel", str(agents), "--env", "API_KEY=sk-0123456789abcdef"]
    argv += ["--agent-command", f"python3 -c {shlex.quote(AGENT)}", "--agent-format", "claude-code"]
    fleet = psutil.Popen(argv, cwd=repo, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def cpu() -> float:
        return 1000 * sum(fleet.cpu_times()[:4])  # With git's.

    def count(event: bytes) -> int:
        return sum(event in log.read_bytes() for log in logs(repo))

    try:
        while count(b"CommandStarted") < agents:
            assert fleet.poll() is None
            time.sleep(1)
        found = {"ms of CPU to start": cpu()}
        time.sleep(5)
        for _ in PHASES:
            time.sleep(PHASE_SECONDS - time.time() % PHASE_SECONDS + 0.5)
            began, before = time.time(), cpu()
            time.sleep(PHASE_SECONDS - 1)
            name = list(PHASES)[int(began / PHASE_SECONDS) % len(PHASES)]
            found[f"ms of CPU a second, {name}"] = (cpu() - before) / (time.time() - began)
            found[f"threads, {name}"] = fleet.num_threads()
        assert count(b"CommandOutput") == agents and not count(b"CommandExited")
        return found | {"MB": fleet.memory_info().rss / 1e6, "descriptors": fleet.num_fds()}
    finally:
        fleet.terminate()
        fleet.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--few", type=int, default=4)
    parser.add_argument("--many", type=int, default=44)
    options = parser.parse_args()
    with scratch() as folder:
        few, many = measure(folder, options.few), measure(folder, options.many)
    print(f"{'':45}{options.few:>9}{options.many:>9}  each more")
    for name in sorted(few):
        each = (many[name] - few[name]) / (options.many - options.few)
        print(f"{name:45}{few[name]:9.1f}{many[name]:9.1f}{each:11.2f}")


if __name__ == "__main__":
    main()
