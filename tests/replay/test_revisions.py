"""Wording may change freely, and rules may change with their revision."""

from dataclasses import dataclass

import pytest

import sandreel
from sandreel import Branch, InPlace, Merge, replay_log
from sandreel.actors.git.repository import Repository
from sandreel.api.fleets.matching import fingerprint_of
from sandreel.api.settings.request import make_request
from sandreel.events.base import REVISION
from tests.replay.recorded import command, forged, report, seq_of
from tests.support.repos import commit, git
from tests.support.scenario import events, failed, run

PROSE = ("message", "leftovers", "feedback")


@pytest.fixture(scope="module")
def log(recorded):
    script = 'echo draft > draft; work a; say "That is done."; fin "$DONE"'
    log = recorded.make("fails twice", script, check="false", max_iterations=2)
    assert events(log)[-1]["outcome"]["error"]["kind"] == "check"
    assert replay_log(log).divergence is None and sandreel.verify_log(log).state == "sealed"
    return log


def reword(value):
    for key, one in value.items() if isinstance(value, dict) else enumerate(value):
        if key in PROSE and isinstance(one, str):
            value[key] = f"In other words: {one}"
        elif isinstance(one, dict | list):
            reword(one)


def test_other_words_for_the_same_decisions_are_no_divergence(log, tmp_path):
    def change(lines):
        reword(lines)
        # The prompt is made of the feedback, so it follows.
        told = [line["feedback"] for line in lines if line["type"] == "ExpansionRequested"][-1]
        prompt = [line for line in lines if line["type"] == "PromptExpanded"][-1]
        prompt["text"] = prompt["text"].replace(told.removeprefix("In other words: "), told)

    found = replay_log(forged(log, tmp_path, change))
    assert (found.divergence, found.unchecked, found.finished) == (None, 0, True)


async def test_the_title_of_a_commit_through_the_hooks_may_be_reworded(repo, monkeypatch):
    hooks = [sandreel.Hook("git config core.hooksPath hooks")]
    commit(repo, {"hooks/pre-commit": "#!/bin/sh\n"}, "a hook")
    (repo / "hooks/pre-commit").chmod(0o755)
    git(repo, "commit", "-am", "it may run")
    log = (await run(repo, 'echo x > draft; fin "$DONE"', hooks=hooks)).log
    assert "commit" in [one["invocation"].get("role") for one in events(log, "CommandRequested")]
    monkeypatch.setattr("sandreel.actors.supervisor.leftovers.SUBJECT", "Another title")
    assert replay_log(log).divergence is None


@pytest.mark.parametrize(
    ("script", "kind", "options", "data"),
    [
        ("exit 3", "agent", {}, {"exit_code": 3, "out_of_memory": False}),
        ("fail 402", "auth", {}, {"status": 402}),
        ("sleep 600", "idle_timeout", {"idle_timeout": 0.1}, {"seconds": 0.1, "tool": None}),
    ],
)
async def test_a_failure_has_the_values_that_decided_it(repo, script, kind, options, data):
    assert (await failed(repo, script, kind, **options)).error.data == data


def test_an_older_log_is_checked_past_a_failure_that_has_no_data(log, tmp_path):
    def change(lines):
        lines[0].update(revision=REVISION - 1)
        assert lines[-1]["outcome"]["error"].pop("data") == {"exit_code": 1}

    found = replay_log(forged(log, tmp_path, change))
    assert (found.divergence, found.unchecked) == (None, 0)


@pytest.mark.parametrize("change", [{"kind": "conflict"}, {"data": {"other": 1}}])
def test_the_kind_and_data_of_a_failure_are_compared(log, tmp_path, change):
    copy = forged(log, tmp_path, lambda lines: lines[-1]["outcome"]["error"].update(change))
    assert replay_log(copy).divergence.seq == seq_of(log, "RunEnded")


def test_a_log_of_another_revision_is_checked_as_far_as_the_rules_agree(log, tmp_path):
    seq = seq_of(log, "IterationStarted")

    def change(lines):
        lines[0].update(revision=REVISION - 1, version="0.0.7")
        lines[seq - 1]["attempt"] = 9

    older = forged(log, tmp_path, change)
    found = report("replay", older)
    decisions = [event["seq"] for event in events(older) if "cause" in event]
    assert (found["ok"], found["logs"][0]["unchecked_from"]) == (True, seq)
    assert (found["events"], found["result"]["status"]) == (len(events(older)), "failed")
    assert found["decisions"] == decisions.index(seq) == len(decisions) - found["unchecked"]
    shown = command("replay", older)[0]
    assert shown.count("That is done.") == command("replay", log)[0].count("That is done.") > 1
    assert f"From event {seq} on, the log is unchecked" in shown
    assert "Sandreel 0.0.7 can check it" in shown
    assert "as far as the log can be followed" in command("replay", older, "--set", "grace=9")[0]


@dataclass(frozen=True)
class MergeWithMore(Merge):
    squash: bool = False


@pytest.mark.parametrize(
    ("strategy", "released"),
    [
        (Merge(), "7e6674db70e09e3d"),
        (MergeWithMore(), "7e6674db70e09e3d"),
        (Merge("dev"), "d82ad54296808f9e"),
        (Branch("it's/é", "v1"), "fb1f95c8287ac8ba"),
        (InPlace(), "e8811288eb20a761"),
    ],
)
def test_a_call_is_known_by_the_hash_that_released_fleets_stored(tmp_path, strategy, released):
    options = {"agent": sandreel.claude_code("m"), "sandbox": sandreel.no_sandbox()}
    repository = Repository(tmp_path, tmp_path, tmp_path)
    request = make_request(repository, {"prompt": "Go.", "strategy": strategy, **options})
    assert fingerprint_of(request) == released
