"""The actors' states after each event. They take a replay, so that runs only as far as is asked."""

from pathlib import Path
from typing import Any

import msgspec

from sandreel.events.base import Event, Record
from sandreel.replay.debugging.states import Inspector, State, States
from sandreel.viewer.records import PAGE, Records


class StateChanges:
    """The first of a page has every actor's state. The others have only what differs."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._encoded: list[msgspec.Raw] = []
        self._inspector: Inspector | None = None
        self._states: States = {}

    def between(self, first: int, stop: int) -> list[msgspec.Raw]:
        done = len(self._encoded)
        for index, log, record in self._records.between(done - done % PAGE, stop):
            if index >= done:
                changes = self._changes(log, record, whole=index % PAGE == 0)
                self._encoded.append(msgspec.Raw(msgspec.json.encode(changes)))
        return self._encoded[first:stop]

    def _changes(self, log: Path, record: Record[Event], whole: bool) -> dict[str, Any]:
        """With null for what has gone."""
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
