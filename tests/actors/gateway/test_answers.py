"""Metering and joining of answers in the four dialects."""

import json
from datetime import UTC, datetime
from typing import get_args

import pytest

from sandreel.actors.gateway import answers, dialects
from sandreel.actors.gateway.exchange_log import retry_after
from sandreel.events.gateway import Dialect
from tests.support import mock_model
from tests.support.mock_model import Reply, Tokens

WORDS = "The key is sk-0123456789-abcdefghij-0123456789, and that is all. " * 5
every_dialect = pytest.mark.parametrize("dialect", get_args(Dialect))


def stream(dialect, end="\n"):
    write = getattr(mock_model, dialect)
    reply = Reply(WORDS, ("call_1", "bash", {"command": WORDS}), tokens=Tokens(1000, 200, 300))
    lines = (data if isinstance(data, str) else json.dumps(data) for _, data in write("m", reply))
    return "".join(f"event: any{end}data: {line}{end}{end}" for line in lines).encode()


def metered(dialect, body):
    events, written = answers.join_deltas(dialect, answers.events_of(body))
    return answers.meter(dialect, events, 4800, written)


@every_dialect
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_whole_answer_is_counted_exactly(dialect, end):
    usage = metered(dialect, stream(dialect, end)).usage
    assert (*usage.amounts[:4], usage.partial) == (1000, 200, 0, 300, False)


@every_dialect
def test_an_answer_cut_anywhere_is_never_free_and_is_exact_or_marked(dialect):
    body, outputs = stream(dialect), []
    for length in range(0, len(body), 97):
        usage = metered(dialect, body[:length]).usage
        assert usage.input_tokens + usage.cache_read_tokens == 1200
        assert usage.partial or usage.output_tokens == 300
        outputs.append(usage.output_tokens)
    assert outputs == sorted(outputs) and outputs[-1] >= len(WORDS) // 4


@every_dialect
def test_pieces_of_a_text_are_joined(dialect):
    events, _ = answers.join_deltas(dialect, answers.events_of(stream(dialect)))
    text = json.dumps(events)
    assert text.count("sk-0") == text.count("sk-0123456789-abcdefghij-0123456789") >= 10


@pytest.mark.parametrize(
    ("dialect", "body", "counts"),
    [
        (
            "anthropic",
            '{"type":"message","usage":{"input_tokens":5,"cache_creation_input_tokens":70,'
            '"output_tokens":2,"cache_creation":{"ephemeral_1h_input_tokens":30}}}',
            (5, 0, 70, 2, 30),
        ),
        ("chat", '{"usage":{"prompt_tokens":9,"completion_tokens":4}}', (9, 0, 0, 4, 0)),
        (
            "gemini",
            '[{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":9,'
            '"cachedContentTokenCount":4,"candidatesTokenCount":1,"thoughtsTokenCount":6}}]',
            (5, 4, 0, 7, 0),
        ),
        ("anthropic", 'data: {"type":"error","error":{"type":"overloaded"}}', (0, 0, 0, 0, 0)),
    ],
)
def test_answers_that_are_no_ordinary_stream(dialect, body, counts):
    found = metered(dialect, body.encode())
    assert (*found.usage.amounts[:4], found.cache_write_1h_tokens) == counts
    assert not found.usage.partial


@every_dialect
def test_an_answer_of_any_shape_is_only_data(dialect):
    odd = '{"usage":7,"delta":[],"choices":[1],"candidates":{},"index":[],"response":{"usage":[]}}'
    assert metered(dialect, f"data: {odd}\ndata: 3\ndata: \xff[".encode("latin-1")).usage.partial


def test_what_only_keeps_a_connection_alive_is_no_content():
    assert not answers.has_content(b'event: ping\ndata: {"type": "ping"}\n\n: ping\n\n')
    assert answers.has_content(b'data: {"type":"ping"}\n\ndata: {"type":"content_block_delta"}')


def test_a_chat_stream_is_made_to_give_its_usage():
    body = {"stream": True}
    assert dialects.as_sent(body, "chat", False)["stream_options"] == {"include_usage": True}
    assert dialects.as_sent(body, "anthropic", False) is body


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (b"90", 90),
        (b"Thu, 01 Jan 2026 01:00:00 GMT", 3600),
        (b"Thu, 01 Jan 99999999999999999999 01:00:00 GMT", None),
        (b"1e300", None),
        (b"nan", None),
        (b"soon", None),
    ],
)
def test_retry_after(text, seconds):
    assert retry_after({b"retry-after": text}, datetime(2026, 1, 1, tzinfo=UTC)) == seconds
