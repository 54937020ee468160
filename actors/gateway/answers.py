"""Read a model's answer, whole or cut off, in any of the four dialects: its events and its usage.

The providers differ in two ways. Anthropic's count of input leaves the cached tokens out, and the
others' take them in. Gemini's count of output leaves the thinking out, and the others' take it in.
"""

import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec

from sandreel.events.gateway import Dialect, TokenCount
from sandreel.events.values import Usage

Json: TypeAlias = dict[str, Any]
CHARACTERS_PER_TOKEN = 4
_DATA = re.compile(rb"^data:(.*)", re.MULTILINE)
_CONTENT = re.compile(rb'^data:(?! ?\{"type": ?"(?:ping|keepalive)")', re.MULTILINE)


def has_content(piece: bytes) -> bool:
    """Whether this piece of a stream is more than what keeps its connection alive."""
    return _CONTENT.search(piece) is not None


def _at(node: Any, *path: str | int) -> Any:
    for key in path:
        if isinstance(key, int):
            node = node[key] if isinstance(node, list) and key < len(node) else None
        else:
            node = node.get(key) if isinstance(node, dict) else None
    return node


def _count(node: Any, *path: str) -> int:
    value = _at(node, *path)
    return value if type(value) is int and 0 < value < 1 << 40 else 0


def _objects(node: Any) -> list[Json]:
    return [one for one in node if isinstance(one, dict)] if isinstance(node, list) else []


def events_of(body: bytes) -> list[Json]:
    """The events of a stream, or the one object of an answer that was not streamed."""
    found: list[Any] = []
    for text in [body] if body.lstrip()[:1] in (b"{", b"[") else _DATA.findall(body):
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # It was cut off.
            value = msgspec.json.decode(text)
            found += value if isinstance(value, list) else [value]
    return _objects(found)


def _texts(dialect: Dialect, event: Json) -> Iterator[tuple[Hashable, Any, str]]:
    """Where an event may hold a piece of a longer text: which text, the object, and the key."""
    if dialect == "anthropic":
        for key in ("text", "thinking", "partial_json"):
            yield (str(event.get("index")), key), event.get("delta"), key
    elif dialect == "responses":
        names = ("type", "item_id", "content_index", "summary_index")
        yield tuple(str(event.get(name)) for name in names), event, "delta"
    elif dialect == "chat":
        delta = _at(event, "choices", 0, "delta")
        for key in ("content", "reasoning_content", "reasoning"):
            yield key, delta, key
        for call in _objects(_at(delta, "tool_calls")):
            yield str(call.get("index")), call.get("function"), "arguments"
    else:
        for part in _objects(_at(event, "candidates", 0, "content", "parts")):
            yield bool(part.get("thought")), part, "text"


def join_deltas(dialect: Dialect, events: list[Json]) -> tuple[list[Json], int]:
    """Put each text whole where its first piece was, so that a secret in it can be masked.

    Also returns the number of characters in those texts.
    """
    texts: dict[Hashable, tuple[Json, str, list[str]]] = {}
    kept = []
    for event in events:
        emptied = False
        for which, holder, key in _texts(dialect, event):
            if isinstance(piece := _at(holder, key), str):
                emptied = which in texts
                texts.setdefault(which, (holder, key, []))[2].append(piece)
                holder[key] = ""
        # In the other two dialects, such an event may also hold the usage or the reason to stop.
        if not (emptied and dialect in ("anthropic", "responses")):
            kept.append(event)
    for holder, key, pieces in texts.values():
        holder[key] = "".join(pieces)
    return kept, sum(len(holder[key]) for holder, key, _ in texts.values())


def _anthropic(events: list[Json]) -> tuple[TokenCount | None, bool]:
    """The first event has the input, and the last gives running totals of what has changed."""
    said: Json = {}
    final = False
    for event in events:
        if isinstance(usage := event.get("usage") or _at(event, "message", "usage"), dict):
            said |= {key: value for key, value in usage.items() if value}
            final = event.get("type") != "message_start"
    kinds = ("input", "cache_read_input", "cache_creation_input", "output")
    usage = Usage.of(_count(said, f"{kind}_tokens") for kind in kinds)
    for_an_hour = _count(said, "cache_creation", "ephemeral_1h_input_tokens")
    return TokenCount(usage, for_an_hour) if said else None, final


def _openai(events: list[Json]) -> tuple[TokenCount | None, bool]:
    for event in reversed(events):
        if isinstance(said := event.get("usage") or _at(event, "response", "usage"), dict):
            sent, got = ("prompt", "completion") if "prompt_tokens" in said else ("input", "output")
            read = _count(said, f"{sent}_tokens_details", "cached_tokens")
            written = _count(said, f"{sent}_tokens_details", "cache_write_tokens")
            fresh = max(_count(said, f"{sent}_tokens") - read - written, 0)
            return TokenCount(Usage(fresh, read, written, _count(said, f"{got}_tokens"))), True
    return None, False


def _gemini(events: list[Json]) -> tuple[TokenCount | None, bool]:
    for event in reversed(events):
        if sent := _count(said := event.get("usageMetadata"), "promptTokenCount"):
            read = _count(said, "cachedContentTokenCount")
            fresh = max(sent - read, 0) + _count(said, "toolUsePromptTokenCount")
            output = _count(said, "candidatesTokenCount") + _count(said, "thoughtsTokenCount")
            final = any(_at(one, "candidates", 0, "finishReason") for one in events)
            return TokenCount(Usage(fresh, read, 0, output)), final
    return None, False


_READERS = {"anthropic": _anthropic, "responses": _openai, "chat": _openai, "gemini": _gemini}


def meter(dialect: Dialect, events: list[Json], request_size: int, written: int) -> TokenCount:
    """What the provider did not say is estimated, from the request and the `written` characters.

    It bills a stream that was cut off, so counting that as nothing would let a budget be evaded.
    """
    found, final = _READERS[dialect](events)
    if found and final:
        return found
    failed = any(event.get("error") or _at(event, "response", "error") for event in events)
    if failed and not (found or written):  # A refusal that came as an event.
        return TokenCount(Usage(0, 0, 0, 0))
    found = found or TokenCount(Usage(request_size // CHARACTERS_PER_TOKEN, 0, 0, 0))
    output = max(found.usage.output_tokens or 0, written // CHARACTERS_PER_TOKEN)
    usage = msgspec.structs.replace(found.usage, output_tokens=output, partial=True)
    return TokenCount(usage, found.cache_write_1h_tokens)
