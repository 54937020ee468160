"""From what a user types for RUN to its logs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import LOG, runs_folder
from sandreel.events.spec import RUN_ID
from sandreel.replay.index.runs import last_started
from sandreel.replay.logs.archive import is_archive, unpack
from sandreel.replay.logs.finding import all_chains, chain, find_root

Logs: TypeAlias = Path | str | Sequence[Path]
"""Whatever the command takes for RUN, or a chain of logs, oldest first."""


def resolve(name: str, cwd: Path) -> list[Path]:
    """The logs that an id, a unique prefix, `last` or a path stands for, oldest first.

    The path is that of a log, its folder or an archive. ARCHIVE/ID is one run in an archive,
    and ARCHIVE/ID/events.jsonl one log.
    """
    runs = runs_folder(find_root(cwd))
    if name == "last":
        return _last(runs)
    if name and "/" not in name and (logs := _by_prefix(runs, name)):
        return logs
    path = cwd / name
    for archive, member in ((path, None), (path.parent, path.name)):
        if is_archive(archive):
            folder, own = unpack(archive)
            if logs := _by_prefix(folder, member) if member else chain(folder, own):
                return logs
            raise UsageError(f"The archive {archive} has no run {member or own!r}.")
    places = [path, path / LOG]
    if (
        path.name == LOG
        and re.fullmatch(RUN_ID, path.parent.name)
        and is_archive(path.parent.parent)
    ):
        places = [unpack(path.parent.parent)[0] / path.relative_to(path.parent.parent)]
    for log in places:
        if name and log.is_file():
            return [log]
    raise UsageError(f"There is no run or log {name!r}; `sandreel ls` lists the runs.")


def logs_of(run: Logs) -> list[Path]:
    return resolve(str(run), Path.cwd()) if isinstance(run, Path | str) else list(run)


def _by_prefix(runs: Path, prefix: str) -> list[Path]:
    chains = all_chains(runs, prefix)
    if len(chains) > 1 and prefix not in chains:
        some = ", ".join(sorted(chains)[:5])
        raise UsageError(f"{prefix!r} begins several ids ({some}); type more of it.")
    found = prefix if prefix in chains else min(chains, default=None)
    return (chain(runs, found) or chains[found]) if found else []


def _last(runs: Path) -> list[Path]:
    """The newest that was started by itself, so a fleet and not one of its runs."""
    name = last_started(runs)
    if name is None:
        raise UsageError(f"There are no runs in {runs} yet; start one with `sandreel run`.")
    return chain(runs, name) or all_chains(runs, name)[name]
