"""All that the viewer shows of one run or fleet, gathered in one pass over its chain of logs.

Events are numbered from 0 through the whole chain, and their times leave out the wait before a
resume.
"""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from sandreel.events.agent import UsageReported
from sandreel.events.base import Event, Record
from sandreel.events.fleet import CallEnded, CallSpent, FleetSpec, FleetStarted
from sandreel.events.life import RunStarted
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import RunSpec
from sandreel.events.values import Usage
from sandreel.replay.debugging.settings import as_typed
from sandreel.replay.explaining.why import explain
from sandreel.replay.index.runs import Run
from sandreel.replay.index.summariser import Summariser
from sandreel.replay.index.summary import Summary
from sandreel.replay.logs.ids import id_of
from sandreel.replay.model.fold import Updates
from sandreel.viewer.diffs import Changes
from sandreel.viewer.rows import Rows
from sandreel.viewer.timeline import Timeline
from sandreel.viewer.transcript import Transcript

MOST_EVENTS = 500_000
"""A browser cannot lay out a longer list."""
LONGEST_RUN = 1e9


def quiet_seconds(run: Run) -> float:
    """How long a running log has had no new line."""
    if run.last.status != "running":
        return 0
    return max(0, (datetime.now(UTC) - run.last.updated).total_seconds())


class RunView:
    def __init__(self, run_id: str, logs: list[Path]) -> None:
        self.logs = logs
        self.rows, self.timeline = Rows(), Timeline()
        self.transcript, self.changes = Transcript(), Changes()
        self.times: list[float] = []
        self._partial: set[str] = set()
        self.costs: list[tuple[int, float | None, int, bool, bool]] = []
        self.links: list[dict[str, Any]] = []
        self.spec: RunSpec | FleetSpec | None = None
        self.problem: str | None = None
        """Why the events that are shown end before the log does."""
        self._reader = LogReader(logs[-1])
        self._summariser: Summariser | None = None
        self._offset = 0.0
        self._calls: dict[str, Usage] = {}
        self._spent = Usage()
        summaries = list(map(self._read, logs))
        self.run = Run(run_id, list(map(str, logs)), summaries)
        if not self.running:
            self.timeline.cut(len(self.times) - 1)

    @property
    def running(self) -> bool:
        return self.run.last.status == "running"

    @property
    def seconds(self) -> float:
        return round((self.times[-1] if self.times else 0) + quiet_seconds(self.run), 3)

    def read_on(self) -> bool:
        """Take in a running log's new lines. False if it has ended or broken meanwhile."""
        summariser, taken = self._summariser, self.run.last.events
        if not summariser:
            return False
        try:
            for record in self._reader:
                if record.seq > taken:
                    self._see(self.logs[-1], record, summariser.see(record))
        except LogError:
            return False
        summary = summariser.summary()
        self.run.links[-1] = replace(summary, status="running", events=self._reader.count)
        return summary.status == "crashed"  # A summary's word for a log with no end.

    def _read(self, log: Path) -> Summary:
        self._summariser = Summariser(log, "output")
        return self._summariser.read(partial(self._see, log))

    def _see(self, log: Path, record: Record[Event], updates: Updates) -> None:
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
        try:
            self.rows.see(log, record)
            self.times.append(time)
            self.timeline.see(index, time, event, updates)
            self.transcript.see(index, event, updates)
            if self._summariser and self._summariser.model:
                self.changes.see(index, record, self._summariser.model.work)
            self._count(index, event)
        except Exception as error:  # A log from someone else can hold anything.
            self.problem = f"Line {record.seq} and what follows cannot be shown: {error!r}."

    def _count(self, index: int, event: Event) -> None:
        before = self._spent
        match event:
            case UsageReported(total):
                self._spent = total
            case RunStarted(spec=spec):
                self._spent = spec.progress.usage
            case FleetStarted(spec=fleet) if fleet.parent:
                for call in fleet.parent.calls:
                    self._charge(call.key, call.usage)
            case CallSpent(key, usage):
                self._charge(key, usage)
            case CallEnded(call):
                self._charge(call.key, call.usage)
        if (spent := self._spent) != before and any(spent.amounts):
            self.costs.append((index, spent.cost_usd, spent.tokens, spent.partial, spent.estimated))

    def _charge(self, key: str, usage: Usage) -> None:
        self._spent += usage - self._calls.get(key, Usage())
        self._calls[key] = usage
        # A call's sum is partial while it runs, and may be exact once it has ended.
        (self._partial.add if usage.partial or usage.unpriced else self._partial.discard)(key)
        self._spent = replace(self._spent, partial=bool(self._partial))

    def prompts(self) -> list[dict[str, Any]]:
        found, title = [], "Prompt"
        for number, entry in enumerate(self.transcript.entries):
            if entry.kind == "heading":
                title = entry.text
            elif entry.kind == "prompt":
                found.append({"entry": number, "title": title, "length": len(entry.text)})
        return found

    def why(self) -> dict[str, Any]:
        """The cause chain, with its steps numbered as the page numbers events."""
        try:
            told = explain(self.logs)
        except Exception as error:  # As above. The rest of the page does not depend on it.
            headline = f"The causes cannot be followed in this log: {error!r}."
            return {"headline": headline, "steps": [], "groups": [], "facts": []}
        first = self.links[-1]["first"] if len(self.links) == len(self.logs) else MOST_EVENTS
        steps = [
            {"at": at if at < len(self.times) else None, "seq": step.seq, "text": step.text}
            for step in told.steps
            for at in [first + step.seq - 1]
        ]
        tool = told.open_tool
        facts = {
            "Settings": "\n".join(
                f"{name} = {as_typed(value)}" for name, value in told.settings.items()
            ),
            "Open tool": tool and f"{tool.name}: {tool.summary}",
            "Last words": told.last_words,
            "Stderr": told.stderr,
            "The work": told.work,
            "Notes": "\n".join(told.notes),
            "To continue": "\n".join(told.next),
        }
        return {
            "headline": told.headline,
            "steps": steps,
            "groups": [
                {
                    "kind": group.kind,
                    "message": group.message,
                    "runs": [{"id": run.run_id, "name": run.name} for run in group.runs],
                }
                for group in told.groups
            ],
            "facts": [(name, text) for name, text in facts.items() if text],
        }
