"""How long `ls` and `audit` take over many runs, as whole processes, cold and then warm.

python -m benchmarks.audit [--runs 10000]

One real run is recorded. Its log is then written again under other ids and days, and sealed.
"""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

import msgspec

from benchmarks.common import SANDREEL, make_repo
from sandreel.actors.folders import LOG
from sandreel.actors.store import make_run_folder
from sandreel.events.keys import own_key
from sandreel.events.life import RunEnded, RunStarted
from sandreel.events.reader import LogReader
from sandreel.events.seal import sealed
from sandreel.events.writer import GENESIS, encode_line
from sandreel.replay.index.cache import SETTLED

AGENT = r"""
for n in 1 2 3 4 5 6 7 8 9 10; do
  printf '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"t%s",' $n
  echo '"name":"Bash","input":{"command":"make test"}}]}}'
done
echo hello > hello.txt; git add hello.txt; git commit -q -m Hello
echo '{"type":"result","total_cost_usd":0.25,"usage":{"input_tokens":900,"output_tokens":100}}'
"""
POLICY = 'forbidden_commands = ["git push"]\nprotected_paths = ["/infra/"]\nmax_run_usd = 1\n'


def multiply(repo: Path, log: Path, runs: int) -> None:
    records, key = list(LogReader(log)), own_key()
    for number in range(1, runs):
        run_id, lines, prev = f"a{number:09x}", [], GENESIS
        for record in records:
            event, replace = record.event, msgspec.structs.replace
            if isinstance(event, RunStarted):
                event = replace(event, spec=replace(event.spec, run_id=run_id))
            moved = replace(record, event=event, time=record.time - timedelta(minutes=15 * number))
            line = bytes(encode_line(moved, prev))
            lines.append(sealed(line, key) if isinstance(event, RunEnded) else line)
            prev = sha256(line).hexdigest()
        (make_run_folder(repo, run_id) / LOG).write_bytes(b"".join(lines))


def measure(repo: Path, label: str, *args: str, times: int = 5) -> bytes:
    found = []
    for _ in range(times):
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        printed = subprocess.check_output([*SANDREEL, *args], cwd=repo)
        wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        found.append((wall, sum(after[:2]) - sum(before[:2])))
    wall, cpu = (sorted(column)[times // 2] for column in zip(*found, strict=True))
    print(f"{label:<20} {' '.join(args):<28} {wall:6.2f} s, {cpu:.2f} s of CPU", flush=True)
    return printed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as scratch:
        repo = make_repo(Path(scratch, "repo"))
        argv = ["run", "--prompt", "Say hello.", "--sandbox", "none", "--json"]
        argv += ["--agent-command", AGENT, "--agent-format", "claude-code"]
        result = subprocess.run([*SANDREEL, *argv], cwd=repo, check=True, capture_output=True)
        measure(repo, "one run", "ls")
        multiply(repo, Path(json.loads(result.stdout)["log"]), runs)
        time.sleep(SETTLED)
        measure(repo, "cold", "ls", times=1)
        for command in ("ls", "ls --json", "show last", "audit --show totals", "audit"):
            measure(repo, "warm", *command.split())
        total = json.loads(measure(repo, "warm", "audit", "--json"))["totals"][-1]
        assert (total["runs"], total["usage"]["cost_usd"]) == (runs, runs * 0.25), total
        (repo / ".sandreel/policy.toml").write_text(POLICY)
        measure(repo, "a new policy", "audit", "--show", "totals", times=1)
        measure(repo, "warm, with a policy", "audit", "--show", "totals")


if __name__ == "__main__":
    main()
