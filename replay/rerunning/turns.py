"""The model's turns with their tool calls, numbered as `rerun --until` counts them.

The record has calls that a CLI's stream leaves out: a subagent's, or the text of a patch.
"""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sandreel.actors.agent.adapters.json_values import at, each, text
from sandreel.actors.agent.adapters.tool_calls import main_argument, script_in
from sandreel.actors.errors import UsageError
from sandreel.actors.gateway.playback.messages import Call
from sandreel.actors.gateway.playback.record import Exchange
from sandreel.events.reader import LogError
from sandreel.replay.logs.finding import with_earlier
from sandreel.replay.rerunning.original import Start, read_original


class TurnCall(NamedTuple):
    """`text` is its script or main argument."""

    turn: int
    id: str
    name: str
    text: str
    arguments: Any
    answered_at: float


class Turns:
    """Of one iteration. A log that cannot be re-run has none."""

    def __init__(self, log: Path, iteration: int) -> None:
        self._starts: list[Start] = []
        with suppress(LogError, OSError, UsageError):
            starts = read_original(with_earlier([log])).starts
            self._starts = [one for one in starts if one.recorded.iteration == iteration]
        self._turns = [one for start in self._starts for one in start.exchanges if one.turn]

    @property
    def can_rerun(self) -> bool:
        return bool(self._turns) and not any(start.problem for start in self._starts)

    def calls(self) -> Iterator[TurnCall]:
        return (call for exchange in self._turns for call in _calls_of(exchange))

    def last_calls(self) -> list[TurnCall]:
        return _calls_of(self._turns[-1]) if self._turns else []

    def turn_of(self, id: str, name: str, text: str, *, latest: bool) -> int | None:
        """Of a call in the stream. Where the CLI gives it an id of its own, it is found by text."""
        for exchange in self._turns:
            if any(call.id == id for call in exchange.calls):
                return exchange.turn
        script = None
        with suppress(ValueError, IndexError):  # Codex shows `sh -c SCRIPT`.
            script = shlex.split(text)[-1]
        for exchange in reversed(self._turns) if latest else self._turns:
            for call in _calls_of(exchange):
                if (call.name, call.text) == (name, text) or script_in(call.arguments) == script:
                    return call.turn
        return None


def _calls_of(exchange: Exchange) -> list[TurnCall]:
    pieces = _streamed_arguments(exchange) if exchange.calls else {}
    calls = []
    for call in exchange.calls:
        arguments = _decoded(call, pieces)
        main = script_in(arguments) or main_argument(arguments)
        turn, when = exchange.turn or 0, exchange.answered_at
        calls.append(TurnCall(turn, call.id, call.name, main, arguments, when))
    return calls


def _decoded(call: Call, pieces: dict[str, list[str]]) -> Any:
    arguments = "".join(pieces.get(call.id, ())) or call.arguments
    with suppress(TypeError, ValueError, RecursionError):  # A patch is no JSON.
        return json.loads(arguments)
    return arguments


def _streamed_arguments(exchange: Exchange) -> dict[str, list[str]]:
    """By the call's id. Two dialects name a call first, and then send its arguments by index."""
    ids: dict[str, str] = {}
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    for event in exchange.events():
        parts = [(at(event, "index"), text(event, "content_block", "id"))]
        texts = [text(event, "delta", "partial_json")]
        for choice in each(event, "choices"):
            for call in each(choice, "delta", "tool_calls"):
                parts.append((at(call, "index"), text(call, "id")))
                texts.append(text(call, "function", "arguments"))
        for (index, id), piece in zip(parts, texts, strict=True):
            if id:
                ids[str(index)] = id
            if piece and str(index) in ids:
                pieces[ids[str(index)]].append(piece)
    return pieces
