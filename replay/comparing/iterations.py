"""What a run did in each iteration, and under which settings, in a form that can be compared."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from sandreel.events import agent, life, workspace
from sandreel.events.base import Event, Record
from sandreel.events.fleet import FleetStarted
from sandreel.events.outcome import Iteration
from sandreel.events.reader import LogReader
from sandreel.events.values import SavedWork
from sandreel.replay.debugging.settings import settings_for
from sandreel.replay.wording import call_of

_PARTICULAR = re.compile(
    r"(run_id|fleet_id|nonce|owner|parent|forked_from|warnings|handover|landed|start|started_by"
    r"|git\.ahead|git\.source_branch|origin\.earlier|agents\.\d+\.account)(\.|$)"
)
"""What says which run this is, and not how it was set."""
_RENAMED = {"prompt.text": "prompt", "git.base": "base commit", "git.branch": "branch"}


@dataclass
class Lap:
    """One iteration with all its attempts. `prompt` is the first, and `work` the last saved."""

    attempts: int = 0
    seconds: float = 0
    prompt: str | None = None
    calls: list[str] = field(default_factory=list)
    work: SavedWork | None = None
    ended: Iteration | None = None


class Profile:
    def __init__(self, logs: list[Path]) -> None:
        self.laps: dict[int, Lap] = {}
        self.seconds = 0.0
        self._lap: Lap | None = None
        for log in logs:
            clock = 0.0
            for record in LogReader(log):
                self._see(record, record.clock - clock)
                clock = record.clock

    def _see(self, record: Record[Event], passed: float) -> None:
        event, lap = record.event, self._lap
        self.seconds += passed
        if lap and not lap.ended:
            lap.seconds += passed
        if isinstance(event, life.RunStarted | FleetStarted):
            self.spec, self.version = event.spec, event.version
        elif isinstance(event, life.IterationStarted):
            self._lap = self.laps.setdefault(event.iteration, Lap())
            self._lap.attempts += 1
        elif lap is None:
            pass
        elif isinstance(event, agent.ToolCalled):
            lap.calls.append(self.neutral(call_of(event.name, event.summary)))
        elif isinstance(event, agent.PromptExpanded) and lap.prompt is None:
            lap.prompt = self.neutral(event.text)
        elif isinstance(event, workspace.WorkSaved) and not lap.ended:
            lap.work = event.work
        elif isinstance(event, life.IterationEnded):
            lap.ended = event.iteration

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
