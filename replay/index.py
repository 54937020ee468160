"""Every run of a repository at a glance. A log that has changed is read and checked again."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from sandreel.actors.errors import describe_os_error
from sandreel.actors.folders import LOG
from sandreel.events.base import Event, Record
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import chain_of
from sandreel.events.values import Failure
from sandreel.events.writer import has_writer
from sandreel.replay.cache import Cache, Stamp, settled, stamp_of
from sandreel.replay.summary import Summary
from sandreel.replay.summing import Summing

CLOCK_SKEW = 600
FEW = 200
"""Reading the first lines of more logs than this takes longer than loading the cache."""


class Run(msgspec.Struct, gc=False):
    """A run, fleet or warm sandbox with its resumptions, oldest first.

    `commits` counts its own, and a fleet's are those of its runs.
    """

    id: str
    logs: list[str]
    links: list[Summary]
    commits: int = 0

    @property
    def first(self) -> Summary:
        return self.links[0]

    @property
    def last(self) -> Summary:
        """How it stands, with the usage, iterations and commits of the whole chain."""
        return self.links[-1]

    @property
    def status(self) -> str:
        return self._telling.status

    @property
    def error(self) -> Failure | None:
        return self._telling.error

    @property
    def owner(self) -> str | None:
        return self.first.owner and chain_of(self.first.owner)

    @property
    def seconds(self) -> float:
        return sum((link.updated - link.started).total_seconds() for link in self.links)

    @property
    def _telling(self) -> Summary:
        for link in self.links:
            if link.status == "damaged":
                break
        return link


class Index:
    """One that is kept and asked again reads only the new lines of a running log."""

    def __init__(self, runs: Path, *, fresh: bool = False) -> None:
        """`runs` is the folder of all runs. With `fresh`, nothing is taken from the cache."""
        self._folder = runs
        self._cache = Cache(runs, Summary)
        self._live: dict[tuple[str, int], Reading] = {}
        self.stamps: dict[str, Stamp] = {}
        """The logs as `runs` last found them, by the names of their folders."""
        if fresh:
            self._cache.keep_only(set())

    def runs(self) -> list[Run]:
        """Newest first."""
        found, self.stamps, live = [], {}, self._live
        self._live = {}
        for name, log, stamp in scan(self._folder):
            if stamp:
                self.stamps[name] = stamp
            summary = self._cache.get(name, stamp) if stamp else None
            found.append((log, summary or self._read(name, log, stamp, live)))
        self._cache.keep_only(set(self.stamps))
        self._cache.save()
        return gather(found)

    def _read(
        self, name: str, log: str, stamp: Stamp | None, live: dict[tuple[str, int], "Reading"]
    ) -> Summary:
        key, lasting = (name, stamp[1] if stamp else 0), stamp and settled(stamp)
        with suppress(OSError):
            # Once it has ended it is read from its start, as earlier lines may have changed.
            if key in live and has_writer(Path(log)):
                self._live[key] = live[key]
        reading = self._live.get(key) or Reading(Path(log))
        summary = reading.read()
        if reading.running:
            self._live[key] = reading
        elif stamp and lasting and not reading.unreadable:
            self._cache.put(name, stamp, summary)
        return summary


class Reading:
    """Reads and checks one log. `see` gets each record after the summary has taken it in."""

    def __init__(self, log: Path) -> None:
        self._log, self._reader = log, LogReader(log)
        self.running = self.unreadable = False
        self._stopped: Summary | None = None
        modified = 0.0
        with suppress(OSError):
            modified = min(max(log.stat().st_mtime, 86400), 2**32)
        name = os.fsencode(log.parent.name).decode(errors="replace")
        self.summing = Summing(name, datetime.fromtimestamp(modified, UTC))
        in_runs = log.parts[-4:-2] == (".sandreel", "runs")
        self._name = name if in_runs else None

    def read(self, see: Callable[[Record[Event]], None] | None = None) -> Summary:
        if self._stopped:
            return self._stopped
        log, reader, problem, line = self._log, self._reader, None, None
        try:
            self.running = has_writer(log)  # Asked first: a run that ends meanwhile is no crash.
            for record in reader:
                try:
                    self.summing.see(record)
                except (LookupError, ValueError, OverflowError):
                    raise LogError(log, record.seq, "this event does not fit the log") from None
                if see:
                    see(record)
        except LogError as error:
            problem, line = str(error), error.line
        except OSError as error:
            problem, self.unreadable = describe_os_error(error), True
        summary = self.summing.summary()
        summary.events, summary.hash = reader.count, reader.hash
        if self._name not in (None, summary.run_id):
            # Its figures are left out, or a copy would count twice.
            problem, line = f"{log} is the log of another run, {summary.run_id}.", 1
            summary = Summary(
                run_id=self._name or "", started=summary.started, updated=summary.updated
            )
        if problem:
            problem = problem.encode(errors="replace").decode()
            summary.status, summary.error, summary.line = "damaged", Failure("log", problem), line
            self._stopped = summary
        elif self.running and summary.status == "crashed":
            summary.status = "running"
        return summary


def scan(runs: Path) -> list[tuple[str, str, Stamp | None]]:
    """Each log's folder name, path and stamp. One that may not be looked at has no stamp."""
    found: list[tuple[str, str, Stamp | None]] = []
    for name in os.listdir(runs) if runs.is_dir() else ():
        log = f"{runs}/{name}/{LOG}"
        try:
            found.append((name, log, stamp_of(log)))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            found.append((name, log, None))
    return found


