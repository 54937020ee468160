"""An event as a row of the Events tab."""

from typing import Any

import msgspec

from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandOutput
from sandreel.replay.sentences import sentence
from sandreel.replay.wording import type_of
from sandreel.viewer.clipping import SHORTEST, Allowance, clip, outline
from sandreel.viewer.markup.terminal import coloured


def row_of(index: int, time: float, record: Record[Event], allowance: Allowance) -> dict[str, Any]:
    event = record.event
    cause = record.cause if record.cause and 0 < record.cause < record.seq else None
    fields = "\n".join(outline({"time": record.time} | _fields(event)))
    return {
        "seq": record.seq,
        "time": time,
        "actor": clip(record.actor, SHORTEST),
        "title": clip(type_of(event), SHORTEST),
        "cause": cause and index - (record.seq - cause),
        "preview": clip(sentence(event), SHORTEST),
        "parts": [["pre", *coloured(allowance.clip(fields))]],
    }


def _fields(event: Event) -> dict[str, Any]:
    if isinstance(event, CommandOutput):
        return {"command": event.command, "stream": event.stream, "text": event.readable}
    fields: dict[str, Any] = msgspec.to_builtins(event)
    del fields["type"]
    return fields
