"""A model's reply in four dialects: Anthropic Messages, OpenAI Responses and Chat, and Gemini.

Each dialect takes a model's name and a `Reply`. It yields server-sent events as (name, data).
"""

import itertools
import json
import time
from typing import NamedTuple


class Tokens(NamedTuple):
    """`input` leaves out the cached ones."""

    input: int = 100
    cached: int = 20
    output: int = 10


class Reply(NamedTuple):
    """`call` is a tool call: (id, name, arguments). A free-form tool's arguments are a string."""

    text: str
    call: tuple | None = None
    thinking: str = ""
    tokens: Tokens = Tokens()
    beside: tuple = ()
    """More calls, made at once with the first."""

    @property
    def calls(self):
        return [self.call, *self.beside] if self.call else []


ERRORS = {
    400: ("invalid_request_error", "invalid_request", "INVALID_ARGUMENT", "Bad request (mock)"),
    401: ("authentication_error", "invalid_api_key", "UNAUTHENTICATED", "Invalid API key (mock)"),
    429: ("rate_limit_error", "rate_limit_exceeded", "RESOURCE_EXHAUSTED", "Slow down (mock)"),
    503: ("api_error", "server_error", "UNAVAILABLE", "Out of service (mock)"),
}
ids = itertools.count(1)


def chunks(text, n=12):
    """Small deltas, so that the completion signal is split between them."""
    return [text[i : i + n] for i in range(0, len(text), n)]


def tools_of(node, namespace=""):
    """Yield (name, schema) for each tool. One in a namespace is named `namespace/name`."""
    for t in node or []:
        yield from tools_of(t.get("functionDeclarations"))
        yield from tools_of(t.get("tools"), f"{t.get('name')}/")
        t = t.get("function", t)
        if "name" in t:
            schema = t.get("input_schema") or t.get("parameters") or t.get("parametersJsonSchema")
            yield namespace + t["name"], schema or {}


