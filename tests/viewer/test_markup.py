import re

import pytest
from hypothesis import given

from sandreel.viewer.markup.code import highlighted, lexer_named
from sandreel.viewer.markup.markdown import rendered
from sandreel.viewer.markup.patches import patch
from sandreel.viewer.markup.terminal import coloured
from tests.support.pieces import joined, seeded
from tests.viewer.conftest import text_of

HARMLESS = re.compile(
    r"(div|span|p|pre|code|h[4-6]|[ou]l|li|blockquote|hr|em|strong|s|table|thead|tbody|t[rhd])"
    r"(\.[a-z-]+)*"
)


def elements(tree):
    if isinstance(tree, list):
        yield tree
        for child in tree[1:]:
            yield from elements(child)


@seeded
@given(
    joined(
        *("\n", "\n\n", " ", "# ", "> ", "- ", "3. ", "**", "`", "```\n", "<!--", "-->", "<b>"),
        *("[", "]", "![", "](http://a/", ")", "]: ", "<http://b/", ">", '"', "\x1b[8m", "WORD"),
    )
)
def test_markdown_hides_no_word_and_makes_nothing_that_loads_or_leads_anywhere(text):
    tree = rendered(text)
    for selector, *children in elements(tree):
        assert HARMLESS.fullmatch(selector)
        assert all(set(child) == {"start"} for child in children if isinstance(child, dict))
    assert text_of(tree).count("WORD") >= text.count("WORD")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('[a](http://b "c")', "a (http://b c)"),
        ("[http://b](http://b)", "http://b"),
        ("[a]: http://b", "[a]: http://b"),
        ("![a](http://b)", "!a (http://b)"),
        ("```sh and more\nls\n```", "sh and more\nls\n"),
    ],
)
def test_a_links_address_and_a_fences_remark_are_text(text, shown):
    assert text_of(rendered(text)) == shown


def test_a_coloured_word_leaves_the_rest_of_a_message_markdown():
    text = "# Plan\n\nIt \x1b[31mfails\x1b[0m:\n\n```sh\n\x1b[32mok\x1b[0m\n```"
    tree = rendered(text)
    assert text_of(tree) == "PlanIt fails:ok\n"
    assert {"h4", "span.ink-red", "pre", "span.ink-green"} <= {one[0] for one in elements(tree)}


def test_colours_last_until_they_are_reset_and_nothing_is_overwritten():
    text = "a\x1b[1;91mb\r\nc\x1b[0m\x1b[K 5%\r9%\x1b[38;2;0;170;0md\x1b[m\x1b]8;;x\x07"
    assert coloured(text) == [
        *("a", ["span.bold.ink-red", "b\nc"], " 5%\n9%", ["span.ink-green", "d"]),
        "\x1b]8;;x\x07",
    ]


@seeded
@given(joined("\n", "\r\n", " ", "\t", '"', "'", "#", "$(", ")", "<<E", "\\", "def", "\ufeff"))
def test_highlighting_changes_no_character(text):
    for language in ("bash", "python", "console"):
        assert text_of(["", *highlighted(text, lexer_named(language))]) == text


def test_a_patch_numbers_both_sides_and_colours_a_string_across_lines():
    lines = ["@@ -7,2 +9,3 @@", ' x = """', "-if", "+else", '+"""']
    _, _, *rows = patch(lines, lexer_named("python"))
    assert [row[1]["data-gutter"].split() for row in rows] == [
        *(["7", "9"], ["8", "-"], ["10", "+"], ["11", "+"])
    ]
    assert rows[2][2] == ["span.string", "else"]


@pytest.mark.parametrize("text", [">" * 200 + " deep", "*" * 9000 + "deep" + "*" * 9000], ids=len)
def test_markdown_that_is_nested_too_deeply_is_shown_as_it_was_written(text):
    assert rendered(text) == ["pre", text]
