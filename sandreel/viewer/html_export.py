"""A run as one HTML file, to attach to a pull request."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from sandreel.events.reader import LogError
from sandreel.replay.logs.finding import opening_of
from sandreel.viewer.clipping import Allowance
from sandreel.viewer.comparison import rerun_of
from sandreel.viewer.diffs import Change, Diff, Differ
from sandreel.viewer.library import Library, items_of
from sandreel.viewer.page import render
from sandreel.viewer.records import PAGE

MOST_DIFFS = 32 << 20
"""Bytes of all diffs, with their highlighting."""
_NO_ROOM = Diff(note="This file has no room for more diffs. `sandreel ui` shows them.")


def write_html(logs: list[Path], out: BinaryIO) -> None:
    """The page opens on the run of the first log. A fleet's runs come with it."""
    library = Library(Path.cwd(), logs, shared=True)
    out.writelines(render(library, dict(_documents(library))))


def _documents(library: Library) -> Iterator[tuple[str, bytes]]:
    """Each that the page may ask for, with its path."""
    secrets = set[str]()
    for log in (Path(log) for run in library.runs() for log in run.logs):
        with suppress(LogError, OSError):
            secrets.update(opening_of(log).spec.secrets)
    files: list[tuple[bool, str, Differ, Change, int]] = []
    for run in library.runs():
        base, view, allowance = f"run/{run.id}", library.view_of(run.id), Allowance()
        for part in ("", "/timeline", "/why", "/hosts") if view.times else ("",):
            yield base + part, library.get(base + part)
        counts = dict.fromkeys(("events", "states"), len(view.times))
        counts["transcript"] = len(view.transcript.entries)
        counts["comparison"] = rerun["pairs"] if (rerun := rerun_of(view)) else 0
        for name, count in counts.items():
            for first in range(0, count, PAGE):
                items = items_of(view, name, first, first + PAGE, allowance)
                yield _encoded(f"{base}/{name}/{first // PAGE}", items)
        differ = view.changes.differ(library.root, shared=True, others=secrets)
        for change in view.changes.all:
            commit = differ.commit(change)
            yield _encoded(f"{base}/commit/{change.commit}", commit)
            files += ((one.generated, base, differ, change, one.number) for one in commit.files)
    room = MOST_DIFFS
    for _, base, differ, change, number in sorted(files, key=lambda file: file[0]):
        diff = differ.diff(change, number) if room > 0 else _NO_ROOM
        path, body = _encoded(f"{base}/commit/{change.commit}/{number}", diff)
        room -= len(body)
        yield path, body


def _encoded(path: str, document: Any) -> tuple[str, bytes]:
    return path, msgspec.json.encode(document)
