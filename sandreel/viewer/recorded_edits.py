"""Codex names the files that it edits, without their text. The record of exchanges has that."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.agent.adapters.tool_calls import edits_in_patch
from sandreel.actors.agent.protocol import Edit
from sandreel.events.base import Event
from sandreel.events.gateway import ExchangeEnded, ExchangeRequested
from sandreel.events.recording import RECORDING, Recording
from sandreel.events.rerun import AnswerServed, TurnAt

LOOK_BACK = 8
"""Requests. A subagent's may come between an answer and the edit that it asked for."""
Edits = tuple[Edit, ...]


class RecordedEdits:
    """Of one log. The record is read only when an edit is to be shown.

    A re-run has no record, and asks its `original` for the patches of a turn.
    """

    def __init__(self, log: Path, original: Callable[[TurnAt], list[Edits]]) -> None:
        self._log, self._original = log, original
        self._served: dict[int, TurnAt] = {}
        self._requests: list[int] = []
        self._answers: dict[int, str] = {}
        self._patches: dict[str, list[Edits]] = {}
        self._repeats: dict[Edits, int] = {}

    def see(self, event: Event) -> None:
        if isinstance(event, ExchangeRequested):
            self._requests.append(event.exchange)
            self._repeats = {}
        elif isinstance(event, ExchangeEnded) and event.answer:
            self._answers[event.exchange] = event.answer
        elif isinstance(event, AnswerServed):
            self._served[event.exchange] = TurnAt(event.iteration, event.turn)

    def place_of(self, named: Edits) -> "Place":
        """For a call that the stream has just shown."""
        self._repeats[named] = repeat = self._repeats.get(named, -1) + 1
        return Place(self, self._requests[-LOOK_BACK:], repeat)

    def patches_in(self, exchange: int) -> list[Edits]:
        if exchange in self._served:
            return self._original(self._served[exchange])
        answer = self._answers.get(exchange)
        if answer and answer not in self._patches:
            self._read()
        return self._patches.get(answer or "", [])

    def _read(self) -> None:
        unread = set(self._answers.values()) - self._patches.keys()
        self._patches |= {answer: [] for answer in unread}
        if self._log.with_name(RECORDING).is_file():
            recording = Recording(self._log)
            for answer in filter(recording.__contains__, unread):
                self._patches[answer] = list(filter(None, _patches(recording[answer])))


class Place(msgspec.Struct, gc=False):
    """A call came after these `requests`, and after `repeat` like it since the last of them."""

    record: RecordedEdits
    requests: list[int]
    repeat: int

    def text_of(self, named: Edits) -> Edits | None:
        """The edits of the latest answer that patches just these files."""
        for exchange in reversed(self.requests):
            alike = [one for one in self.record.patches_in(exchange) if _same_files(one, named)]
            if alike:
                return alike[self.repeat] if self.repeat < len(alike) else None
        return None


def _same_files(patch: Edits, named: Edits) -> bool:
    """The stream's paths are absolute, and the model's may be relative."""
    given = {"/" + edit.path.removeprefix("./").lstrip("/") for edit in patch}
    paths = {edit.path for edit in named}
    return len(given) == len(paths) and all(path.endswith(tuple(given)) for path in paths)


def _patches(answer: Any) -> Iterator[Edits]:
    for event in answer if isinstance(answer, list) else ():
        match event:
            case {"type": "response.output_item.done", "item": {"input": str(patch)}}:
                yield edits_in_patch(patch)
            case {"type": "response.output_item.done", "item": {"arguments": str(given)}}:
                with suppress(msgspec.DecodeError, RecursionError):
                    for value in msgspec.json.decode(given, type=dict[str, Any]).values():
                        parts = value if isinstance(value, list) else [value]
                        yield edits_in_patch("\n".join(map(str, parts)))
