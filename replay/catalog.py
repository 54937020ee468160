"""Find logs. A run that was resumed is a chain of them: ID, ID.2, ID.3 and so on."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import LOG, runs_folder
from sandreel.events.fleet import CallAdmitted, FleetSpec, FleetStarted
from sandreel.events.life import RunJoined, RunStarted
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import RunSpec, chain_of


@dataclass(frozen=True)
class Opening:
    spec: RunSpec | FleetSpec
    time: datetime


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
    while (log := runs / (f"{root}.{len(logs) + 1}" if logs else root) / LOG).is_file():
        logs.append(log)
    return logs


def next_id(logs: list[Path]) -> str:
    return f"{chain_of(logs[-1].parent.name)}.{len(logs) + 1}"


def all_chains(runs: Path, prefix: str = "") -> dict[str, list[Path]]:
    chains: dict[str, list[Path]] = {}
    # Listed, since a glob would take a folder that it may not read for an empty one.
    folders = runs.iterdir() if runs.is_dir() else ()
    logs = (folder / LOG for folder in folders if folder.name.startswith(prefix))
    for log in sorted(filter(Path.is_file, logs), key=_link_number):
        chains.setdefault(chain_of(log.parent.name), []).append(log)
    return chains


def find_root(cwd: Path) -> Path:
    """The checkout that `cwd` is in. Reading logs needs no git, so git is not asked."""
    for folder in (cwd, *cwd.parents):
        if runs_folder(folder).is_dir() or (folder / ".git").exists():
            return folder
    return cwd


def resolve(name: str, cwd: Path) -> list[Path]:
    """The logs that an id, a unique prefix, `last` or a path stands for, oldest first."""
    runs = runs_folder(find_root(cwd))
    if name == "last":
        return _last(runs)
    if name and "/" not in name and (chains := all_chains(runs, name)):
        if len(chains) > 1 and name not in chains:
            some = ", ".join(sorted(chains)[:5])
            raise UsageError(f"{name!r} begins several ids ({some}); type more of it.")
        found = name if name in chains else min(chains)
        return chain(runs, found) or chains[found]
    for path in (cwd / name, cwd / name / LOG):
        if name and path.is_file():
            return [path]
    raise UsageError(f"There is no run or log {name!r}; `sandreel ls` lists the runs.")


def _last(runs: Path) -> list[Path]:
    """The newest that was started by itself, so a fleet and not one of its runs."""
    newest: list[tuple[bool, float, list[Path]]] = []
    for logs in all_chains(runs).values():
        try:
            opening = opening_of(logs[-1])
            owned = isinstance(opening.spec, RunSpec) and opening.spec.owner is not None
            newest.append((not owned, opening.time.timestamp(), logs))
        except LogError:
            newest.append((True, logs[-1].stat().st_mtime, logs))
    if not newest:
        raise UsageError(f"There are no runs in {runs} yet; start one with `sandreel run`.")
    return max(newest)[2]


def with_members(logs: list[Path]) -> list[Path]:
    """The logs, then those of the runs that belong to their fleet or warm sandbox."""
    spec = opening_of(logs[0]).spec
    if isinstance(spec, RunSpec) and spec.mode != "hold":
        return logs
    found = dict.fromkeys(logs)
    for log in logs:
        for record in LogReader(log):
            if isinstance(record.event, CallAdmitted | RunJoined) and record.event.run_id:
                found |= dict.fromkeys(chain(log.parent.parent, Path(record.event.run_id).name))
    return list(found)
