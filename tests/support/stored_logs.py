"""The stored logs of today's rules. `make stored-logs` writes them again.

There is one long job of each real CLI, a re-run, and a few simulated logs. Between them they hold
every type of decision and every kind of failure. They are compressed, and have no seal.
"""

import gzip
import json
import os
from hashlib import sha256
from pathlib import Path

import msgspec

from sandreel import LogReader
from sandreel.events.base import REVISION, Decision
from sandreel.events.commands import CommandOutput
from sandreel.events.fleet import FleetEnded
from sandreel.events.life import RunEnded
from sandreel.events.shells import ShellRequested
from sandreel.events.spec import Person
from sandreel.events.writer import GENESIS, encode_line
from tests.simulation.histories import IDLE, histories
from tests.support.clis import installation

FOLDER = Path(__file__).parents[1] / f"data/revision-{REVISION}"


def log_bytes(records):
    previous, lines = GENESIS, []
    for record in records:
        lines.append(encode_line(record, previous))
        previous = sha256(lines[-1]).hexdigest()
    return b"".join(lines)


def _store(name, records):
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.jsonl.gz").write_bytes(gzip.compress(log_bytes(records), mtime=0))


def store_if_asked(name, log, repo):
    if not os.environ.get("SANDREEL_TEST_STORE_LOGS"):
        return
    places = {repo.parent: "/home/user", repo.parents[1]: "/tmp", installation(): "/opt/agents"}
    records, unfinished = [], ""
    for record in LogReader(log):
        event = record.event
        if isinstance(event, CommandOutput) and event.stream == "stdout" and name == "pi":
            *lines, unfinished = (unfinished + event.text).split("\n")
            text = "".join(_without_system_prompt(line) + "\n" for line in lines)
            event = msgspec.structs.replace(event, text=text)
        if record.seq == 1:
            spec = msgspec.structs.replace(event.spec, started_by=None)
            event = msgspec.structs.replace(event, spec=spec)
        if isinstance(event, ShellRequested):
            event = msgspec.structs.replace(event, by=Person(login="user", host="host"))
        encoded = msgspec.json.encode(event).decode()
        for path, instead in places.items():
            encoded = encoded.replace(str(path), instead)
        event = msgspec.json.decode(encoded, type=type(event))
        records.append(msgspec.structs.replace(record, event=event))
    _store(name, records)


def _without_system_prompt(line):
    """Pi prints its maker's prompt, which is not ours to publish."""
    if '"role":"system"' not in line:
        return line
    blank = {"role": "system", "content": ""}
    return json.dumps(
        json.loads(line, object_hook=lambda one: blank if one.get("role") == "system" else one),
        separators=(",", ":"),
    )


def features(records):
    """Each type of decision in a log, and the way in which it ended."""
    found = {type(one.event).__name__ for one in records if isinstance(one.event, Decision)}
    last = records[-1].event
    if isinstance(last, RunEnded | FleetEnded):
        end = last.outcome if isinstance(last, RunEnded) else last
        found.add(end.error.kind if end.error else end.status)
    return found


def store_simulated(seeds=1500):
    usual, idle = ((seed, {}) for seed in range(seeds)), ((seed, IDLE) for seed in range(40))
    logs = [
        (features(log.lines), log.lines)
        for seed, focus in (*usual, *idle)
        for history in histories(seed, sweep=False, **focus)
        for log in history.world.logs
    ]
    for old in FOLDER.glob("simulated-*"):
        old.unlink()
    missing, number = set().union(*(found for found, _ in logs)), 0
    while missing:
        found, records = max(logs, key=lambda log: (len(log[0] & missing), -len(log[1])))
        missing, number = missing - found, number + 1
        _store(f"simulated-{number:02}", records)


if __name__ == "__main__":
    store_simulated()
