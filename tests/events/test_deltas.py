import json
import re

import pytest
from hypothesis import given

from sandreel.events.deltas import HOLD_LIMIT
from sandreel.events.secrets import Secrets
from tests.support.pieces import cut, joined, seeded, sizes

KEY = "sk-ant-0123456789abcdef"
MASK = "[secret:KEY:n]"
VALUES = {"KEY": KEY, "LONGER": KEY + "-more", "ODD": 'pä"ss\\wo\nrd', "WORD": "secret"}
SECRETS = Secrets(VALUES, "n")
GEMINI, PI = ("content",), ("assistantMessageEvent", "delta")
COPILOT, COPILOT_TOOL = ("data", "deltaContent"), ("data", "inputDelta")
OTHER = b'{"type": "result"}\n'


def line(text, path=GEMINI):
    document = text
    for key in reversed(path):
        document = {"type": "piece", key: document}
    return json.dumps(document).encode() + b"\n"


def text_of(data, path=GEMINI):
    document = json.loads(data)
    for key in path:
        document = document[key]
    return document


def through(chunks, *paths):
    stream = SECRETS.stream(paths or (GEMINI,))
    return b"".join([*map(stream.feed, chunks), stream.flush()]).splitlines(keepends=True)


@pytest.mark.parametrize("path", [GEMINI, PI, COPILOT])
def test_the_first_piece_gets_the_mask_and_other_lines_stay(path):
    pieces = ["It is ", "this: sk-a", "nt-0123456", "789abcdef, ok", " bye"]
    lines = [OTHER, *(line(piece, path) for piece in pieces), OTHER]
    out = through(cut(b"".join(lines), [1]), path)
    assert [text_of(data, path) for data in out[2:5]] == [f"this: {MASK}", "", ", ok"]
    assert out[:2] + out[5:] == lines[:2] + lines[5:]


@seeded
@given(joined(*VALUES.values(), "s", "sk-ant", " ", "-mo", "é", "\n", max_size=6), sizes, sizes)
def test_the_joined_text_is_masked_however_it_is_cut(text, piece_lengths, chunk_lengths):
    lines = [line(piece) for piece in cut(text, piece_lengths)]
    out = through(cut(b"".join([*lines, OTHER]), chunk_lengths))
    assert len(out) == len(lines) + 1 and out[-1] == OTHER
    # A secret within one piece has the mask of its escaped spelling.
    assert re.sub(":n:[aj]]", ":n]", "".join(map(text_of, out[:-1]))) == SECRETS.mask(text)
    if SECRETS.mask(text) == text:
        assert out[:-1] == lines


def test_a_piece_waits_only_while_it_could_begin_a_secret():
    stream = SECRETS.stream((GEMINI,))
    assert stream.feed(line("hello")) == line("hello")
    assert stream.feed(line("a ta") + line("sk")) == line("a ta")
    assert stream.feed(line(" done")) == line("sk") + line(" done")


def test_another_line_ends_the_wait_for_a_chance_prefix():
    stream = SECRETS.stream((GEMINI,))
    assert stream.feed(line("all tests")) == b""
    assert stream.feed(OTHER) == line("all tests") + OTHER


def test_a_substantial_prefix_waits_across_other_lines():
    out = through([line(KEY[:10]), OTHER, b"npm warn\n", line(KEY[10:] + ".")])
    assert out[1:3] == [OTHER, b"npm warn\n"]
    assert [text_of(out[0]), text_of(out[3])] == [MASK, "."]


def test_the_rest_is_masked_even_after_a_short_prefix_was_let_go():
    out = through([data for char in KEY for data in (line(char), OTHER)])
    assert "".join(map(text_of, out[::2])) == "sk" + MASK


def test_each_path_is_a_text_of_its_own():
    lines = [line(KEY[:12], COPILOT), line("x", COPILOT_TOOL), line(KEY[12:], COPILOT)]
    out = through(lines, COPILOT, COPILOT_TOOL)
    assert [text_of(out[0], COPILOT), out[1], text_of(out[2], COPILOT)] == [MASK, lines[1], ""]


def test_a_secret_escaped_in_a_tool_calls_pieces_is_masked():
    out = through(map(line, cut(json.dumps({"command": VALUES["ODD"]}), [5])))
    assert json.loads("".join(map(text_of, out))) == {"command": "[secret:ODD:n:a]"}


def test_crlf_a_lone_surrogate_and_a_last_line_without_an_end():
    out = through([line("\ud83d" + KEY[:9]).replace(b"\n", b"\r\n"), line(KEY[9:]).rstrip()])
    assert [text_of(data.decode()) for data in out] == ["\ud83d" + MASK, ""]
    assert out[0].endswith(b"}\r\n") and out[1].endswith(b"}")


def test_lines_that_are_no_pieces_pass_unchanged():
    lines = [b'["content"]\n', b'{"content": 3}\n', b'"content" \xff\n', b"\n"]
    lines.append(b"[" * 100_000 + b'"content"\n')
    assert through(lines) == lines


def test_what_is_held_is_bounded():
    stream = SECRETS.stream((GEMINI,))
    data = line(KEY[:12]) + b"\n" * 50_000
    assert stream.feed(data) == data
    long = b"x" * (HOLD_LIMIT + 1)
    assert stream.feed(long) == long
    assert stream.feed(KEY.encode() + b" ") == MASK.encode() + b" "
    assert text_of(stream.feed(b"\n" + line(KEY[:5]) + line(KEY[5:] + ".")).split()[0]) == MASK
