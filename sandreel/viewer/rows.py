"""Every event of a run as a row of JSON, with what it changed in the actors' states."""

from pathlib import Path
from typing import Any

import msgspec

from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandOutput
from sandreel.replay.debugging.states import Inspector, State, States
from sandreel.replay.sentences import sentence
from sandreel.replay.wording import type_of
from sandreel.viewer.clipping import SHORTEST, Allowance, clip

PAGE = 200
"""Rows are fetched and drawn this many at a time."""


class Rows:
    def __init__(self) -> None:
        self.encoded: list[msgspec.Raw] = []
        self._allowance = Allowance()
        self._inspector: Inspector | None = None
        self._states: States = {}

    def see(self, log: Path, record: Record[Event]) -> None:
        index, event = len(self.encoded), record.event
        cause = record.cause if record.cause and 0 < record.cause < record.seq else None
        row = {
            "seq": record.seq,
            "time": record.time,
            "actor": clip(record.actor, SHORTEST),
            "type": clip(type_of(event), SHORTEST),
            "cause": cause and index - (record.seq - cause),
            "says": clip(sentence(event), SHORTEST),
            "fields": self._allowance.clip_all(_fields(event)),
            "states": self._changes(log, record, whole=index % PAGE == 0),
        }
        self.encoded.append(msgspec.Raw(msgspec.json.encode(row)))

    def _changes(self, log: Path, record: Record[Event], whole: bool) -> dict[str, Any]:
        """Only what differs from the row before, with null for what has gone."""
        before, now = {} if whole else self._states, self._inspect(log, record)
        self._states = now
        changes: dict[str, Any] = dict.fromkeys(before.keys() - now.keys())
        for actor, state in now.items():
            if state is not before.get(actor):
                old, kept = _brief(before.get(actor, {})), _brief(state)
                new = {key: value for key, value in kept.items() if value != old.get(key)}
                new |= dict.fromkeys(old.keys() - kept.keys())
                if new:
                    changes[actor] = new
        return changes

    def _inspect(self, log: Path, record: Record[Event]) -> States:
        try:
            if record.seq == 1:
                self._inspector = Inspector(log, record.event)
            if self._inspector:
                self._inspector.see(record)
                return self._inspector.states
        except Exception:  # This version's machines cannot follow the log. Its events still show.
            self._inspector = None
        return {}


def _brief(state: State) -> State:
    """Without what the transcript and the next rows show anyway."""
    brief = dict(state)
    brief.pop("last_words", None)
    if "about_to_post" in brief:
        brief["about_to_post"] = brief["about_to_post"][:1]
    return brief


def _fields(event: Event) -> dict[str, Any]:
    if isinstance(event, CommandOutput):
        return {"command": event.command, "stream": event.stream, "text": event.readable}
    fields: dict[str, Any] = msgspec.to_builtins(event)
    del fields["type"]
    return fields
