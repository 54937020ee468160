import re

import pytest

from sandreel import UsageError
from sandreel.api.whatif import what_if
from sandreel.replay.debugging.settings import as_typed, settings_for, value_of
from sandreel.replay.logs.finding import opening_of
from tests.api.test_run import Own
from tests.replay.recorded import RUNS, STORED_LOGS, command, forged, report, seq_of, stored
from tests.support.scenario import events, run

SIGNAL = "<promise>COMPLETE</promise>"


def sides(log, **settings):
    """The types of the recorded and the new decision, or None if nothing differs."""
    found = what_if(log, **settings)
    assert found.divergence is None
    one = found.difference
    return one and tuple(side and side["type"] for side in (one.recorded, one.recomputed))


def under_its_own_settings(log):
    spec, flags = opening_of(log).spec, []
    for name in settings_for(spec):
        value = value_of(spec, name)
        for one in value if isinstance(value, tuple) else [value]:
            flags += ["--set", f"{name}={as_typed(one)}"]
    return report("replay", log, *flags)


def assert_its_own_settings_never_differ(log):
    found = under_its_own_settings(log)
    assert found["ok"] and found["decisions"] >= sum("cause" in line for line in events(log))


@pytest.mark.parametrize("name", ["sample", "checked", "idle", "warm", "resumed"])
def test_the_recorded_values_never_differ(sample, name):
    for log in sample[name]:
        assert_its_own_settings_never_differ(log)


@pytest.mark.parametrize("log", STORED_LOGS, ids=lambda log: log.parent.name)
def test_a_log_of_older_rules_is_tried_as_far_as_it_replays(log):
    assert under_its_own_settings(log)["ok"]


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_nor_do_they_for_any_kind_of_end(recorded, name):
    assert_its_own_settings_never_differ(recorded[name])


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("completed", {"idle_timeout": 0.15}, (None, "IdleKilled")),
        ("completed", {"idle_timeout": 100}, None),
        ("completed", {"grace": 0.05}, (None, "GraceExpired")),
        ("completed", {"grace": 60}, ("GraceExpired", None)),
        ("completed", {"grace": 0.21}, None),
        ("completed", {"grace": 0.19}, None),
        ("completed", {"expansion_timeout": 0.05}, (None, "CommandTimedOut")),
        ("completed", {"expansion_timeout": 99}, None),
        ("completed", {"signal": "one"}, (None, "SignalSeen")),
        ("completed", {"signal": "OTHER"}, ("SignalSeen", None)),
        ("completed", {"signal": ["OTHER", SIGNAL]}, None),
        ("completed", {"budget_usd": 0.4}, (None, "AbortRequested")),
        ("completed", {"budget_usd": 0.6, "budget_tokens": 111, "budget_seconds": 999}, None),
        ("completed", {"budget_tokens": 110}, (None, "AbortRequested")),
        ("completed", {"budget_seconds": 0.3}, (None, "AbortRequested")),
        ("completed", {"max_iterations": 9, "max_restarts": 0}, None),
        ("idle_timeout", {"tool_timeout": 5}, ("IdleKilled", None)),
        ("idle_timeout", {"tool_timeout": 0.31}, None),
        ("idle_timeout", {"idle_timeout": 900}, None),
        ("idle_timeout", {"restart_on": "idle_timeout"}, ("IterationEnded", "RestartScheduled")),
        ("idle_timeout", {"max_iterations": 1}, ("SaveRequested", "SaveRequested")),
        ("overloaded", {"max_restarts": 0}, ("RestartScheduled", "IterationEnded")),
        ("overloaded", {"max_restarts": 2}, ("IterationEnded", "RestartScheduled")),
        ("overloaded", {"backoff": 9}, ("RestartScheduled", "RestartScheduled")),
    ],
    ids=str,
)
def test_the_first_decision_that_would_have_differed(recorded, name, settings, expected):
    assert sides(recorded[name], **settings) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("finished", {"signal_match": "anywhere"}, (None, "SignalSeen")),
        ("finished", {"signal": "OTHER"}, ("AgentFinished", "AgentFinished")),  # No near miss.
        ("budget", {"budget_tokens": 2000}, None),
        ("budget", {"budget_tokens": None}, ("AbortRequested", None)),
        ("out_of_time", {"budget_seconds": 900}, ("AbortRequested", None)),
        ("check_timeout", {"check_timeout": 60}, ("CommandTimedOut", None)),
        ("check_timeout", {"check_timeout": 0.11}, None),
        ("expansion_timeout", {"expansion_timeout": 60}, ("CommandTimedOut", None)),
        ("no_progress", {"max_stalled": 0}, ("TeardownRequested", "IterationStarted")),
        ("limit", {"limits.run_output": 10**6}, ("LimitReached", None)),
    ],
    ids=str,
)
def test_a_failure_that_another_setting_would_have_spared(recorded, name, settings, expected):
    assert sides(recorded[name], **settings) == expected


def test_a_new_timer_goes_off_on_the_logs_clock(recorded):
    log = recorded["completed"]
    signalled = events(log)[events(log, "SignalSeen")[0]["cause"] - 1]["clock"]
    found = report("replay", log, "--set", "grace=.05", status=1)["difference"]
    assert found["clock"] == pytest.approx(signalled + 0.05, abs=1e-5)
    assert "0.15 s later" in found["was"]


