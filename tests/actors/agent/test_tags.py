import re

import pytest
from hypothesis import given

from sandreel.actors.agent.tags import TagWatcher, unfence
from tests.support.pieces import cut, joined, seeded, sizes


def watched(pieces, **options):
    watcher = TagWatcher("a", **options)
    for piece in pieces:
        watcher.words(piece)
    return watcher


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("none", None),
        ("<a>open", None),
        ("<a></a>", ""),
        ("<a>1</a> <a> 2\r\n</a>", " 2\r\n"),
        ("I will use <a> tags: <a>1</a>", "1"),
        ("<a>1</a> and a stray </a> or <a>", "1"),
        ("<a><ab>\ud83d</ab></a>", "<ab>\ud83d</ab>"),
        ("<a>real</a> I put it in `<a>` and `</a>` as asked.", "real"),
        ("<a>real</a> in ``<a>`` and ` </a> `, or `` `<a>` `` and `` `</a>` ``", "real"),
        ("`<a>` and `</a>`", None),
        ("<a>it ends with `</a>`.</a>", "it ends with `</a>`."),
        ("<a>1</a> `<a>2</a>`", "2"),
        ("See `x`<a>`y`</a>`z`", "`y`"),
        ("<a>```json\n1\n```</a>", "```json\n1\n```"),
        ("<a>1</a> a stray `\n`<a>` and `</a>`", "1"),
    ],
)
def test_the_last_complete_tag(text, last):
    assert watched([text]).last == watched(text).last == last
    longer = text + " " * 40
    assert {watched([longer[:at], longer[at:]]).last for at in range(len(longer))} == {last}


@seeded
@given(joined("<a>", "</a>", "<", "</", "a>", "x", "\n"), sizes)
def test_cuts_do_not_matter(text, lengths):
    found = re.findall(r"<a>((?:(?!</?a>).)*)</a>", text, re.DOTALL)
    assert watched(cut(text, lengths)).last == (found[-1] if found else None)


@seeded
@given(joined("<a>", "</a>", "`<a>`", "`</a>`", "`", "`" * 7, " ", "x", "\n", max_size=40), sizes)
def test_cuts_do_not_matter_among_code_spans(text, lengths):
    assert watched(cut(text, lengths)).last == watched([text]).last


def test_an_earlier_tag_does_not_stand_in_for_one_that_is_too_long():
    watcher = watched("<a>1</a><a>123456</a>", limit=5)
    assert watcher.last is None
    watcher.words("<a>12345</a>")
    assert watcher.last == "12345"


@pytest.mark.parametrize("body", ['{"a": "```"}', "[1]", "true", "12", '"x"'])
@pytest.mark.parametrize(
    "around",
    [
        " @\n",
        "\n```json\n@\n```\n",
        "```\r\n@\r\n```",
        "~~~JSON\n@\n~~~",
        "```json @```",
        "```@```",
    ],
)
def test_unfence(around, body):
    assert unfence(around.replace("@", body)) == body


def test_an_unclosed_fence_stays():
    assert unfence("```json\n{}") == "```json\n{}"
