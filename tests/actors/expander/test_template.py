import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandreel.actors.expander.template import TemplateError, keys_needed, parse
from tests.support.pieces import joined, seeded


def sources(text):
    return [expression.source for expression in parse(text, {}, ()).expressions]


def test_placeholders_and_outputs_take_their_places():
    template = parse("{{A}} {{ A }}\n!`one`, !`two\nlines` {{B}}\n!`x`", {"A": "a", "B": ""}, ())
    assert [(e.line, e.script) for e in template.expressions] == [
        (2, "one"),
        (2, "two\nlines"),
        (4, "x"),
    ]
    assert template.render([" 1 \n", "2", ""]) == "a a\n 1, 2 \n"
    assert template.warnings == ()


def test_every_missing_key_is_named_with_its_line():
    with pytest.raises(TemplateError) as error:
        parse("{{A}}\n<!--\n{{C}} -->\n!`echo\n{{B}}` {{A}}\n{{N}}", {"N": None}, ())
    assert "{{A}} (line 1), {{B}} (line 5), {{N}} (line 6, given as None):" in str(error.value)


def test_the_error_says_how_to_send_another_languages_braces_and_that_works():
    text = "<p>{{ count }}</p>"
    with pytest.raises(TemplateError, match="literally") as error:
        parse(text, {}, ())
    key, value = shlex.split(str(error.value).rpartition("--arg ")[2].rstrip("."))[0].split("=")
    assert parse(text, {key: value}, ()).render([]) == text


def test_unused_arguments_are_listed_but_not_built_in_ones():
    args = {"A": "", "B": "", "C": "", "D": None, "SOURCE_BRANCH": "s"}
    assert parse("{{A}} <!-- {{C}} -->", args, ()).unused == ("B", "D")


def test_keys_needed():
    text = "{{B}} <!-- {{C}} --> !`echo {{A}}` {{B}} {{TARGET_BRANCH}}"
    assert keys_needed(text) == ["B", "A", "TARGET_BRANCH"]


def test_a_comment_runs_nothing_and_reaches_the_agent():
    template = parse("<!-- !`no` {{A}} {{GONE}} --> !`yes`", {"A": "a"}, ())
    assert template.render(["out"]) == "<!-- !`no` a {{GONE}} --> out"


def test_an_unclosed_comment_takes_the_rest_and_warns():
    template = parse("!`yes`\n<!-- !`no` {{GONE}}", {}, ())
    assert template.render(["out"]) == "out\n<!-- !`no` {{GONE}}"
    assert "comment on line 2" in template.warnings[0]


def test_an_unclosed_expression_is_text_and_warns():
    template = parse("a\n!`git log", {}, ())
    assert template.render([]) == "a\n!`git log"
    assert "expression on line 2" in template.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        "Use `println!` and `dbg!`, not `a!`/`b!`. Or `c!`. End `d!`",
        "The `!` operator, as in `x`",
        "Look!```sh\nls\n```",
        "!``",
        "Make **`todo!`** and **`panic!`** go away.",
        "Remove the `todo!`s and `panic!`s, the `a!`'s and `b!`'s",
        '_`a!`_ [`b!`](x) "`c!`" `d!`—`e!`-like `f!`|`g!`! <b>`h!`</b> `i!`…`j`',
        "`todo!`と`panic!`を消す",
        "The `!`s and `?`s, or `!`/`?`, or `x !`-like `y`",
        "Run `cargo expand\nprintln!` and `ls`",
        "``a ` b`` then `todo!`s and `x`",
        "A \\` and `todo!`s and `x`",
        "Write ``!`date` `` for the date",
        "```rust\n// no `todo!`s or `panic!`s\n```",
        "Comments start with `<!--`.",
        "- it`s\n- `todo!`s and `x`",
        "{{1}} {{a-b}} {{}} { {A} } ${{ github.sha }}",
    ],
)
def test_prose_is_not_code(text):
    template = parse(text, {}, ())
    assert (template.render([]), template.warnings) == (text, ())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Done!`code`", ["code"]),
        ("On `!`git branch`` now", ["git branch"]),
        ("`cd !`pwd` && ls` and `!`./run``", ["pwd", "./run"]),
        ("`dbg!` then !` date `", [" date "]),
        ("a stray `\n!` date `", [" date "]),
        ("!`grep '<!--' f` !`ls`", ["grep '<!--' f", "ls"]),
        ("```\n!`ls`\n```", ["ls"]),
        ("```sh\n$ !`ls`\n```\n**`todo!`**: !`grep -rn todo`", ["ls", "grep -rn todo"]),
        ("it`s here: !`ls -l` and !`pwd`", ["ls -l", "pwd"]),
        ("it`s\n\nDone!`date`", ["date"]),
        ("`<!--` opens one. !`ls`", ["ls"]),
        ("`!`whoami`/!`pwd`` !`ls`", ["whoami", "pwd", "ls"]),
    ],
)
def test_what_is_an_expression(text, expected):
    assert sources(text) == expected


def test_a_lone_placeholder_and_a_shell_argument_are_code():
    args = {"C": "ls | wc {{X}}", "S": "echo 'a b'", "V": "data"}
    whole, mixed = parse("!` {{C}} ` !`{{S}} {{V}}`", args, ["S"]).expressions
    assert (whole.script.strip(), whole.env) == ("ls | wc {{X}}", {})
    assert mixed.script == "echo 'a b' \"${SANDREEL_ARG_V}\""
    assert mixed.env == {"SANDREEL_ARG_V": "data"}


@pytest.mark.parametrize(("value", "cause"), [("a\0b", "NUL"), ("é" * 70_000, "127 KiB")], ids=len)
def test_a_value_that_no_command_can_take_is_refused_only_in_an_expression(value, cause):
    assert parse("{{A}}", {"A": value}, ()).render([]) == value
    with pytest.raises(TemplateError, match=f"A.*line 1.*{cause}"):
        parse("!`echo {{A}}`", {"A": value}, ())


SYNTAX = ("!`", "`", "!", "{{A}}", "{{", "}}", "<!--", "-->", "\n", " ", "x", "\\1")


@seeded
@given(joined(*SYNTAX), joined(*SYNTAX))
def test_values_and_outputs_are_never_scanned(value, output):
    template = parse("!{{A}}|!`echo {{A}}`|{{A}}", {"A": value}, ())
    assert [e.script for e in template.expressions] == ['echo "${SANDREEL_ARG_A}"']
    assert template.render([output]) == f"!{value}|{output.rstrip()}|{value}"


@seeded
@given(st.data())
def test_any_text_is_refused_or_comes_back_whole(data):
    shell = ("'", '"', "$(", ")", "${", "}", "<<", "#", "\\", "$((", "$'", "case ", "echo ")
    text = data.draw(joined(*SYNTAX, *shell)) + "!`" + data.draw(joined("{{A}}", *shell)) + "`"
    try:
        template = parse(text, {"A": "{{A}}"}, ())
    except TemplateError as error:
        assert "{{" in str(error)
    else:
        assert template.render([f"!`{e.source}`" for e in template.expressions]) == text
