"""The simulation holds, reaches everything that it should, and catches bugs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sandreel import replay_log
from sandreel.api.result import _ERRORS
from sandreel.events.base import Decision
from sandreel.events.catalog import EVENT_TYPES
from tests.simulation.__main__ import main
from tests.simulation.checks import INVARIANTS
from tests.simulation.forges import FORGE_FAULTS
from tests.simulation.histories import IDLE, histories, play
from tests.simulation.mutants import FOUND, PLANTED, REFUSED_DRAFTS
from tests.simulation.stories import Proposed
from tests.simulation.survey import survey
from tests.simulation.world import BLOWS, FAULTS
from tests.support.stored_logs import log_bytes

CLOSED = {
    "stories": [Proposed],
    "faults": {"forge is down": 0.5, "pull request is closed": 0.8},
}


def test_a_few_seeds():
    found = survey(range(1, 101), sweep_every=100)
    assert found.failures == [] and found.counts["blows"] > 200


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_thousand_seeds_reach_every_decision_error_and_fault_and_break_nothing():
    thousand = survey(range(1000), sweep_every=250)
    thousand.add(survey(range(1, 40), sweep_every=1000, **IDLE))
    thousand.add(survey(range(1, 40), sweep_every=1000, **CLOSED))
    assert thousand.failures == []
    decisions = {name for name, kind in EVENT_TYPES.items() if issubclass(kind, Decision)}
    decisions -= {"RerunJudged", "PauseRequested"}  # See tests/actors/supervisor/test_rerun.py.
    # The API refuses a request before there is a log, and a bug breaks an invariant here.
    errors = {kind for kinds in _ERRORS.values() for kind in kinds} - {"usage", "internal"}
    wanted = {*decisions, *errors, *FAULTS, *FORGE_FAULTS, *BLOWS, "completed", "finished"}
    assert wanted - thousand.seen == set()


def test_a_draft_that_the_hooks_refused_does_not_land_with_the_sandboxs_next_run():
    found = survey(range(1, 50), sweep_every=1000, **REFUSED_DRAFTS)
    assert found.failures == [] and {*REFUSED_DRAFTS["faults"]} <= found.seen


def test_a_sweep_kills_at_every_position():
    lengths = {play(seed, {}).world.position: seed for seed in range(1, 16)}
    short = lengths[min(length for length in lengths if length >= 40)]  # Its square is the cost.
    unharmed, *struck = histories(short, sweep=True)
    killed = [min(one.blows) for one in struck if one.world.struck[0] == "kill"]
    assert killed == list(range(1, unharmed.world.position + 1))
    for history in struck:
        before = [told for told in history.world.story if told[0] < min(history.blows)]
        same = unharmed.world.story[: len(before)]
        assert [told[3] for told in before] == [told[3] for told in same]


def test_its_logs_replay_from_files_too(tmp_path):
    path = tmp_path / "events.jsonl"
    for seed in range(30):
        for log in (log for history in histories(seed, sweep=False) for log in history.world.logs):
            path.write_bytes(log_bytes(log.lines))
            report = replay_log(path)
            assert (report.divergence, report.events) == (None, len(log.lines)), seed


def test_each_invariant_has_a_planted_bug():
    assert {mutant.invariant for mutant in PLANTED} == set(INVARIANTS)


@pytest.mark.slow
@pytest.mark.parametrize("mutant", PLANTED + FOUND, ids=lambda mutant: mutant.name)
def test_a_bug_is_caught_and_the_same_history_holds_without_it(mutant, monkeypatch):
    mutant.plant(monkeypatch)
    caught = mutant.hunt(range(20_000))
    assert caught, f"nothing broke `{mutant.invariant}`"
    monkeypatch.undo()
    assert play(caught.seed, caught.blows, **mutant.focus).violation is None


def test_a_failure_names_the_command_that_tells_its_history(monkeypatch, capsys):
    mutant = next(one for one in PLANTED if one.invariant == "nothing lands twice")
    mutant.plant(monkeypatch)
    seed, broken, command = next(
        failure for seed in range(1, 60) for failure in survey([seed], sweep_every=1000).failures
    )
    assert main(command.split()[3:]) == 1
    told = capsys.readouterr().out
    assert "RunStarted" in told and f"Broken: {broken}\nTo see it again: {command}" in told
    assert main(["--seed", str(seed)]) == 1


@pytest.mark.slow
def test_the_command_plays_the_same_in_every_process():
    def printed(hash_seed, *args):
        return subprocess.run(
            [sys.executable, "-m", "tests.simulation", *args],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        ).stdout

    one = ("--seed", "8", "--blows", "power@5,stop@30")
    assert "*** power ***" in (told := printed("1", *one)) and told == printed("2", *one)
    assert printed("1", "--first", "1", "--seeds", "20").startswith("20 seeds, 40 histories")
