"""Find logs. A run that was resumed is a chain of them: ID, ID.2, ID.3 and so on."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import LOG, RUNS, is_runs_folder, runs_folder
from sandreel.actors.store import open_store
from sandreel.events.fleet import FleetSpec, FleetStarted
from sandreel.events.life import RunStarted
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import RUN_ID, RunSpec, chain_of
from sandreel.replay.logs.ids import id_of, member_in
from sandreel.replay.logs.origins import archive_of
from sandreel.replay.wording import count


class Opening(msgspec.Struct, frozen=True):
    spec: RunSpec | FleetSpec
    time: datetime

    @property
    def id(self) -> str:
        return id_of(self.spec)


def opening_of(log: Path) -> Opening:
    first = next(iter(LogReader(log)))
    assert isinstance(first.event, RunStarted | FleetStarted)
    return Opening(first.event.spec, first.time)


def _link_number(log: Path) -> int:
    number = log.parent.name.partition(".")[2]
    return int(number) if number.isdecimal() else 1


def chain(runs: Path, run_id: str) -> list[Path]:
    """The logs of a run and its resumptions, oldest first. `runs` is the folder of all runs."""
    root, logs = chain_of(run_id), list[Path]()
    if not re.fullmatch(RUN_ID, root):  # It may come from someone else's log.
        return []
    while (log := runs / (f"{root}.{len(logs) + 1}" if logs else root) / LOG).is_file():
        logs.append(log)
    return logs


def is_among_runs(log: Path) -> bool:
    return is_runs_folder(log.absolute().parent.parent)


def log_beside(log: Path, run_id: str) -> Path | None:
    """That run's log, if it is in the same folder of runs. The id may be from anyone's log."""
    other = log.absolute().parent.parent / run_id / LOG
    return other if re.fullmatch(RUN_ID, run_id) and os.path.isfile(other) else None


def with_earlier(logs: list[Path]) -> list[Path]:
    """A log that was named by its path, after those that it resumes if they are beside it."""
    last = logs[-1]
    links = chain(last.parent.parent, last.parent.name)
    return links[: links.index(last) + 1] if last in links else logs


def or_its_original(logs: list[Path]) -> list[Path]:
    """A re-run stands for the run that it repeats, if that is beside it."""
    spec = opening_of(logs[-1]).spec
    rerun = spec.rerun if isinstance(spec, RunSpec) else None
    original = log_beside(logs[-1], rerun.run_id) if rerun else None
    return with_earlier([original]) if original else logs


def next_id(logs: list[Path]) -> str:
    return f"{chain_of(logs[-1].parent.name)}.{len(logs) + 1}"


def all_chains(runs: Path, prefix: str = "") -> dict[str, list[Path]]:
    chains: dict[str, list[Path]] = {}
    # Listed, since a glob would take a folder that it may not read for an empty one.
    names = os.listdir(runs) if runs.is_dir() else ()
    logs = (runs / name / LOG for name in names if name.startswith(prefix))
    for log in sorted(filter(Path.is_file, logs), key=_link_number):
        chains.setdefault(chain_of(log.parent.name), []).append(log)
    return chains


def find_root(cwd: Path) -> Path:
    """The checkout that `cwd` is in. Its store is opened on the way. Reading logs needs no git."""
    for folder in (cwd, *cwd.parents):
        if (folder / RUNS).is_dir() or (folder / ".git").exists():
            open_store(folder)
            return folder
    return cwd


def checkout_of(log: Path) -> Path | None:
    """The checkout among whose runs a log is."""
    if not is_among_runs(log):
        return None
    own = log.absolute().parents[2]
    if own.name == RUNS.parent.name:
        return own.parent
    note = own.parent / "gitdir"  # A linked worktree's, which names its `.git` file.
    entry = own.parent / os.fsdecode(note.read_bytes()).rstrip() if note.is_file() else own.parent
    return entry.parent.resolve() if entry.name == ".git" else None


def up_to_log(logs: list[Path], number: int | None) -> list[Path]:
    """The chain as far as its log `number`. Each log counts its events from 1."""
    if number is not None and not 1 <= number <= len(logs):
        raise UsageError(f"There is no log {number}; this run has {count(len(logs), 'log')}.")
    return logs[:number]


def name_of(log: Path) -> str:
    """What to type for this log's run, in a command that is suggested to the user."""
    run_id, cwd = chain_of(log.parent.name), Path.cwd()
    path = archive / run_id if (archive := archive_of(log)) else log
    if path == log and is_among_runs(log):
        return run_id
    return shlex.quote(str(path.relative_to(cwd) if path.is_relative_to(cwd) else path))


def is_own(log: Path, root: Path) -> bool:
    """Whether the log was written in this checkout, and not just put there."""
    at_home = log.resolve().parent.parent == runs_folder(root).resolve()
    return at_home and opening_of(log).spec.repository == str(root)


def with_members(logs: list[Path]) -> list[Path]:
    """The logs, then those of the runs that belong to their fleet or warm sandbox."""
    spec = opening_of(logs[0]).spec
    if isinstance(spec, RunSpec) and spec.mode != "hold":
        return logs
    found = dict.fromkeys(logs)
    for log in logs:
        runs = log.parent.parent
        try:
            for record in LogReader(log):
                if member := member_in(record.event):
                    found |= dict.fromkeys(chain(runs, member))
        except LogError:  # Past the damage, only the runs themselves can tell whose they are.
            found |= dict.fromkeys(_owned_by(runs, id_of(spec)))
    return list(found)


def _owned_by(runs: Path, owner: str) -> Iterator[Path]:
    for logs in all_chains(runs).values():
        with suppress(LogError, OSError):
            spec = opening_of(logs[0]).spec
            if isinstance(spec, RunSpec) and chain_of(spec.owner or "") == chain_of(owner):
                yield from logs
