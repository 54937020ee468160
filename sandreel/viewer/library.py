"""The runs that can be looked at, and each document about them by its path. Thread-safe.

overview    run/ID    run/ID/timeline    run/ID/why    run/ID/hosts
run/ID/LIST/PAGE[/COUNT]    run/ID/commit/COMMIT[/FILE]

A LIST is `transcript`, `text` (the same, not highlighted), `comparison`, `events` or `states`.
"""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.folders import LOG, runs_folder
from sandreel.actors.inbox import Inbox
from sandreel.events.keys import trusted_keys
from sandreel.events.reader import LogError
from sandreel.events.spec import chain_of
from sandreel.replay.index.cross_check import cross_check
from sandreel.replay.index.runs import Index, Run, gather
from sandreel.replay.index.summariser import summarise
from sandreel.replay.logs.finding import (
    chain,
    checkout_of,
    find_root,
    with_earlier,
    with_members,
)
from sandreel.replay.logs.verify import namers_of
from sandreel.replay.tasks import task_rows
from sandreel.viewer import documents
from sandreel.viewer.clipping import Allowance
from sandreel.viewer.comparison import pairs_of
from sandreel.viewer.entries import Renderer
from sandreel.viewer.listing import overview_of
from sandreel.viewer.records import PAGE
from sandreel.viewer.rows import row_of
from sandreel.viewer.run_view import RunView, stamps_of

_PAGES = re.compile("[0-9]{1,8}(/[0-9]{1,2})?")
RUNS_KEPT = 4


class Missing(Exception):
    """There is no such document."""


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
        stamps = stamps_of(self._logs)
        if stamps != self._seen or any(run.status == "running" for run in self._runs):
            with suppress(LogError):
                self._logs = with_members(self._given)
            self._seen = stamps
            self._runs = gather(cross_check([(str(log), summarise(log)) for log in self._logs]))
        return self._runs


class _Open:
    """A run that is being looked at. It is read from its start again unless it has only grown."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.view: RunView | None = None
        self._kept: dict[str, tuple[object, dict[str, Any]]] = {}

    def read_on(self, run_id: str, logs: list[Path]) -> RunView:
        if view := self.view:
            if view.follows(logs):
                view.read_on()
            if view.follows(logs):
                return view
        self.view = view = RunView(run_id, logs)
        view.read_on()
        return view

    def verified(
        self, work_out: Callable[[RunView], dict[str, Any]], view: RunView, members: list[Run]
    ) -> dict[str, Any]:
        """For what reads the log again, and those that it names. It is kept until one changes."""
        logs = [*view.logs, *(Path(log) for run in members for log in run.logs)]
        logs += namers_of(view.logs[-1])
        state = view.running, view.reading, len(view.times), stamps_of(logs), trusted_keys()
        kept = self._kept.get(work_out.__name__)
        if not kept or kept[0] != state:
            self._kept[work_out.__name__] = kept = state, work_out(view)
        return kept[1]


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
        """The head of a long run is `reading` until it has been asked for often enough."""
        match path.split("/"):
            case ["overview"]:
                # First, since a message leaves the inbox only after a log has it.
                waiting = Inbox(self._folder).waiting() if self._folder else {}
                runs = self.runs()
                return msgspec.json.encode(overview_of(runs, task_rows(runs, waiting)))
            case ["run", run_id]:
                with self._opened(run_id, read_on=True) as (one, view):
                    members = self._members(view)
                    seal = one.verified(documents.seal_of, view, members)
                    return msgspec.json.encode(documents.head_of(view, members, seal))
            case ["run", run_id, *rest]:
                with self._opened(run_id) as (one, view):
                    if (part := self._quick_part(view, rest)) is not None:
                        return msgspec.json.encode(part)
                # These take a while, and the transcript is not to wait for them.
                return msgspec.json.encode(self._slow_part(one, view, rest))
        raise Missing("There is no such page.")

    def view_of(self, run_id: str) -> RunView:
        """Read to its end."""
        with self._opened(run_id) as (_, view):
            view.read_all()
            return view

    @contextmanager
    def _opened(self, run_id: str, *, read_on: bool = False) -> Iterator[tuple[_Open, RunView]]:
        """Only the head of a page reads on, so that its other parts agree with it."""
        logs = self._logs_of(run_id) if read_on or run_id not in self._open else None
        with self._opening:
            self._open[run_id] = one = self._open.pop(run_id, None) or _Open()
            if len(self._open) > RUNS_KEPT:
                del self._open[next(iter(self._open))]
        with one.lock:
            view = one.view
            if read_on or not view:
                view = one.read_on(run_id, logs or self._logs_of(run_id))
                if not read_on:  # A page may have had the head of all of it.
                    view.read_all()
            yield one, view

    def _logs_of(self, run_id: str) -> list[Path]:
        if self._folder and (logs := chain(self._folder, run_id)):
            return logs
        for run in self.runs():
            if run.id == run_id:
                return list(map(Path, run.logs))
        raise Missing(f"There is no run {run_id!r} here.")

    def _members(self, view: RunView) -> list[Run]:
        alone = view.run.first.kind == "run"
        return [] if alone else documents.members_of(view.run.id, self.runs())

    def _quick_part(self, view: RunView, path: list[str]) -> Any:
        match path:
            case ["timeline"]:
                return documents.timeline_of(view)
            case [name, *numbers] if _PAGES.fullmatch("/".join(numbers)):
                page, count, *_ = *map(int, numbers), 1
                return items_of(view, name, page * PAGE, (page + count) * PAGE, Allowance())
        return None

    def _slow_part(self, one: _Open, view: RunView, path: list[str]) -> Any:
        match path:
            case ["why"]:
                return one.verified(documents.why_of, view, self._members(view))
            case ["hosts"]:
                return documents.hosts_document(view, self._members(view))
            case ["commit", commit, *file] if re.fullmatch("[0-9]{0,8}", "/".join(file)):
                with one.lock:
                    changes = [change for change in view.changes.all if change.commit == commit]
                    differ = view.changes.differ(self.root, shared=self._shared)
                for change in changes:
                    return differ.diff(change, int(file[0])) if any(file) else differ.commit(change)
        raise Missing("There is no such page.")


def items_of(view: RunView, name: str, first: int, stop: int, allowance: Allowance) -> list[Any]:
    """A stretch of one of a run's long lists."""
    count = len(view.times)
    match name:
        case "transcript" | "text":
            renderer = Renderer(view.times, view.transcript.turns, highlight=name == "transcript")
            return list(map(renderer.shown, view.transcript.entries[first:stop]))
        case "comparison":
            return pairs_of(view, first, stop)
        case "events" if first < count:
            records = view.records.between(first, min(stop, count))
            return [row_of(index, view.times[index], one, allowance) for index, _, one in records]
        case "states" if first < count:
            return view.states.between(first, min(stop, count))
        case "events" | "states":
            return []
    raise Missing("There is no such page.")