def gather(logs: Iterable[tuple[str, Summary]]) -> list[Run]:
    """Logs as runs, newest first."""
    runs: dict[str, Run] = {}
    # By length first, so that ID.10 follows ID.9.
    for log, summary in sorted(logs, key=lambda one: (len(one[1].run_id), one[1].run_id)):
        name = chain_of(summary.run_id)
        run = runs.get(name) or runs.setdefault(name, Run(name, [], []))
        run.logs.append(log)
        run.links.append(summary)
        run.commits = len(summary.commits)
    for run in runs.values():
        if run.first.kind == "run" and (fleet := runs.get(fleet_of(run, runs) or "")):
            fleet.commits += run.commits
    return sorted(runs.values(), key=lambda run: run.links[0].started, reverse=True)


def fleet_of(run: Run, runs: dict[str, Run]) -> str | None:
    """The fleet that a run is in, by itself or through its warm sandbox."""
    if not run.first.borrowed:
        return run.owner
    sandbox = runs.get(run.owner or "")
    return sandbox.owner if sandbox else None


def runs_with_commit(runs: Path, commit: str) -> list[Path]:
    """The logs that saved a commit or moved a branch to it, oldest first. Give its whole id."""
    found = [
        (link.started, Path(log))
        for run in Index(runs).runs()
        for log, link in zip(run.logs, run.links, strict=True)
        if commit in link.saved
        or any(commit == one.tip or commit in one.commits for one in link.landings)
    ]
    return [log for _, log in sorted(found)]


def last_started(runs: Path) -> str | None:
    """The chain that was last started or resumed by itself, so a fleet and not one of its runs."""
    newest: dict[str, tuple[str, str, Stamp]] = {}
    for name, log, stamp in sorted(scan(runs), key=lambda one: (len(one[0]), one[0])):
        if stamp:
            newest[chain_of(name)] = name, log, stamp
    cache: Cache[Summary] | None = None
    best: tuple[bool, float, str] | None = None
    by_change = sorted(newest.values(), key=lambda one: one[2][-1], reverse=True)
    for number, (name, log, stamp) in enumerate(by_change):
        # No log was begun after it last changed, but for clocks that disagree.
        if best and best[0] and stamp[-1] / 1e9 + CLOCK_SKEW < best[1]:
            break
        if number == FEW:
            cache = Cache(runs, Summary)
        summary = (cache and cache.get(name, stamp)) or _opening(Path(log), stamp)
        this = summary.owner is None, summary.started.timestamp(), chain_of(name)
        best = max(best, this) if best else this
    return best[2] if best else None


def _opening(log: Path, stamp: Stamp) -> Summary:
    summing = Summing("", datetime.fromtimestamp(min(max(stamp[3] / 1e9, 86400), 2**32), UTC))
    with suppress(LogError, LookupError, ValueError):
        summing.see(next(iter(LogReader(log))))
    return summing.summary()
