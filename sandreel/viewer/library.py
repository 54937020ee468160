"""The runs that can be looked at, and each document about them by its path. Thread-safe.

overview    run/ID    run/ID/why    run/ID/diff/COMMIT
run/ID/events/PAGE[/COUNT]    run/ID/transcript/PAGE[/COUNT]
"""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.folders import LOG, runs_folder
from sandreel.events.keys import trusted_keys
from sandreel.events.reader import LogError
from sandreel.events.spec import chain_of
from sandreel.events.writer import has_writer
from sandreel.replay.index.cache import Stamp, stamp_of
from sandreel.replay.index.cross_check import cross_check
from sandreel.replay.index.runs import Index, Run, gather
from sandreel.replay.index.summariser import summarise
from sandreel.replay.logs.finding import (
    chain,
    checkout_of,
    find_root,
    opening_of,
    with_earlier,
    with_members,
)
from sandreel.replay.logs.verify import namers_of
from sandreel.viewer.diffs import Diff
from sandreel.viewer.documents import members_of, overview_of, page_of, seal_of
from sandreel.viewer.rows import PAGE
from sandreel.viewer.run_view import RunView

_PAGES = re.compile("[0-9]{1,8}(/[0-9]{1,2})?")
RUNS_KEPT = 4
MOST_SHARED_DIFFS = 16 << 20


class Missing(Exception):
    """There is no such document."""


def _stamps(logs: list[Path]) -> list[Stamp | None]:
    found: list[Stamp | None] = [None] * len(logs)
    for number, log in enumerate(logs):
        with suppress(OSError):
            found[number] = stamp_of(log)
    return found


class _Given:
    """Logs that were named by their paths, and the runs that belong to them."""

    def __init__(self, logs: list[Path], once: bool) -> None:
        self._given = self._logs = logs
        self._once = once
        self._seen: object = None
        self._runs: list[Run] = []

    def runs(self) -> list[Run]:
        if self._once and self._runs:
            return self._runs
        stamps = _stamps(self._logs)
        if stamps != self._seen or any(run.status == "running" for run in self._runs):
            with suppress(LogError):
                self._logs = with_members(self._given)
            self._seen = stamps
            self._runs = gather(cross_check([(str(log), summarise(log)) for log in self._logs]))
        return self._runs


class _Open:
    """A run that has been read. It is read from its start again unless it has only grown."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.view: RunView | None = None
        self._stamps: object = None
        self._sealed: tuple[object, dict[str, Any]] | None = None

    def update(self, run_id: str, logs: list[Path]) -> RunView:
        view, stamps = self.view, _stamps(logs)
        if view and view.running:
            current = view.logs == logs and has_writer(logs[-1]) and view.read_on()
        else:
            current = stamps == self._stamps
        if not view or not current:
            self.view = view = RunView(run_id, logs)
        self._stamps = stamps
        return view

    def seal(self, view: RunView, members: list[Run]) -> dict[str, Any]:
        others = [Path(log) for run in members for log in run.logs]
        others += namers_of(view.logs[-1])
        state = view.running, self._stamps, _stamps(others), trusted_keys()
        if not self._sealed or self._sealed[0] != state:
            self._sealed = state, seal_of(view.logs[-1], view.running)
        return self._sealed[1]


class Library:
    def __init__(self, cwd: Path, logs: list[Path] | None = None, *, shared: bool = False) -> None:
        """All the runs of the repository at `cwd`, or else `logs` if they are from elsewhere.

        A `shared` library is for a file that others will read, and has nothing but `logs`.
        """
        logs = with_earlier([log.absolute() for log in logs]) if logs and not shared else logs
        self.root, self._shared = find_root(cwd), shared
        if logs:
            self.root = checkout_of(logs[0]) or self.root
        folder = runs_folder(self.root)
        own = not logs or (
            not shared and logs[0].resolve() == (folder / logs[0].parent.name / LOG).resolve()
        )
        self._folder = folder if own else None
        self._source = _Given(logs, once=shared) if logs and not own else Index(folder)
        self._listing, self._opening = threading.Lock(), threading.Lock()
        self._open: dict[str, _Open] = {}
        self.home: str | None = None
        if logs and own:
            self.home = chain_of(logs[0].parent.name)
        elif logs:
            self.home = next(run.id for run in self.runs() if str(logs[0]) in run.logs)

    def runs(self) -> list[Run]:
        with self._listing:
            return self._source.runs()

    def get(self, path: str) -> bytes:
        match path.split("/"):
            case ["overview"]:
                return msgspec.json.encode(overview_of(self.runs()))
            case ["run", run_id, *rest]:
                return self._with_run(
                    run_id, lambda one, view: self._part(one, view, rest), not rest
                )
        raise Missing("There is no such page.")

    def _with_run(self, run_id: str, use: Callable[[_Open, RunView], Any], update: bool) -> bytes:
        """Only the head of a page reads on, so that its other parts agree with it."""
        logs = self._logs_of(run_id) if update or run_id not in self._open else None
        with self._opening:
            self._open[run_id] = one = self._open.pop(run_id, None) or _Open()
            if len(self._open) > RUNS_KEPT:
                del self._open[next(iter(self._open))]
        with one.lock:
            view = one.view
            if update or not view:
                view = one.update(run_id, logs or self._logs_of(run_id))
            return msgspec.json.encode(use(one, view))

    def _logs_of(self, run_id: str) -> list[Path]:
        if self._folder and (logs := chain(self._folder, run_id)):
            return logs
        for run in self.runs():
            if run.id == run_id:
                return list(map(Path, run.logs))
        raise Missing(f"There is no run {run_id!r} here.")

    def _part(self, one: _Open, view: RunView, path: list[str]) -> Any:
        match path:
            case []:
                run = view.run
                members = [] if run.first.kind == "run" else members_of(run.id, self.runs())
                return page_of(view, members, one.seal(view, members))
            case ["why"]:
                return view.why()
            case ["events" | "transcript" as kind, *numbers] if _PAGES.fullmatch("/".join(numbers)):
                first, count, *_ = *map(int, numbers), 1
                items = view.rows.encoded if kind == "events" else view.transcript.entries
                return items[first * PAGE : (first + count) * PAGE]
            case ["diff", commit]:
                for change in view.changes.all:
                    if change.commit == commit:
                        return view.changes.differ(self.root, shared=self._shared).diff(change)
        raise Missing("There is no such page.")

    def everything(self) -> Iterator[tuple[str, bytes]]:
        """Each document, with its path."""
        room, secrets = MOST_SHARED_DIFFS, set[str]()
        for log in (Path(log) for run in self.runs() for log in run.logs):
            with suppress(LogError, OSError):
                secrets.update(opening_of(log).spec.secrets)
        for run in self.runs():
            base = f"run/{run.id}"
            yield base, self.get(base)
            view = self._open[run.id].view
            assert view
            parts = ["why"] if view.times else []
            for kind, count in (
                ("events", len(view.times)),
                ("transcript", len(view.transcript.entries)),
            ):
                parts += (f"{kind}/{page}" for page in range(-(-count // PAGE)))
            for part in parts:
                yield f"{base}/{part}", self.get(f"{base}/{part}")
            differ = view.changes.differ(self.root, shared=self._shared, others=secrets)
            for change in view.changes.all:
                full = Diff(note="This file has no room for more diffs. `sandreel ui` shows them.")
                diff = msgspec.json.encode(differ.diff(change) if room > 0 else full)
                room -= len(diff)
                yield f"{base}/diff/{change.commit}", diff
