"""`sandreel replay` and `sandreel verify`. They need no git, engine or network."""

import sys
from itertools import zip_longest
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.watch import brief
from sandreel.api.fleet_result import result_of
from sandreel.cli.narration import Narrator
from sandreel.cli.terminal import (
    FAILED,
    count,
    out,
    print_json,
)
from sandreel.events.base import Event, Record
from sandreel.events.life import RunEnded
from sandreel.replay import recompute
from sandreel.replay.catalog import resolve, with_members
from sandreel.replay.verify import Verification
from sandreel.replay.verify import verify as verify_log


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
        result = None if diverged else result_of(named[-1]).as_dict()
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
