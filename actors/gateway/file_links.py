"""Images and documents that a request names by URL.

The provider would fetch them, so a URL could carry data to any host, as a hosted tool could.
"""

import json
from collections.abc import Iterator
from typing import Any

from sandreel.events.gateway import Dialect

NAME = "url_fetch"
"""Logged as if it were a hosted tool."""
NOTE = "[Sandreel left out a file that was named by its URL. Download it, and send it whole.]"

# In a part of a message: Anthropic's, then OpenAI's and those of its likes, then Gemini's.
_PLACES = (
    ("source", "url"),
    *((key, inner) for key in ("image_url", "video_url", "audio_url") for inner in (None, "url")),
    ("file_url", None),
    ("document_url", None),
    ("file_data", None),
    ("file", "file_data"),
    ("file", "fileData"),
    *((key, inner) for key in ("fileData", "file_data") for inner in ("fileUri", "file_uri")),
)
_KEYS = {key for key, _ in _PLACES}


def _is_link(part: dict[str, Any]) -> bool:
    for key, inner in () if _KEYS.isdisjoint(part) else _PLACES:
        value = part.get(key)
        if inner:
            value = value.get(inner) if isinstance(value, dict) else None
        # Without a colon it is base64.
        if isinstance(value, str) and ":" in value and not value.startswith("data:"):
            return True
    return False


def _links(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A tool call's arguments and its result are only data, whatever shape they have."""
    pending: list[Any] = list(body.values())
    while pending:
        match pending.pop():
            case list() as items:
                pending += items
            case dict() as part if _is_link(part):
                yield part
            case dict() as part:
                data = ("input",) if part.get("type") == "tool_use" else ("args", "response")
                pending += (value for key, value in part.items() if key not in data)


def has_links(body: dict[str, Any]) -> bool:
    return any(_links(body))


def without_links(body: dict[str, Any], dialect: Dialect | None) -> dict[str, Any]:
    """Each gives way to a note, since a refusal would also end every later turn."""
    if not has_links(body):
        return body
    kind = {"gemini": {}, "responses": {"type": "input_text"}}.get(dialect or "", {"type": "text"})
    copy: dict[str, Any] = json.loads(json.dumps(body))
    for part in _links(copy):
        part.clear()
        part.update(kind, text=NOTE)
    return copy
