"""Logs as released versions wrote them. They are never regenerated: they must go on opening."""

from pathlib import Path
from typing import get_args

import pytest
import trio

from sandreel import LogReader, fleet, replay_log, verify_log
from sandreel.api.fleets.result import fleet_result, result_of
from sandreel.cli import invoke
from sandreel.events.fleet import CallRefused, FleetSpec
from sandreel.events.values import Status
from sandreel.replay.logs.finding import all_chains, opening_of

FORMAT_1 = Path(__file__).parents[1] / "data/format-1"
# Each run and fleet there is named after what it shows.
OUTCOMES = FORMAT_1 / "outcomes"
CHAINS = {opening_of(logs[0]).spec.name: logs for logs in all_chains(OUTCOMES).values()}
RUN_KINDS = [
    *("prompt", "expansion_timeout", "agent", "failure_signal", "no_progress", "auth"),
    *("rate_limit", "overloaded", "idle_timeout", "sandbox", "workspace", "hook", "usage"),
    *("output", "conflict", "protected_path", "secret", "unsaved", "check", "budget", "limit"),
    *("cancelled", "log", "internal"),
]
FLEET_KINDS = ["script", "exit", "runs"]


@pytest.mark.parametrize(
    "log", sorted(FORMAT_1.glob("*/events.jsonl")), ids=lambda log: log.parent.name
)
def test_each_unsealed_log_verifies_and_replays(log):
    verification, report = verify_log(log), replay_log(log)
    assert (verification.state, verification.missing) == ("unsealed", [])
    assert (report.divergence, report.events) == (None, log.read_bytes().count(b"\n"))


def test_a_resumed_fleet_gives_its_result():
    last_logs = [logs[-1] for logs in all_chains(FORMAT_1).values()]
    [log] = [log for log in last_logs if isinstance(opening_of(log).spec, FleetSpec)]
    result = fleet_result(log)
    assert [run.status for run in result.runs] == ["completed", "failed", "completed"]
    assert (result.runs[0].output, result.usage.cost_usd) == (2, 1)


@pytest.mark.parametrize("name", sorted(CHAINS))
def test_each_outcome_verifies_replays_and_is_explained(name, capsys):
    logs = CHAINS[name]
    cut_short = name in ("crashed", "crashed fleet", "log")
    verification = verify_log(logs[-1], keys=[OUTCOMES / "seal.pub"])
    assert verification.state == ("unfinished" if cut_short else "sealed"), verification.problem
    for report in map(replay_log, logs):
        assert (report.divergence, report.revision) == (None, 1)
    assert invoke(["why", str(logs[-1])]) == 0
    error = result_of(logs[-1]).error
    assert (error.kind if error else "") in capsys.readouterr().out


@pytest.mark.parametrize("kind", RUN_KINDS + FLEET_KINDS)
def test_every_kind_of_error_has_a_stored_log(kind):
    # These two leave a run with no end of its own, so only its fleet's log tells of them.
    if kind in ("usage", "log"):
        [result] = [run for run in result_of(CHAINS["runs"][-1]).runs if run.name == kind]
    else:
        result = result_of(CHAINS[kind][-1])
    assert result.error.kind == kind


@pytest.mark.parametrize("status", [*get_args(Status), "crashed"])
def test_every_status_has_a_stored_run_and_fleet(status):
    names = ("agent", "runs") if status == "failed" else (status, f"{status} fleet")
    assert [result_of(CHAINS[name][-1]).status for name in names] == [status] * 2


def test_stored_logs_link_to_one_another():
    specs = {name: opening_of(logs[-1]).spec for name, logs in CHAINS.items()}
    assert specs["forked"].forked_from.run_id == specs["finished"].run_id
    assert specs["in the warm sandbox"].owner == specs["warm"].run_id
    assert [result_of(log).status for log in CHAINS["resumed"]] == ["crashed", "finished"]
    events = [record.event for record in LogReader(CHAINS["script_changed"][-1])]
    assert [e.failure.kind for e in events if isinstance(e, CallRefused)] == ["script_changed"]


def test_a_script_replays_against_a_stored_fleet(tmp_path):
    async def script():
        async with fleet("script", replay=CHAINS["script"][-1], cwd=tmp_path) as f:
            await f.step("look up", pytest.fail, "missing")

    with pytest.raises(KeyError, match="missing"):
        trio.run(script)
