"""How a run or fleet stands, by its own log's word. `Verdict` says whether to believe it."""

import os
from pathlib import Path

import msgspec

from sandreel.events.life import RunEnded
from sandreel.events.outcome import Outcome
from sandreel.events.reader import LogReader
from sandreel.events.tally import Tally
from sandreel.events.writer import has_writer
from sandreel.replay.logs.fleet_tally import FleetTally

LAST_LINE = 1 << 20


def standing(log: Path) -> tuple[str, Outcome]:
    """The status, or else `running` or `crashed`, and the outcome so far."""
    running = has_writer(log)  # Asked first: a run that ends meanwhile is then no crash.
    outcome = _last_line_outcome(log)
    if outcome is None:
        tally = Tally.read(LogReader(log))
        if tally.outcome is None:
            return "running" if running else "crashed", tally.outcome_so_far(None)
        outcome = tally.outcome
    return outcome.status, outcome


def fleet_standing(log: Path) -> tuple[str, FleetTally]:
    state = "running" if has_writer(log) else "crashed"
    tally = FleetTally.read(LogReader(log))
    return tally.ended.status if tally.ended else state, tally


def _last_line_outcome(log: Path) -> Outcome | None:
    with log.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - LAST_LINE))
        tail = file.read()
    line = tail[tail.rfind(b"\n", 0, -1) + 1 :]
    try:
        ended = msgspec.json.decode(line, type=RunEnded)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return ended.outcome if line.endswith(b"\n") else None
