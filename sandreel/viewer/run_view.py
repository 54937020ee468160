"""All that the viewer shows of one run or fleet, gathered from its chain of logs.

- The outcome comes from a quick pass that only checks and adds up each log. The transcript and the
  timeline are read a slice at a time, so that a long run's first screen does not wait for them.
- Events are numbered from 0 through the whole chain, and their times leave out the wait before a
  resume.
"""

import sys
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from sandreel.events.base import Event, Record
from sandreel.events.fleet import FleetSpec, FleetStarted
from sandreel.events.life import RunStarted
from sandreel.events.reader import LogError, LogReader
from sandreel.events.rerun import TurnAt
from sandreel.events.spec import RunSpec, chain_of
from sandreel.events.writer import has_writer
from sandreel.replay.index.cache import Stamp, stamp_of
from sandreel.replay.index.runs import Run
from sandreel.replay.index.summariser import Summariser, summarise
from sandreel.replay.logs.finding import log_beside, with_earlier
from sandreel.replay.logs.ids import id_of
from sandreel.replay.model.fold import Updates
from sandreel.viewer.changes import Changes
from sandreel.viewer.listing import quiet_seconds
from sandreel.viewer.recorded_edits import Edits, RecordedEdits
from sandreel.viewer.records import PAGE, Records
from sandreel.viewer.spending import Spending
from sandreel.viewer.standing import Standing
from sandreel.viewer.states import StateChanges
from sandreel.viewer.timeline import Timeline
from sandreel.viewer.transcript import Transcript

MOST_EVENTS = 500_000
"""A browser cannot lay out a longer list."""
LONGEST_RUN = 1e9
FIRST_SLICE, SLICE = 1 << 20, 8 << 20
"""Bytes of a log."""


def stamps_of(logs: list[Path]) -> list[Stamp | None]:
    found: list[Stamp | None] = [None] * len(logs)
    for number, log in enumerate(logs):
        with suppress(OSError):
            found[number] = stamp_of(log)
    return found


class RunView:
    def __init__(self, run_id: str, logs: list[Path]) -> None:
        self.logs, self.stamps = logs, stamps_of(logs)
        self.run = Run(run_id, list(map(str, logs)), list(map(summarise, logs)))
        self.records, self.transcript = Records(), Transcript()
        self.states, self.timeline = StateChanges(self.records), Timeline(self.transcript.number_of)
        self.changes, self.spending, self.standing = Changes(), Spending(), Standing()
        self.times: list[float] = []
        self.links: list[dict[str, Any]] = []
        self.spec: RunSpec | FleetSpec | None = None
        self.problem: str | None = None
        """Why the events that are shown end before the log does."""
        self.reading = True
        """Whether the logs hold more than has been read."""
        self._replaced = False
        self._offset = 0.0
        self._open(0)

    @property
    def running(self) -> bool:
        return self.run.last.status == "running"

    @property
    def seconds(self) -> float:
        read = self.run.seconds if self.reading or not self.times else self.times[-1]
        return round(read + quiet_seconds(self.run), 3)

    @cached_property
    def original(self) -> "RunView | None":
        """What a re-run repeats, if its logs are beside this one and end in the recorded hash."""
        if not (rerun := self.spec.rerun if isinstance(self.spec, RunSpec) else None):
            return None
        last = log_beside(self.logs[0], rerun.run_id)
        view = last and RunView(chain_of(rerun.run_id), with_earlier([last]))
        if not view or view.run.last.hash != rerun.hash:
            return None
        view.read_all()
        return view

    def read_all(self) -> None:
        while self.reading:
            self.read_on()

    def follows(self, logs: list[Path]) -> bool:
        """Whether what has been read is still the start of these logs."""
        same = self.running or stamps_of(logs) == self.stamps
        return logs == self.logs and same and not self._replaced

    def read_on(self) -> None:
        """Take in the next slice, or a running log's new lines."""
        if not (self.reading or self.running):
            return
        room, self.reading = SLICE if self.times else FIRST_SLICE, True
        while (room := self._read(room)) > 0:
            if self._link + 1 < len(self.logs):
                self._open(self._link + 1)
            elif not self.running:
                self.transcript.cut()
                self.timeline.cut(len(self.times) - 1)
                self.reading = False
                return
            elif self._still_runs() or not self._has_ended_as_read():
                self.reading = False
                return

    def _has_ended_as_read(self) -> bool:
        """A log that stops running is checked from its start, as any line may have changed."""
        self.stamps = stamps_of(self.logs)
        last = self.run.links[-1] = summarise(self.logs[-1])
        if not self.running:
            self._read(sys.maxsize)
            self._replaced = last.status == "damaged" or last.hash != self._reader.hash
        return not (self.running or self._replaced)

    def _open(self, link: int) -> None:
        self._link, log = link, self.logs[link]
        self._reader, self._summariser = LogReader(log), Summariser(log, "output")
        self._broken = False
        self.records.mark(len(self.times), self._reader)
        self.transcript.begin_log(RecordedEdits(log, self._original_patches))

    def _original_patches(self, at: TurnAt) -> list[Edits]:
        return self.original.transcript.patches_at(at) if self.original else []

    def _read(self, room: int) -> int:
        """Gives how many of these bytes are left."""
        reader, summary = self._reader, self.run.links[self._link]
        end = reader.offset + room
        wanted = None if summary.status == "running" else max(0, summary.events - reader.count)
        try:
            for record in islice(reader, 0 if self._broken else wanted):
                self._see(record, self._summariser.see(record))
                if reader.offset >= end:
                    break
        except (LogError, OSError) as error:
            self._broken = True
            if summary.status != "damaged":
                self.problem = self.problem or f"The rest cannot be shown: {error}"
        return end - reader.offset

    def _still_runs(self) -> bool:
        summary = self._summariser.summary()
        # `crashed` is a summary's word for a log with no end.
        if self._broken or summary.status != "crashed" or not has_writer(self.logs[-1]):
            return False
        self.run.links[-1] = replace(summary, status="running", events=self._reader.count)
        return True

    def _see(self, record: Record[Event], updates: Updates) -> None:
        index, event = len(self.times), record.event
        if index == MOST_EVENTS:
            self.problem = f"Only the first {index:,} events are shown; `sandreel events` has all."
        if self.problem:
            return
        latest = self.times[-1] if index else 0.0
        if record.seq == 1 and isinstance(event, RunStarted | FleetStarted):
            self.spec, self._offset = event.spec, latest
            self.links.append({"id": id_of(event.spec), "first": index})
        time = max(latest, round(self._offset + min(record.clock, LONGEST_RUN), 4))
        self.times.append(time)
        if len(self.times) % PAGE == 0:
            self.records.mark(len(self.times), self._reader)
        try:
            self.transcript.see(index, event, updates)
            self.timeline.see(index, time, event, updates)
            if self._summariser.model:
                self.changes.see(index, record, self._summariser.model.work)
            self.spending.see(index, event)
            self.standing.see(event)
        except Exception as error:  # A log from someone else can hold anything.
            self.problem = f"What follows line {record.seq} cannot be shown: {error!r}."
