"""`sandreel ls`, `show` and `events`. They need no git, engine or network."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.folders import runs_folder
from sandreel.actors.watch import brief
from sandreel.api.checks import known_names
from sandreel.api.fleet_result import FleetResult, result_of
from sandreel.api.result import Result
from sandreel.cli.report import describe
from sandreel.cli.terminal import FAILED, columns, dollars, one_line, out, print_json, say, write
from sandreel.events.base import Event, Record, UnknownEvent
from sandreel.events.catalog import EVENT_TYPES
from sandreel.events.fleet import FleetSpec
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import chain_of
from sandreel.events.values import Failure, Usage
from sandreel.events.writer import has_writer
from sandreel.replay.catalog import all_chains, find_root, opening_of, resolve


def ls(*, json: bool = False) -> None:
    """List this repository's runs and fleets, newest first.

    Parameters
    ----------
    json
        Print them as JSON.
    """
    chains = all_chains(runs_folder(find_root(Path.cwd())))
    entries = sorted(map(_entry, chains, chains.values()), key=lambda e: e["started"], reverse=True)
    if json:
        print_json(entries)
    elif not entries:
        out("No runs yet. Start one with `sandreel run`.")
    else:
        rows = [["ID", "KIND", "STARTED", "STATUS", "COMMITS", "COST", "IN", "NAME"]]
        for entry in entries:
            started = entry["started"].astimezone().strftime("%Y-%m-%d %H:%M")
            failed = entry["status"] == "failed" and entry["error"]
            status = f"failed ({failed.kind})" if failed else entry["status"]
            counts = [str(entry["commits"]), dollars(entry["usage"])]
            names = [entry["owner"] or "", brief(entry["name"] or "", 60)]
            rows.append([entry["id"], entry["kind"], started, status, *counts, *names])
        out(columns(rows))


def _entry(name: str, logs: list[Path]) -> dict[str, Any]:
    entry: dict[str, Any] = {"id": name, "run_id": logs[-1].parent.name, "kind": "run"}
    entry |= {"name": None, "owner": None, "commits": 0, "usage": Usage(), "log": logs[-1]}
    try:
        opening, result = opening_of(logs[0]), result_of(logs[-1])
    except LogError as error:
        started = datetime.fromtimestamp(logs[0].stat().st_mtime, UTC)
        return entry | {
            "started": started,
            "status": "damaged",
            "error": Failure("log", str(error)),
        }
    if isinstance(opening.spec, FleetSpec):
        entry["kind"] = "fleet"
    else:
        entry["kind"] = "sandbox" if opening.spec.mode == "hold" else "run"
        entry["owner"] = opening.spec.owner and chain_of(opening.spec.owner)
    runs = result.runs if isinstance(result, FleetResult) else [result]
    return entry | {
        "name": result.name,
        "started": opening.time,
        "status": result.status,
        "commits": sum(len(run.commits) for run in runs),
        "usage": result.usage,
        "error": result.error,
    }


def show(run: str = "last", /, *, json: bool = False) -> None:
    """Show how a run or fleet stands.

    Parameters
    ----------
    run
        An id, the start of one, `last`, or the path of a log.
    json
        Print the result as JSON.
    """
    result = result_of(resolve(run, Path.cwd())[-1])
    if json:
        print_json(result.as_dict())
        return
    out(describe(result))
    if isinstance(result, Result) and result.text.strip():
        out("The agent's last words:")
        out("\n".join(f"  | {line}" for line in result.text.strip().split("\n")[-10:]))


def events(
    run: str = "last", /, *, follow: bool = False, type: list[str] | None = None, json: bool = False
) -> int:
    """Print a log's events, a line each.

    Parameters
    ----------
    run
        An id, the start of one, `last`, or the path of a log.
    follow
        Go on printing until the run ends.
    type
        Only events of this type. May be repeated.
    json
        Print a JSON array of the events, as they are in the log.
    """
    known_names(type or (), list(EVENT_TYPES), "event type")
    opened = False
    try:
        for record, line in _records(resolve(run, Path.cwd()), follow):
            event = record.event
            name = event.name if isinstance(event, UnknownEvent) else event.__class__.__name__
            if type and name not in type:
                continue
            if json:
                write((b",\n" if opened else b"[\n") + line.rstrip())
                opened = True
            else:
                fields = msgspec.json.encode(event).partition(b",")[2][:-1][:800]
                cause = f"<-{record.cause}" if record.cause else ""
                head = f"{record.seq:>5} {record.clock:9.3f} {record.actor:<10} {cause:<7} {name}"
                out(f"{head} {brief(one_line(fields.decode(errors='ignore')))}".rstrip())
        status = 0
    except LogError as error:
        say(f"sandreel: {error}")
        status = FAILED
    if json:
        write(b"\n]\n" if opened else b"[]\n")
    return status


def _records(logs: list[Path], follow: bool) -> Iterator[tuple[Record[Event], bytes]]:
    for log in logs:
        reader, growing = LogReader(log), True
        while growing:
            growing = follow and has_writer(log)  # Asked first, so that the last lines are read.
            for record in reader:
                yield record, reader.line
            if growing:
                time.sleep(0.1)
