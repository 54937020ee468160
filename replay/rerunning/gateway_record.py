"""The exchanges that the Gateway recorded during one start of the agent."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from sandreel.actors.gateway import dialects
from sandreel.actors.gateway.playback.messages import HISTORY, Tail, calls_in, history_of, is_whole
from sandreel.actors.gateway.playback.record import Exchange
from sandreel.events.gateway import ExchangeEnded, ExchangeRequested
from sandreel.events.recording import Recording

_FINAL = (400, 404, 413, 422)
"""These refusals follow from the request. Others, such as a rate limit, are not repeated."""


class Logged(NamedTuple):
    asked: ExchangeRequested
    asked_at: float
    ended: ExchangeEnded
    ended_at: float


def _newest_first(recording: Recording, request: str) -> Iterator[Any]:
    parts = recording.parts_of(request)
    name = next((parts[key] for key in HISTORY if key in parts), None)
    if name and recording.length_of(name):
        return recording.backwards(name)
    return iter(history_of(recording[request])[::-1])


def _tail(recording: Recording, request: str) -> Tail:
    return Tail.of(_newest_first(recording, request))


def exchanges_of(recording: Recording, logged: list[Logged]) -> list[Exchange]:
    """In the order in which they ended. Raises `KeyError` if the record lacks one."""
    found = []
    for asked, asked_at, ended, ended_at in logged:
        if not (ended.request and ended.answer and ended.status):
            continue
        events, counts = recording[ended.answer], dialects.is_free(asked.path)
        if not (ended.status in _FINAL or (ended.status < 300 and (counts or is_whole(events)))):
            continue
        parts, tail = recording.parts_of(ended.request), partial(_tail, recording, ended.request)
        exchange = Exchange(
            key=tail().key,
            tail=tail,
            events=partial(recording.__getitem__, ended.answer),
            calls=calls_in(events),
            depth=next((recording.length_of(parts[key]) for key in HISTORY if key in parts), None),
            side=not asked.own_tools,
            counts_tokens=counts,
            status=ended.status,
            asked_at=asked_at,
            answered_at=ended_at,
        )
        found.append(exchange)
    return found