def error(dialect, status):
    kind, code, name, message = ERRORS[status]
    if dialect is anthropic:
        return {"type": "error", "error": {"type": kind, "message": message}}
    if dialect is gemini:
        return {"error": {"code": status, "message": message, "status": name}}
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def anthropic(model, reply):
    text, _, thinking, tokens, _ = reply

    def ev(t, **k):
        return t, {"type": t, **k}

    yield ev(
        "message_start",
        message={
            "id": f"msg_mock_{time.time_ns()}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {
                "input_tokens": tokens.input,
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": tokens.cached,
                "output_tokens": 1,
            },
        },
    )
    blocks = []
    if thinking:
        deltas = [{"type": "thinking_delta", "thinking": c} for c in chunks(thinking)]
        deltas.append({"type": "signature_delta", "signature": "bW9jaw=="})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    deltas = [{"type": "text_delta", "text": c} for c in chunks(text)]
    blocks.append(({"type": "text", "text": ""}, deltas))
    for call in reply.calls:
        pieces = chunks(json.dumps(call[2]), 60)
        deltas = [{"type": "input_json_delta", "partial_json": c} for c in pieces]
        blocks.append(({"type": "tool_use", "id": call[0], "name": call[1], "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield ev("content_block_start", index=index, content_block=block)
        for delta in deltas:
            yield ev("content_block_delta", index=index, delta=delta)
        yield ev("content_block_stop", index=index)
    yield ev(
        "message_delta",
        delta={"stop_reason": "tool_use" if reply.call else "end_turn", "stop_sequence": None},
        usage={"output_tokens": tokens.output},
    )
    yield ev("message_stop")


def responses(model, reply):
    text, _, thinking, tokens, _ = reply
    seq, n = itertools.count(), next(ids)

    def ev(t, **k):
        return t, {"type": t, "sequence_number": next(seq), **k}

    resp = {
        "id": f"resp_mock_{n}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
    }
    yield ev("response.created", response={**resp, "status": "in_progress", "output": []})
    part = {"type": "output_text", "text": text, "annotations": []}
    msg = {
        "id": f"msg_mock_{n}",
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    out = []

    def item(whole, **empty):
        yield ev("response.output_item.added", output_index=len(out), item={**whole, **empty})
        if whole is msg:
            at = {"item_id": msg["id"], "output_index": len(out), "content_index": 0}
            yield ev("response.content_part.added", **at, part={**part, "text": ""})
            for c in chunks(text):
                yield ev("response.output_text.delta", **at, delta=c)
            yield ev("response.output_text.done", **at, text=text)
            yield ev("response.content_part.done", **at, part=part)
        yield ev("response.output_item.done", output_index=len(out), item=whole)
        out.append(whole)

    if thinking:
        summary = [{"type": "summary_text", "text": thinking}]
        yield from item({"id": f"rs_mock_{n}", "type": "reasoning", "summary": summary}, summary=[])
    yield from item(msg, status="in_progress", content=[])
    for call in reply.calls:
        namespace, _, name = call[1].rpartition("/")
        fc = {
            "id": f"fc_mock_{n}_{len(out)}",
            "status": "completed",
            "call_id": call[0],
            "name": name,
        }
        fc |= {"namespace": namespace} if namespace else {}
        if isinstance(call[2], str):
            yield from item({**fc, "type": "custom_tool_call", "input": call[2]}, input="")
        else:
            fc |= {"type": "function_call", "arguments": json.dumps(call[2])}
            yield from item(fc, status="in_progress", arguments="")
    yield ev(
        "response.completed",
        response={
            **resp,
            "status": "completed",
            "output": out,
            "usage": {
                "input_tokens": tokens.input + tokens.cached,
                "input_tokens_details": {"cached_tokens": tokens.cached},
                "output_tokens": tokens.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": sum(tokens),
            },
        },
    )


def chat(model, reply):
    text, _, thinking, tokens, _ = reply
    base = {
        "id": f"chatcmpl-mock-{next(ids)}",
        "object": "chat.completion.chunk",
        "created": int(time.time()),
        "model": model,
    }

    def ev(d, end=None):
        return None, {**base, "choices": [{"index": 0, "delta": d, "finish_reason": end}]}

    yield ev({"role": "assistant", "content": ""})
    for c in chunks(thinking):
        yield ev({"reasoning_content": c})
    for c in chunks(text):
        yield ev({"content": c})
    for index, call in enumerate(reply.calls):
        yield ev(
            {
                "tool_calls": [
                    {
                        "index": index,
                        "id": call[0],
                        "type": "function",
                        "function": {"name": call[1], "arguments": json.dumps(call[2])},
                    }
                ]
            }
        )
    yield ev({}, "tool_calls" if reply.call else "stop")
    yield (
        None,
        {
            **base,
            "choices": [],
            "usage": {
                "prompt_tokens": tokens.input + tokens.cached,
                "completion_tokens": tokens.output,
                "total_tokens": sum(tokens),
                "prompt_tokens_details": {"cached_tokens": tokens.cached},
            },
        },
    )
    yield None, "[DONE]"


def gemini(model, reply, split=True):
    text, _, thinking, tokens, _ = reply
    parts = [{"text": thinking, "thought": True}] if thinking else []
    parts += [{"text": c} for c in (chunks(text) if split else [text])]
    for call in reply.calls:
        parts.append({"functionCall": {"id": call[0], "name": call[1], "args": call[2]}})
    for p in parts:
        d = {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": [p]}}],
            "modelVersion": model,
        }
        if p is parts[-1]:
            d["candidates"][0]["finishReason"] = "STOP"
            d["usageMetadata"] = {
                "promptTokenCount": tokens.input + tokens.cached,
                "cachedContentTokenCount": tokens.cached,
                "candidatesTokenCount": tokens.output,
                "totalTokenCount": sum(tokens),
            }
        yield None, d


DIALECTS = {
    "/messages": anthropic,
    "/responses": responses,
    "/chat/completions": chat,
    "enerateContent": gemini,
}
"""By the end of the request's path."""
