"""How long `tasks` takes over many runs, as a whole process, cold and then warm.

python -m benchmarks.tasks [--runs 10000]

One real fleet of 20 tasks is recorded, of which two ask. Its logs are then written again for other
nights, under other ids and for other tasks, and sealed. So there are as many tasks as runs.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

import msgspec

from benchmarks.audit import measure
from benchmarks.common import SANDREEL, make_repo
from sandreel.actors.folders import LOG, runs_folder
from sandreel.actors.store import make_run_folder
from sandreel.events.base import Event, Record
from sandreel.events.keys import own_key
from sandreel.events.reader import LogReader
from sandreel.events.seal import sealed
from sandreel.events.writer import GENESIS, encode_line
from sandreel.replay.index.cache import SETTLED
from sandreel.replay.tasks import read_tasks

A_NIGHT = 20
AGENT = r"""
read -r task
echo hello > "$task"; git add .; git commit -q -m Hello
case $task in *0) said='Which greeting is meant?' ;; *) said='<promise>COMPLETE</promise>' ;; esac
echo '{"type":"result","result":"'"$said"'","total_cost_usd":0.25,"usage":{"input_tokens":900}}'
"""


def copy_night(
    repo: Path, logs: dict[str, list[Record[Event]]], keys: list[str], night: int
) -> None:
    """The fleet's log comes last, since it names the final hashes of its runs."""
    renamed = {old: f"a{night:05x}{n:04x}" for n, old in enumerate([*logs, *keys])}
    names = re.compile("|".join([*renamed, "job-", "[0-9a-f]{64}"]).encode())
    renamed["job-"] = f"job-{night}-"
    for run_id, records in logs.items():
        lines, prev = [], GENESIS
        for record in records:
            moved = msgspec.structs.replace(record, time=record.time - timedelta(days=night))
            line = bytes(encode_line(moved, prev))
            line = names.sub(lambda m: renamed.get(m[0].decode(), m[0].decode()).encode(), line)
            lines.append(sealed(line, own_key()) if record is records[-1] else line)
            prev = sha256(lines[-1]).hexdigest()
        last = (runs_folder(repo) / run_id / LOG).read_bytes().splitlines(keepends=True)[-1]
        renamed[sha256(last).hexdigest()] = prev
        (make_run_folder(repo, renamed[run_id]) / LOG).write_bytes(b"".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    nights = parser.parse_args().runs // A_NIGHT
    with tempfile.TemporaryDirectory() as scratch:
        repo = make_repo(Path(scratch, "repo"))
        (repo / "p.md").write_text("{{ID}}\n")
        (repo / "t.csv").write_text("\n".join(["ID", *(f"job-{n}" for n in range(A_NIGHT))]))
        argv = ["fleet", "p.md", "--tasks", "t.csv", "--name", "{{ID}}", "--sandbox", "none"]
        argv += ["--agent-command", AGENT, "--agent-format", "claude-code"]
        subprocess.run([*SANDREEL, *argv], cwd=repo, capture_output=True)
        rows = read_tasks(runs_folder(repo))
        ids = [*(row.runs[0].id for row in rows), rows[0].fleet]
        logs = {name: list(LogReader(runs_folder(repo) / name / LOG)) for name in ids}
        for night in range(1, nights):
            copy_night(repo, logs, [row.key for row in rows], night)
        time.sleep(SETTLED)
        measure(repo, "cold", "tasks", times=1)
        for command in ("ls", "tasks", "tasks job-10", "tasks --markdown"):
            measure(repo, "warm", *command.split())
        states = [row["state"] for row in json.loads(measure(repo, "warm", "tasks", "--json"))]
        assert states == ["needs_you"] * 2 * nights + ["done"] * 18 * nights


if __name__ == "__main__":
    main()
