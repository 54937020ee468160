"""How fast, and in how much memory, logs are replayed and explained.

python -m benchmarks.replay [--repeats 3] [--scale 1]

Each log is of a real run with a scripted agent. Times are CPU time of the whole command, start-up
included, with its output thrown away.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import SANDREEL, make_repo


def message(role: str, **block: object) -> str:
    return json.dumps({"type": role, "message": {"content": [block]}})


def turns(count: int, result_size: int) -> Iterator[str]:
    for number in range(count):
        call = {"id": f"t{number}", "name": "Bash", "input": {"command": f"make test-{number}"}}
        yield message("assistant", type="text", text="The next step is to run the tests again.")
        yield message("assistant", type="tool_use", **call)
        yield message("user", type="tool_result", tool_use_id=call["id"], content="x" * result_size)


def agent(kind: str, count: int) -> None:
    """With a pause after each line, each is read by itself and is an event of its own."""
    lines, pause = {
        "hour": (turns(count, 8000), 0.001),
        "bytes": (turns(count, 50_000), 0),
        "words": ((message("assistant", type="text", text="x" * 130) for _ in range(count)), 0),
        "calls": (turns(count, 10), 0),
        "reads": ((message("assistant", type="text", text="Yes.") for _ in range(count)), 0.0002),
    }[kind]
    for line in lines:
        print(line, flush=bool(pause))
        if pause:
            time.sleep(pause)
    print(json.dumps({"type": "result"}))


# A busy agent calls a tool every three seconds.
LOGS = {
    "hour": ("an hour's work: a tool call every 3 s, with 8 kB of result", 1200),
    "bytes": ("tool results of 50 kB", 10_000),
    "words": ("messages of 200 bytes", 2_000_000),
    "calls": ("short tool calls", 250_000),
    "reads": ("one short message a read", 100_000),
}


def measured(repo: Path, *args: str) -> tuple[float, float]:
    """CPU seconds, and peak megabytes."""
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    process = subprocess.Popen([*SANDREEL, *args], cwd=repo, stderr=subprocess.DEVNULL, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"sandreel {' '.join(args)} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return usage.ru_utime + usage.ru_stime, peak / 1e6


def record(repo: Path, kind: str, count: int) -> Path:
    root = Path(__file__).resolve().parent.parent
    script = f'cd "{root}" && "{sys.executable}" -m benchmarks.replay --agent {kind} {count}'
    flags = ("--agent-command", script, "--agent-format", "claude-code", "--sandbox", "none")
    measured(repo, "run", "--prompt", "Go.", *flags)
    return next(repo.glob(".sandreel/runs/*/events.jsonl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of all logs but the hour's")
    parser.add_argument("--agent", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.agent:
        agent(options.agent[0], int(options.agent[1]))
        return
    for kind, (title, count) in LOGS.items():
        with tempfile.TemporaryDirectory() as scratch:
            repo = make_repo(Path(scratch, "repo"))
            log = record(repo, kind, count if kind == "hour" else int(count * options.scale))
            with log.open("rb") as file:
                events, size = sum(1 for _ in file), log.stat().st_size / 1e6
            print(f"{title}: {events:,} events, {size:,.0f} MB")
            commands = [("replay", "--json"), ("replay",)]
            if kind == "hour":
                commands += [("replay", "--set", "grace=5"), ("why",), ("diff", "last")]
            for command in commands:
                seconds, peak = min(measured(repo, *command) for _ in range(options.repeats))
                print(
                    f"  {' '.join(command):<22}{seconds:6.2f} s {size / seconds:5.0f} MB/s "
                    f"{events / seconds:9,.0f} events/s {peak:5.0f} MB at most"
                )


if __name__ == "__main__":
    main()
