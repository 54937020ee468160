"""Logs as released versions wrote them. They are never regenerated: they must go on opening."""

from pathlib import Path

import pytest

from sandreel import replay_log, verify_log
from sandreel.api.fleet_result import fleet_result
from sandreel.events.fleet import FleetSpec
from sandreel.replay.catalog import all_chains, opening_of

FORMAT_1 = Path(__file__).parents[1] / "data/format-1"


@pytest.mark.parametrize("log", sorted(FORMAT_1.glob("*/*")), ids=lambda log: log.parent.name)
def test_each_verifies_and_replays_whole(log):
    verification, report = verify_log(log), replay_log(log)
    assert (verification.state, verification.missing) == ("unsealed", [])
    assert (report.divergence, report.unchecked) == (None, 0)


def test_a_resumed_fleet_gives_its_result():
    last_logs = [logs[-1] for logs in all_chains(FORMAT_1).values()]
    [log] = [log for log in last_logs if isinstance(opening_of(log).spec, FleetSpec)]
    result = fleet_result(log)
    assert [run.status for run in result.runs] == ["completed", "failed", "completed"]
    assert (result.runs[0].output, result.usage.cost_usd) == (2, 1)