@pytest.mark.parametrize(
    ("name", "pair", "outcome"),
    [
        ("idle_timeout", "max-iterations=1", "the run would have stopped after iteration 1."),
        (
            "idle_timeout",
            "tool-timeout=60",
            r"not have been killed at .* in iteration 2, but .* 59",
        ),
        ("idle_timeout", "restart-on=idle_timeout", "iteration 2 would have started again"),
        ("idle_timeout", "budget-usd=0.2", r"stopped \(budget\) at .* in iteration 1"),
        ("completed", "idle-timeout=0.15", "been killed .* and the run would have failed"),
        ("completed", "expansion-timeout=0.05", "would have failed .* prompt timed out"),
        ("completed", "failure-signal=one", "one would have counted as the signal to fail the run"),
        ("completed", "signal=OTHER", "would not have counted as a signal"),
        ("completed", "grace=60", "would not have been closed"),
        ("overloaded", "max-restarts=0", r"would have failed \(overloaded\) .* with no restart"),
        ("overloaded", "backoff=9", r"again after [\d.]+ s, and not 0\.0"),
        ("finished", "max-iterations=2", "could have gone on after iteration 1"),
        (
            "finished",
            "commit-leftovers=true",
            "uncommitted in iteration 1 would have been committed",
        ),
        ("no_progress", "max-stalled=1", r"would have failed \(no_progress\) after iteration 1"),
        ("no_progress", "max-stalled=0", "would have gone on to iteration 3"),
    ],
)
def test_a_difference_is_told_as_what_it_means_for_the_run(recorded, name, pair, outcome):
    first, _, really, *_ = command("replay", recorded[name], "--set", pair, status=1)[0].split("\n")
    assert re.search(outcome, first) and name.replace("finished", "finished at") in really


def test_what_was_spent_after_the_difference_is_told(recorded):
    found = what_if(recorded["completed"], idle_timeout=0.15).difference
    assert found.really.endswith("after 1 iteration; $0.50 was spent from there on")


def test_a_stall_of_the_recording_is_not_taken_for_silence(recorded, tmp_path):
    """Output that was read late, after its deadline, killed nothing then and must not now."""
    stalled = seq_of(recorded["completed"], "CommandStarted") + 1

    def stall(lines):
        for line in lines[stalled - 1 :]:
            line["clock"] += 1000
        del lines[seq_of(recorded["completed"], "GraceStarted") :]

    log = forged(recorded["completed"], tmp_path, stall)
    assert sides(log, idle_timeout=600) is None and sides(log, idle_timeout=700) is None
    assert sides(log, idle_timeout=500) == (None, "IdleKilled")


def test_a_fleet_has_settings_of_its_own_and_passes_others_to_its_runs(sample):
    fleet = sample["sample"]
    assert sides(fleet, fleet_budget_usd=0.1) == (None, "FleetHalted")
    assert "stopped its runs (budget)" in what_if(fleet, fleet_budget_usd=0.1).difference.outcome
    assert sides(fleet, fleet_budget_usd=100) is None
    [one] = what_if(fleet, idle_timeout=600).differences
    assert one.log == str(sample["idle"][0]) and one.recorded["type"] == "IdleKilled"
    with pytest.raises(UsageError, match="no setting 'max-parallel'"):
        what_if(stored("run"), max_parallel=1)


def test_a_resumed_run_differs_once_at_its_earliest_point(sample):
    first, _ = sample["resumed"]
    [one] = what_if(sample["resumed"], budget_seconds=0.001).differences
    assert one.log == str(first)


@pytest.mark.parametrize(
    ("pair", "said"),
    [
        ("idle-timout=5", "did you mean idle-timeout?); use one of max-iterations, signal"),
        ("grace=soon", "give a number. The settings are max-iterations"),
        ("grace=-1", "0 or more. The settings are max-iterations"),
        ("grace=", "give a number"),
        ("idle-timeout=nan", "finite"),
        ("max-iterations=1.5", "a whole number"),
        ("budget-usd=lots", "a number, or none"),
        ("signal=", "empty"),
        ("signal-match=all", "line or anywhere"),
        ("restart-on=auth", "restartable"),
        ("grace", "NAME=VALUE"),
        ("prompt=Hello", "sandreel fork"),
        ("agent=codex", "sandreel fork"),
        ("check=true", "sandreel fork"),
    ],
)
def test_a_bad_name_or_value_is_refused(pair, said):
    assert said in command("replay", stored("run")[0], "--set", pair, status=2)[1]


def test_a_log_that_does_not_replay_answers_nothing(recorded, tmp_path):
    log = forged(recorded["completed"], tmp_path, lambda lines: lines[1].update(again=True))
    assert "own settings" in command("replay", log, "--set", "grace=0.2", status=1)[0]


async def test_an_agent_of_ones_own_needs_its_adapter(repo):
    log = (await run(repo, "", agent=Own("echo FINE"))).log
    with pytest.raises(UsageError, match="--adapter"):
        what_if(log, signal="FINE")
    assert sides(log, signal="FINE", adapters=[Own("echo FINE")]) == (None, "SignalSeen")
    assert sides(log, max_restarts=0) is None


def test_a_budget_that_cannot_see_an_agents_spending_says_so(checkout, recorded):
    _, said = command("replay", "efc", "--set", "budget-usd=5", cwd=checkout)
    assert said == "warning: command reports no cost, so `run` refuses that budget.\n"
    assert what_if(stored("fleet"), fleet_budget_tokens=10**9).warnings
    assert what_if(recorded["idle_timeout"], budget_usd=5).warnings == []
