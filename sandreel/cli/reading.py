"""The commands that only read logs. They need no git, engine or network."""

import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import zip_longest
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.folders import runs_folder
from sandreel.actors.watch import brief
from sandreel.api.checks import known_names
from sandreel.api.fleet_result import FleetResult, fleet_result, run_result
from sandreel.api.result import Result
from sandreel.cli.narration import Narrator
from sandreel.cli.report import describe
from sandreel.cli.terminal import FAILED, columns, count, dollars, one_line, out, print_json
from sandreel.events.base import Event, Record, UnknownEvent
from sandreel.events.catalog import EVENT_TYPES
from sandreel.events.fleet import FleetSpec
from sandreel.events.life import RunEnded
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import chain_of
from sandreel.events.values import Failure, Usage
from sandreel.events.writer import has_writer
from sandreel.replay import recompute
from sandreel.replay.catalog import all_chains, find_root, opening_of, resolve, with_members
from sandreel.replay.verify import Verification
from sandreel.replay.verify import verify as verify_log


def _result(log: Path) -> Result[Any] | FleetResult:
    return fleet_result(log) if isinstance(opening_of(log).spec, FleetSpec) else run_result(log)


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
            status = entry["status"] + (f" ({entry['error'].kind})" if entry["error"] else "")
            counts = [str(entry["commits"]), dollars(entry["usage"])]
            names = [entry["owner"] or "", brief(entry["name"] or "", 60)]
            rows.append([entry["id"], entry["kind"], started, status, *counts, *names])
        out(columns(rows))


def _entry(name: str, logs: list[Path]) -> dict[str, Any]:
    entry: dict[str, Any] = {"id": name, "run_id": logs[-1].parent.name, "kind": "run"}
    entry |= {"name": None, "owner": None, "commits": 0, "usage": Usage(), "log": logs[-1]}
    try:
        opening, result = opening_of(logs[0]), _result(logs[-1])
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
    result = _result(resolve(run, Path.cwd())[-1])
    if json:
        print_json(result.as_dict())
        return
    out(describe(result))
    if isinstance(result, Result) and result.text.strip():
        out("The agent's last words:")
        out("\n".join(f"  | {line}" for line in result.text.strip().split("\n")[-10:]))


def events(
    run: str = "last", /, *, follow: bool = False, type: list[str] | None = None, json: bool = False
) -> None:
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
    write, opened = sys.stdout.buffer.write, False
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
    if json:
        write(b"\n]\n" if opened else b"[]\n")


def _records(logs: list[Path], follow: bool) -> Iterator[tuple[Record[Event], bytes]]:
    for log in logs:
        reader, growing = LogReader(log), True
        while growing:
            growing = follow and has_writer(log)  # Asked first, so that the last lines are read.
            for record in reader:
                yield record, reader.line
            if growing:
                sys.stdout.flush()
                time.sleep(0.1)


def replay(run: str = "last", /, *, adapter: list[str] | None = None, json: bool = False) -> int:
    """Derive a run again from its log alone, and compare every decision with the record.

    Parameters
    ----------
    run
        An id, the start of one, `last`, or the path of a log.
    adapter
        MODULE:NAME of an agent of your own that the run used. Without it, its decisions are
        taken as given.
    json
        Print the report as JSON.
    """
    adapters = [_load_agent(name) for name in adapter or ()]
    named, reports = resolve(run, Path.cwd()), []
    for log in with_members(named):
        narrator = Narrator()

        def tell(record: Record[Event], narrator: Narrator = narrator) -> None:
            if (text := narrator.lines(record.event, record.clock)) is not None:
                out(text)
            if isinstance(record.event, RunEnded) and record.event.outcome.error:
                out(f"     {record.event.outcome.error.message}")

        told = tell if log in named and not json else lambda _: None
        reports.append(recompute.replay(log, adapters, told))
    diverged = next((report for report in reports if report.divergence), None)
    total = {
        key: sum(getattr(report, key) for report in reports)
        for key in ("events", "decisions", "unchecked")
    }
    finished = reports[len(named) - 1].finished
    if json:
        verdict = {"ok": not diverged, "divergence": diverged and diverged.divergence}
        result = None if diverged else _result(named[-1]).as_dict()
        print_json({**verdict, **total, "finished": finished, "result": result, "logs": reports})
    elif diverged and (first := diverged.divergence):
        out(f"Replay diverged at event {first.seq} of {diverged.log}, in the {first.actor}:")
        for side, value in (("recorded", first.recorded), ("recomputed", first.recomputed)):
            out(f"  {side:<11}{_differing(value, first)}")
    else:
        logs = f" in {count(len(reports), 'log')}" if len(reports) > 1 else ""
        out(
            f"No divergence: {count(total['decisions'], 'decision')} recomputed "
            f"from {count(total['events'], 'event')}{logs}."
        )
        if total["unchecked"]:
            out(f"{total['unchecked']} unchecked: your own agent's (see --adapter), or unknown.")
        if not finished:
            out("The log is unfinished, and was replayed as far as it goes.")
    return FAILED if diverged else 0


def _differing(side: dict[str, Any] | None, both: recompute.Divergence) -> str:
    """One side, with each long value cut down to where it first differs from the other's."""
    if side is None:
        return "(no decision)"
    shown = []
    for key, value in side.items():
        texts = [
            msgspec.json.encode((s or {}).get(key)).decode()
            for s in (both.recorded, both.recomputed)
        ]
        text = msgspec.json.encode(value).decode()
        unlike = (at for at, pair in enumerate(zip_longest(*texts)) if pair[0] != pair[1])
        start = max(0, next(unlike, 0) - 60)
        shown.append(f"{key}={'…' if start else ''}{brief(text[start:])}")
    return " ".join(shown)


def _load_agent(name: str) -> Agent:
    sys.path.insert(0, str(Path.cwd()))
    try:
        found = resolve_name(name)
        agent: Agent = found() if callable(found) else found
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UsageError(
            f"--adapter {name} cannot be loaded ({error}); give MODULE:NAME."
        ) from None
    if not hasattr(agent, "parser"):
        raise UsageError(f"--adapter {name} is no agent; name one, or a function that makes one.")
    return agent


def verify(run: str = "last", /, *, json: bool = False) -> int:
    """Check a log's chain of hashes, and whether it is finished.

    Exits with 1 if it is damaged, or has no end although nothing writes to it.

    Parameters
    ----------
    run
        An id, the start of one, `last`, or the path of a log.
    json
        Print the report as JSON.
    """
    found = verify_log(resolve(run, Path.cwd())[-1])
    ok = found.state in ("finished", "running")
    if json:
        print_json({"ok": ok, "intact": found.intact, **msgspec.to_builtins(found)})
    elif not found.intact:
        out(f"Damaged: {found.problem}")
    else:
        how = {
            "finished": "finished",
            "running": "unfinished, and still being written",
            "unfinished": "unfinished: the run crashed, or the log was cut short",
        }[found.state]
        out(f"The chain of {count(found.events, 'event')} is intact. The log is {how}.")
        if found.torn:
            out("Its last line is torn, and was left out.")
        if others := _count_named(found):
            out(f"The hashes that it gives for {count(others, 'other log')} are right.")
        if found.missing:
            out(f"Not checked, as their logs are not beside it: {', '.join(found.missing)}")
        out(f"Last hash: {found.hash}")
    return 0 if ok else FAILED


def _count_named(found: Verification) -> int:
    return sum(1 + _count_named(other) for other in found.named)
