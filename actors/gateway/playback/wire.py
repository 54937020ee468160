"""A recorded answer as it goes to the CLI again."""

import json
from collections.abc import Iterator
from typing import Any

from sandreel.actors.gateway.answers import Json
from sandreel.events.gateway import Dialect

_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}


def anthropic_events(message: Json) -> Iterator[Json]:
    """The stream of a whole message."""
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message.get("content") or ()):
        deltas: list[Json] = []
        if block.get("type") in _DELTAS:
            kind, key = _DELTAS[block["type"]]
            if block["type"] == "tool_use":
                deltas = [{"type": kind, key: json.dumps(block.get("input", {}))}]
                block = block | {"input": {}}
            else:
                deltas, block = [{"type": kind, key: block.get(key, "")}], block | {key: ""}
        if signature := block.get("signature"):
            deltas.append({"type": "signature_delta", "signature": signature})
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": message.get("stop_reason"), "stop_sequence": None}
    yield {"type": "message_delta", "delta": end, "usage": message.get("usage", {})}
    yield {"type": "message_stop"}


def encode(dialect: Dialect | None, events: list[Any], streamed: bool) -> tuple[bytes, bytes]:
    """The content type and the body."""
    if not streamed:
        return b"application/json", json.dumps(events[0] if events else {}).encode()
    if events and events[0].get("type") == "message":  # The original had given up on streaming.
        events = list(anthropic_events(events[0]))
    named = dialect in ("anthropic", "responses")
    lines = [
        (f"event: {event.get('type')}\n" if named else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    ]
    end = "data: [DONE]\n\n" if dialect == "chat" else ""
    return b"text/event-stream", "".join((*lines, end)).encode()
