import pytest

from sandreel.replay.comparing.diff import _text_diff, diff
from tests.replay.recorded import command, forged, report, stored


def test_a_run_does_not_differ_from_itself(recorded):
    log = recorded["idle_timeout"]
    assert report("diff", log, log)["same"] and diff(stored("fleet"), stored("fleet")).same
    assert command("diff", log, log)[0].startswith("They did the same.")


def test_settings_prompts_tool_calls_commits_time_and_cost_are_compared(recorded):
    logs = recorded["idle_timeout"], recorded["completed"]
    found = diff(*logs)
    settings = {change.what: (change.a, change.b) for change in found.settings}
    assert settings["grace"] == (60, 0.2) and settings["max-iterations"] == (3, 2)
    assert not {"run_id", "nonce", "git.source_branch"} & set(settings)
    assert [(one.where[-1], one.what, one.a, one.b) for one in found.changes[:2]] == [
        ("1", "prompt", "Go.", "made"),
        ("1", "tool call 1", "Bash: make a", None),
    ]
    assert [(one.a, one.b) for one in found.changes[-2:]] == [
        ("failed (idle_timeout)", "not run"),
        ("failed (idle_timeout)", "completed"),
    ]
    assert (found.a.usage.cost_usd, found.b.usage.cost_usd) == (0.25, 0.5)
    assert found.b.seconds > found.b.laps[1][0] > 0.8 and len(found.a.commits) == 1
    text = command("diff", *logs)[0]
    assert text.startswith("They diverge at iteration 1: prompt.") and "$0.50" in text


def test_they_part_at_the_first_tool_call_that_differs(recorded, tmp_path):
    def change(lines):
        [*_, last] = (line for line in lines if line["type"] == "ToolCalled")
        last["summary"] = "make check"

    log = recorded["idle_timeout"]
    [found] = diff(log, forged(log, tmp_path, change)).changes
    assert (found.where, found.what, found.b) == ("iteration 2", "tool call 1", "Bash: make check")


@pytest.mark.slow
def test_commit_ids_and_masks_are_no_difference_but_files_are(recorded):
    options = {"env": {"API_KEY": "sk-0123456789"}, "prompt": "Use sk-0123456789."}
    a, b, c = (
        recorded.make(f"twin-{number}", f"sleep {number}; work a {text}", **options)
        for number, text in enumerate("xxy")
    )
    assert diff(a, b).changes == [] and diff(a, b).a.commits != diff(a, b).b.commits
    assert [change.what for change in diff(a, c).changes] == ["files"]


def test_a_resumed_run_is_one_run_and_fleets_are_compared_by_call():
    run, fleet = stored("run"), stored("fleet")
    assert ("attempts", 1, 2) in [(one.what, one.a, one.b) for one in diff(run[0], run).changes]
    ends = [(one.a, one.b) for one in diff(fleet[0], fleet).changes if one.what == "outcome"]
    assert ("cancelled", "completed") in ends
    assert "two of a kind" in command("diff", run[0], fleet[0], status=2)[1]


def test_a_difference_deep_in_a_long_text_is_shown():
    same = "line\n" * 100_000 + "x" * 5000
    where, before, old, new = _text_diff(f"{same}old", f"{same}new")
    assert (where, before, old[-4:], new[-4:]) == ("from line 100000", " line", "xold", "xnew")
