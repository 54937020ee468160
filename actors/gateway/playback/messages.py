"""What a request says, in any of the four dialects: the model's last message, and what followed.

No request equals a recorded one, since each holds dates, ids and timings. What the model wrote is
the same in both, so a request is known by that.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from sandreel.actors.gateway.answers import Json

HISTORY = ("messages", "input", "contents")
"""A request's conversation is under one of these keys."""
_TYPED_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")


class Call(NamedTuple):
    """Gemini's CLI makes up its own ids, so there `id` is empty."""

    id: str
    name: str
    arguments: Any


def _objects_in(node: Any) -> Iterator[Json]:
    """The objects of a message or an event, but none inside a tool's arguments or result."""
    if isinstance(node, list):
        for child in node:
            yield from _objects_in(child)
    elif isinstance(node, dict):
        yield node
        if node.get("type") != "tool_result":
            for key in ("content", "parts", "tool_calls", "content_block", "item", "delta"):
                yield from _objects_in(node.get(key))
            for key in ("choices", "candidates", "message"):
                yield from _objects_in(node.get(key))


def calls_in(node: Any) -> list[Call]:
    """Of a message, or of an answer's events, which may give the arguments apart."""
    calls: dict[object, Call] = {}
    for one in _objects_in(node):
        if one.get("type") == "tool_use":
            call = Call(str(one.get("id")), str(one.get("name")), one.get("input"))
        elif one.get("type") in _TYPED_CALLS:
            given = one.get("arguments") or one.get("input") or one.get("action")
            call = Call(str(one.get("call_id")), str(one.get("name", one["type"])), given)
        elif isinstance(function := one.get("function"), dict) and one.get("id"):
            call = Call(str(one["id"]), str(function.get("name")), function.get("arguments"))
        elif isinstance(function := one.get("functionCall"), dict):
            call = Call("", str(function.get("name")), function.get("args"))
        else:
            continue
        calls[call.id or len(calls)] = call
    return list(calls.values())


def text_of(node: Any) -> str:
    if isinstance(node, str):
        return node
    if isinstance(node, list):
        return "\n".join(filter(None, map(text_of, node)))
    if not isinstance(node, dict) or node.get("thought"):
        return ""
    keys = ("text", "content", "parts", "output", "error", "functionResponse", "response")
    return text_of([node.get(key) for key in keys])


def _is_the_models(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    by_role = message.get("role") in ("assistant", "model")
    return by_role or message.get("type") in (*_TYPED_CALLS, "reasoning")


def _results_in(messages: list[Any]) -> Iterator[tuple[str, str]]:
    for one in _objects_in(messages):
        if one.get("type") == "tool_result":
            yield str(one.get("tool_use_id")), text_of(one)
        elif one.get("role") == "tool" or str(one.get("type")).endswith("_output"):
            yield str(one.get("tool_call_id") or one.get("call_id")), text_of(one)
        elif "functionResponse" in one:
            yield "", text_of(one)


@dataclass(frozen=True)
class Tail:
    """The end of a conversation: what the model `wrote` last, and the messages `after` that."""

    wrote: list[Any]
    after: list[Any]

    @classmethod
    def of(cls, newest_first: Iterable[Any]) -> "Tail":
        wrote, after = list[Any](), list[Any]()
        for message in newest_first:
            if _is_the_models(message):
                wrote.append(message)
            elif wrote:
                break
            else:
                after.append(message)
        return cls(wrote[::-1], after[::-1])

    @property
    def key(self) -> str:
        """The same for a request and for its recorded twin. It is empty in an opening request."""
        if calls := calls_in(self.wrote):
            return f"call {calls[-1].id or ' '.join(call.name for call in calls)}"
        return f"text {' '.join(text_of(self.wrote[-1]).split())}" if self.wrote else ""

    @property
    def results(self) -> list[tuple[Call, str]]:
        """Each of the model's last calls that has a result, with that result."""
        calls, results = calls_in(self.wrote), list(_results_in(self.after))
        if not all(call.id for call in calls):
            return [(call, text) for call, (_, text) in zip(calls, results, strict=False)]
        by_id = dict(results)
        return [(call, by_id[call.id]) for call in calls if call.id in by_id]

    @property
    def words(self) -> str:
        arguments = json.dumps([call.arguments for call in calls_in(self.wrote)])
        return f"{text_of(self.wrote)} {arguments} {text_of(self.after)}"


def history_of(request: Json) -> list[Any]:
    found: Any = next((request[key] for key in HISTORY if key in request), [])
    return found if isinstance(found, list) else [{"role": "user", "content": found}]


def likeness(recorded: str, live: str) -> tuple[float, float]:
    """The share of the recorded pairs of words that the live text has too, and the reverse."""
    old, new = (set(pairwise(text.split())) for text in (recorded, live))
    common = len(old & new)
    return common / max(len(old), 1), common / max(len(new), 1)


def is_whole(events: list[Json]) -> bool:
    """Whether an answer came to its end, also if the CLI hung up on the last byte."""
    for event in events:
        if event.get("type") in ("message_stop", "message", "response.completed"):
            return True
        if event.get("type") == "response.incomplete" or "output" in event:
            return True
        if any(one.get("finish_reason") or one.get("finishReason") for one in _objects_in(event)):
            return True
    return False
