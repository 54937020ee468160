"""Every run of a repository at a glance. A log that has changed is read and checked again."""

import os
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sandreel.actors.folders import LOG
from sandreel.events.reader import LogError, LogReader
from sandreel.events.recording import RECORDING
from sandreel.events.spec import chain_of
from sandreel.events.values import Failure, Usage
from sandreel.events.writer import has_writer
from sandreel.replay.index.cache import NO_STAMP, Cache, Stamp, settled, stamp_of
from sandreel.replay.index.cross_check import cross_check
from sandreel.replay.index.summariser import Summariser, summarise
from sandreel.replay.index.summary import Summary
from sandreel.replay.model.work import Landed

CLOCK_SKEW = 600
FEW = 200
"""Reading the first lines of more logs than this takes longer than loading the cache."""
_WIDTH = {"run": 0, "sandbox": 1, "fleet": 2}


class Run(msgspec.Struct, gc=False):
    """A run, fleet or warm sandbox with its resumptions, oldest first.

    `members` are a fleet's runs and warm sandboxes, or a warm sandbox's runs.
    """

    id: str
    logs: list[str]
    links: list[Summary]
    members: list["Run"] = []

    @property
    def first(self) -> Summary:
        return self.links[0]

    @property
    def last(self) -> Summary:
        """How it stands, with the usage and iterations of the whole chain."""
        return self.links[-1]

    @property
    def status(self) -> str:
        return self._telling.status

    @property
    def error(self) -> Failure | None:
        return self._telling.error

    def integrity(self, trusted: Container[str]) -> str:
        return self._telling.integrity(trusted)

    @property
    def signal_missing(self) -> bool:
        return self.status == "finished" and self.last.signal_missing

    @property
    def owner(self) -> str | None:
        owner = self.links[0].owner
        return owner and chain_of(owner)

    @property
    def landed(self) -> dict[str, tuple[str, Landed]]:
        """Its own commits that landed, each with the log and the landing that first had it."""
        found: dict[str, tuple[str, Landed]] = {}
        for link in self.links:
            for landing in link.landings:
                for commit in landing.commits:
                    found.setdefault(commit, (link.run_id, landing))
        return found

    @property
    def commits(self) -> int:
        """How many landed, with those of its members."""
        return len(self.landed) + sum([member.commits for member in self.members])

    @property
    def usage(self) -> Usage:
        """With that of its members, which a fleet's log adds up and a warm sandbox's does not."""
        members = self.members if self.first.kind == "sandbox" else ()
        return sum([member.usage for member in members], self.last.usage)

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
        self._cache = Cache(runs, Summary, fresh=fresh)
        self._live: dict[tuple[str, int], tuple[LogReader, Summariser]] = {}

    def runs(self) -> list[Run]:
        """Newest first."""
        logs = scan(self._folder)
        found = [
            (log, self._cached(name, log, stamp) or self._read(name, Path(log), stamp))
            for name, log, stamp in logs
        ]
        self._cache.keep_only({name for name, _, _ in logs})
        self._cache.save()
        return gather(cross_check(found))

    def _cached(self, name: str, log: str, stamp: Stamp) -> Summary | None:
        summary = self._cache.get(name, stamp)
        if (
            summary
            and summary.recording
            and summary.recording != (_recording_stamp(Path(log)) or NO_STAMP)
        ):
            return None
        return summary

    def _read(self, name: str, log: Path, stamp: Stamp) -> Summary:
        kept = self._live.pop((name, stamp[1]), None)
        reader, summariser = kept or (LogReader(log), Summariser(log))
        with suppress(OSError, LogError):
            if log.is_file() and has_writer(log):
                for record in reader:
                    summariser.see(record)
                if (summary := summariser.summary()).status == "crashed" and summary.run_id == name:
                    self._live[name, stamp[1]] = reader, summariser
                    return replace(summary, status="running", events=reader.count, hash=reader.hash)
        # What has ended is read from its start, as earlier lines may have changed meanwhile.
        recording = _recording_stamp(log)
        lasting = settled(stamp) and (recording is None or settled(recording))
        summary = summarise(log)
        # With no record, damage may be for want of one, and so may be mended.
        summary.recording = recording or (NO_STAMP if summary.flaw else None)
        if lasting and summary.is_final:
            self._cache.put(name, stamp, summary)
        return summary


def _recording_stamp(log: Path) -> Stamp | None:
    with suppress(OSError):
        return stamp_of(log.with_name(RECORDING))
    return None


def scan(runs: Path) -> list[tuple[str, str, Stamp]]:
    """Each log's folder name, path and stamp."""
    found, folder = [], str(runs)
    for name in os.listdir(runs) if runs.is_dir() else ():
        log = f"{folder}/{name}/{LOG}"
        try:
            found.append((name, log, stamp_of(log)))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            found.append((name, log, NO_STAMP))  # Reading it will name the cause.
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
    for run in runs.values():
        # Only ever in a wider kind, so that logs which name each other make no loop.
        if (owner := runs.get(run.owner or "")) and _WIDTH[owner.first.kind] > _WIDTH[
            run.first.kind
        ]:
            owner.members.append(run)
    return sorted(runs.values(), key=lambda run: run.links[0].started, reverse=True)


def read_run(logs: list[Path]) -> Run:
    """One chain of logs, oldest first, read afresh."""
    links = list(map(summarise, logs))
    return Run(chain_of(links[0].run_id), list(map(str, logs)), links)


def fleet_of(run: Run, runs: dict[str, Run]) -> str | None:
    """The fleet that a run is in, by itself or through its warm sandbox."""
    if not run.first.borrowed:
        return run.owner
    sandbox = runs.get(run.owner or "")
    return sandbox.owner if sandbox else None


def last_started(runs: Path) -> str | None:
    """The chain that was last started or resumed by itself, so a fleet and not one of its runs."""
    newest: dict[str, tuple[str, str, Stamp]] = {}
    for name, log, stamp in sorted(scan(runs), key=lambda one: (len(one[0]), one[0])):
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
        summary = (cache and cache.get(name, stamp)) or _opening(Path(log))
        by_itself = summary.owner is None and not summary.for_shell
        this = by_itself, summary.started.timestamp(), chain_of(name)
        best = max(best, this) if best else this
    return best[2] if best else None


def _opening(log: Path) -> Summary:
    summariser = Summariser(log)
    with suppress(LogError, OSError):
        if log.is_file():
            summariser.see(next(iter(LogReader(log))))
    return summariser.summary()
