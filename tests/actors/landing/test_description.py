"""A pull request's text, and the settings that choose a pull request."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandreel import Branch, InPlace, PullRequest, UsageError
from sandreel.actors.git.messages import inert_message
from sandreel.actors.landing.description import MOST_BODY, inert, quoted, with_section
from sandreel.api.settings.config import Config
from sandreel.api.settings.environment import Environment
from sandreel.api.settings.forge_tokens import without_tokens
from sandreel.events.pull_requests import JOINER

ACTED_ON = re.compile(
    r"@[\w-]|[#!]\d|(?i:gh)-\d|[A-Z]{2}-\d|/(issues|pull|merge_requests)/\d|^\s*/\w|<!--|\[issue:",
    re.MULTILINE,
)
PIECES = ["@", "#", "!", "1", "GH-", "AB-", "/", "close", "/issues/", "/pull/", "[issue:", "<!--"]
PIECES += [" ", "\n", "\r", "\x00", "\x1b", "\u200b", "\u2028", "`", "```", "Fixes ", "é"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_text_is_acted_on_or_leaves_its_block(text):
    assert not ACTED_ON.search(inert(text))
    first, *inside, last = quoted(text).split("\n")
    assert first == f"{last}text" and not any(last in line for line in inside)


def test_it_reads_the_same():
    text = "Fixes #12 for @ann, see https://example.org/o/r/issues/3.\n\t/close é ✓"
    assert inert(text).replace(JOINER, "") == text and inert(text).count(JOINER) == 4


def test_each_run_keeps_its_section_and_the_whole_stays_within_the_limit():
    body = with_section("", "first", "The task.") + "\r\n\r\nA person's words."
    assert with_section(body, "first.2", "The task.") == body
    forged = quoted("<!-- /sandreel second --> <!-- sandreel first -->")
    assert "forged" not in with_section(
        with_section(body, "second", forged + "forged"), "second", ""
    )
    for number in range(20):
        body = with_section(body, f"run{number}", f"Answer {number}." + "x" * 10_000)
    assert len(body) <= MOST_BODY
    assert all(text in body for text in ("The task.", "A person's", "Answer 18.", "Answer 19."))


@pytest.mark.parametrize(
    ("config", "flags", "strategy"),
    [
        ({"pull_request": True}, {"draft": True, "base": "dev"}, PullRequest("dev", draft=True)),
        ({"pull_request": True}, {"branch": "x"}, PullRequest(branch="x")),
        ({"pull_request": True, "base": "b"}, {"pull_request": False, "branch": "x"}, Branch("x")),
        ({"pull_request": True, "base": "b"}, {"in_place": True}, InPlace()),
        ({"in_place": True, "forge": "gitea"}, {"pull_request": True}, PullRequest(forge="gitea")),
        ({}, {"draft": True}, "need `pull_request`"),
        ({}, {"pull_request": True, "in_place": True}, "exclude each other"),
    ],
)
def test_flags_go_on_top_of_the_config(config, flags, strategy):
    make = Config(**config).under(Config(**flags)).make_strategy
    if isinstance(strategy, str):
        with pytest.raises(UsageError, match=strategy):
            make()
    else:
        assert make() == strategy


def test_a_forges_token_is_withheld_under_any_name(monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", "the-hosts-own")
    declared = {"GH_TOKEN": "one", "ALIAS": "the-hosts-own", "NPM_TOKEN": "weaker"}
    left, warnings = without_tokens(Environment(declared, (declared,), {}, {}), [])
    assert left.common == left.per_agent[0] == {"NPM_TOKEN": "weaker"} and len(warnings) == 2
    with pytest.raises(UsageError, match="ALIAS is a forge's token"):
        without_tokens(left, [{"ALIAS": "the-hosts-own"}])


@pytest.mark.parametrize(
    "marked",
    [
        "Fixes #·1, and CLOSES: owner/other#·2",
        "Resolves issues #·1, #·2 and group/project#·3 but not #4",
        "fix GH-·1\nImplements https://forge.example/a/b/-/issues/·7\nCloses PROJ-·9",
        "Ask @·alice (@·org/team)",
        "Fix UTF-·8",
        "Fix the lexer, as #1 asks\n\nCo-Authored-By: An Agent <agent@example.com>",
        "Add the prefix #1 in caf\udce9",
    ],
)
def test_a_commit_message_changes_only_where_a_forge_would_act(marked):
    before, after = (marked.replace("·", s).encode(errors="surrogateescape") for s in ("", JOINER))
    assert inert_message(before) == inert_message(after) == after
