"""What a run did in each iteration, and under which settings, in a form that can be compared."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from sandreel.events import life
from sandreel.events.base import Event, Record
from sandreel.events.fleet import FleetStarted
from sandreel.events.outcome import Iteration
from sandreel.events.reader import LogReader
from sandreel.events.values import SavedWork
from sandreel.replay.debugging.settings import settings_for
from sandreel.replay.model.activities import (
    Attempt,
    Began,
    ToolCall,
)
from sandreel.replay.model.fold import RunModel
from sandreel.replay.wording import call_of

_PARTICULAR = re.compile(
    r"(run_id|fleet_id|nonce|owner|parent|forked_from|warnings|handover|landed|start|started_by"
    r"|git\.ahead|git\.source_branch|origin\.earlier|agents\.\d+\.account)(\.|$)"
)
"""What says which run this is, and not how it was set."""
_RENAMED = {"prompt.text": "prompt", "git.base": "base commit", "git.branch": "branch"}


@dataclass
class IterationProfile:
    """One iteration with all its attempts, in whichever logs they are."""

    attempts: list[Attempt] = field(default_factory=list)
    seconds: float = 0
    prompt: str | None = None
    """The first."""
    calls: list[str] = field(default_factory=list)

    @property
    def work(self) -> SavedWork | None:
        """The last that was saved."""
        return next((one.work for one in reversed(self.attempts) if one.work), None)

    @property
    def ended(self) -> Iteration | None:
        return next((one.result for one in reversed(self.attempts) if one.result), None)


class Profile:
    def __init__(self, logs: list[Path]) -> None:
        self.iterations: dict[int, IterationProfile] = {}
        self.landed: dict[str, None] = {}
        self.seconds = 0.0
        self._current: IterationProfile | None = None
        for log in logs:
            self._read(log)

    def _read(self, log: Path) -> None:
        clock, model = 0.0, None
        for record in LogReader(log):
            passed, clock, event = record.clock - clock, record.clock, record.event
            self.seconds += passed
            if self._current and not self._current.attempts[-1].result:
                self._current.seconds += passed
            if model:
                self._see(model, record)
            elif isinstance(event, life.RunStarted | FleetStarted):
                self.spec, self.version = event.spec, event.version
                if isinstance(event, life.RunStarted):
                    model = RunModel(log, event.spec)
                    # An iteration whose agent was done before a crash goes on with no new attempt.
                    model.attempt = self._current.attempts[-1] if self._current else None
        for landing in model.work.landings if model else ():
            self.landed |= dict.fromkeys(landing.commits)

    def _see(self, model: RunModel, record: Record[Event]) -> None:
        for update in model.see(record):
            begun = update.activity if isinstance(update, Began) else None
            if isinstance(begun, Attempt):
                self._current = self.iterations.setdefault(begun.iteration, IterationProfile())
                self._current.attempts.append(begun)
            elif isinstance(begun, ToolCall) and self._current:
                self._current.calls.append(self.neutral(call_of(begun.name, begun.summary)))
        current = self._current
        if current and current.prompt is None and (prompt := current.attempts[-1].prompt):
            current.prompt = self.neutral(prompt)

    def neutral(self, text: str) -> str:
        """Without the nonce in its masks, which is another in each run."""
        return text.replace(f":{self.spec.nonce}]", "]")

    @property
    def settings(self) -> dict[str, Any]:
        names = _RENAMED | {
            ".".join(one.path): one.name for one in settings_for(self.spec).values()
        }
        found = {"Sandreel's version": self.version}
        for path, value in _flat("", msgspec.to_builtins(self.spec)):
            if not _PARTICULAR.match(path):
                short = re.sub(r"^rules\.|\.0(?=\.)|\.settings", "", path).replace(
                    "agents.", "agent."
                )
                found[names.get(path, short)] = (
                    self.neutral(value) if isinstance(value, str) else value
                )
        return found


def _flat(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple) and any(isinstance(one, dict) for one in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield path, value
        return
    for key, one in value.items():
        yield from _flat(f"{path}.{key}" if path else str(key), one)
