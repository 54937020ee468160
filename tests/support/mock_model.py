"""A model's reply in four dialects: Anthropic Messages, OpenAI Responses and Chat, and Gemini.

Each dialect takes a model's name, a text, and a tool call (id, name, arguments) or None. It yields
server-sent events as (name, data).
"""

import itertools
import json
import time

IN, CACHED, OUT = 100, 20, 10
"""The tokens of each reply: uncached input, cached input, output."""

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


def tools_of(node):
    """Yield (name, schema) for each tool in any of the four dialects."""
    for t in node or []:
        yield from tools_of(t.get("functionDeclarations") or t.get("tools"))
        t = t.get("function", t)
        if "name" in t:
            yield (
                t["name"],
                t.get("input_schema") or t.get("parameters") or t.get("parametersJsonSchema") or {},
            )


def error(dialect, status):
    kind, code, name, message = ERRORS[status]
    if dialect is anthropic:
        return {"type": "error", "error": {"type": kind, "message": message}}
    if dialect is gemini:
        return {"error": {"code": status, "message": message, "status": name}}
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def anthropic(model, text, call):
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
                "input_tokens": IN,
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": CACHED,
                "output_tokens": 1,
            },
        },
    )
    yield ev("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for c in chunks(text):
        yield ev("content_block_delta", index=0, delta={"type": "text_delta", "text": c})
    yield ev("content_block_stop", index=0)
    if call:
        yield ev(
            "content_block_start",
            index=1,
            content_block={"type": "tool_use", "id": call[0], "name": call[1], "input": {}},
        )
        for c in chunks(json.dumps(call[2]), 60):
            yield ev(
                "content_block_delta",
                index=1,
                delta={"type": "input_json_delta", "partial_json": c},
            )
        yield ev("content_block_stop", index=1)
    yield ev(
        "message_delta",
        delta={"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None},
        usage={"output_tokens": OUT},
    )
    yield ev("message_stop")


def responses(model, text, call):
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
    at, out = {"item_id": msg["id"], "output_index": 0, "content_index": 0}, [msg]
    yield ev(
        "response.output_item.added",
        output_index=0,
        item={**msg, "status": "in_progress", "content": []},
    )
    yield ev("response.content_part.added", **at, part={**part, "text": ""})
    for c in chunks(text):
        yield ev("response.output_text.delta", **at, delta=c)
    yield ev("response.output_text.done", **at, text=text)
    yield ev("response.content_part.done", **at, part=part)
    yield ev("response.output_item.done", output_index=0, item=msg)
    if call:
        fc = {
            "id": f"fc_mock_{n}",
            "type": "function_call",
            "status": "completed",
            "call_id": call[0],
            "name": call[1],
            "arguments": json.dumps(call[2]),
        }
        out.append(fc)
        yield ev(
            "response.output_item.added",
            output_index=1,
            item={**fc, "status": "in_progress", "arguments": ""},
        )
        yield ev(
            "response.function_call_arguments.delta",
            item_id=fc["id"],
            output_index=1,
            delta=fc["arguments"],
        )
        yield ev(
            "response.function_call_arguments.done",
            item_id=fc["id"],
            output_index=1,
            arguments=fc["arguments"],
        )
        yield ev("response.output_item.done", output_index=1, item=fc)
    yield ev(
        "response.completed",
        response={
            **resp,
            "status": "completed",
            "output": out,
            "usage": {
                "input_tokens": IN + CACHED,
                "input_tokens_details": {"cached_tokens": CACHED},
                "output_tokens": OUT,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": IN + CACHED + OUT,
            },
        },
    )


def chat(model, text, call):
    base = {
        "id": f"chatcmpl-mock-{next(ids)}",
        "object": "chat.completion.chunk",
        "created": int(time.time()),
        "model": model,
    }

    def ev(d, end=None):
        return None, {**base, "choices": [{"index": 0, "delta": d, "finish_reason": end}]}

    yield ev({"role": "assistant", "content": ""})
    for c in chunks(text):
        yield ev({"content": c})
    if call:
        yield ev(
            {
                "tool_calls": [
                    {
                        "index": 0,
                        "id": call[0],
                        "type": "function",
                        "function": {"name": call[1], "arguments": json.dumps(call[2])},
                    }
                ]
            }
        )
    yield ev({}, "tool_calls" if call else "stop")
    yield (
        None,
        {
            **base,
            "choices": [],
            "usage": {
                "prompt_tokens": IN + CACHED,
                "completion_tokens": OUT,
                "total_tokens": IN + CACHED + OUT,
                "prompt_tokens_details": {"cached_tokens": CACHED},
            },
        },
    )
    yield None, "[DONE]"


def gemini(model, text, call, split=True):
    parts = [{"text": c} for c in (chunks(text) if split else [text])]
    if call:
        parts.append({"functionCall": {"id": call[0], "name": call[1], "args": call[2]}})
    for p in parts:
        d = {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": [p]}}],
            "modelVersion": model,
        }
        if p is parts[-1]:
            d["candidates"][0]["finishReason"] = "STOP"
            d["usageMetadata"] = {
                "promptTokenCount": IN + CACHED,
                "cachedContentTokenCount": CACHED,
                "candidatesTokenCount": OUT,
                "totalTokenCount": IN + CACHED + OUT,
            }
        yield None, d


DIALECTS = {
    "/messages": anthropic,
    "/responses": responses,
    "/chat/completions": chat,
    "enerateContent": gemini,
}
"""By the end of the request's path."""
