"""What one log comes to, in a form that is small enough to keep for every run."""

import os
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from sandreel.events.life import RunEnded
from sandreel.events.outcome import Outcome
from sandreel.events.reader import LogReader
from sandreel.events.spec import Person
from sandreel.events.tally import Tally
from sandreel.events.values import Failure, Usage
from sandreel.events.writer import has_writer

LAST_LINE = 1 << 20


class Spend(msgspec.Struct, gc=False):
    """What one start of an agent used. `seq` is the last event that told of it.

    It is `unpriced` if no cost is known, unless the model's provider refused it from the start.
    """

    time: datetime
    seq: int
    agent: str
    model: str | None
    usage: Usage
    unpriced: bool = False


class Landed(msgspec.Struct, frozen=True, gc=False):
    """A branch moved to `tip`, and so got the run's `commits`."""

    seq: int
    time: datetime
    branch: str
    tip: str
    commits: tuple[str, ...]


class Summary(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """One log, as far as it can be read.

    `status` is the run's own, or `running`, `crashed` or `damaged`. `usage`, `iterations` and
    `commits` take in the logs that this one resumes, and `carried` is their usage. `spends`,
    `landings`, `files` and `saved` (each commit that came back, landed or not) are its own.

    `key` is the key of a valid seal, trusted or not. `named` are the logs that this one
    speaks of, with their last hashes if it gives them. `line` is where it is damaged.
    """

    run_id: str
    started: datetime
    updated: datetime
    status: str = "crashed"
    kind: Literal["run", "fleet", "sandbox"] = "run"
    name: str | None = None
    owner: str | None = None
    borrowed: bool = False
    started_by: Person | None = None
    agent: str | None = None
    model: str | None = None
    sandbox: str | None = None
    image: str | None = None
    branch: str | None = None
    prompt: str = ""
    prompt_file: str | None = None
    error: Failure | None = None
    usage: Usage = Usage()
    carried: Usage | None = None
    spends: tuple[Spend, ...] = ()
    iterations: int = 0
    tool_calls: int = 0
    commits: tuple[str, ...] = ()
    saved: tuple[str, ...] = ()
    landings: tuple[Landed, ...] = ()
    files: tuple[str, ...] = ()
    events: int = 0
    hash: str = ""
    key: str | None = None
    named: tuple[tuple[str, str | None], ...] = ()
    line: int | None = None

    @property
    def is_final(self) -> bool:
        """Whether the same bytes would give the same: not so if they could not be read."""
        return self.status != "running" and (self.status != "damaged" or self.line is not None)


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
