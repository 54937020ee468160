"""Hangs and freezes, through the command."""

import os
import signal
import time

import pytest

from tests.support.scenario import agent_flags, cli, events, finish, logs, spawn, wait_until

BEATS = """tool 'make test'; while echo '{"type":"tool_progress"}'; do sleep 0.2; done"""


def test_why_goes_back_past_heartbeats_to_the_call_that_hung(repo):
    cli(repo, "run", "--prompt", "Go.", *agent_flags(BEATS), "--tool-timeout", 1, status=1)
    told = cli(repo, "why", "last").stdout
    assert "failed (idle_timeout)" in told
    assert "the agent printed a call of Bash: make test" in told


@pytest.mark.slow
def test_why_advises_no_longer_budget_for_a_hang(repo):
    cli(repo, "run", "--prompt", "Go.", *agent_flags(BEATS), "--budget-seconds", 5, status=1)
    told = cli(repo, "why", "last").stdout
    assert "made no progress for" in told and "in its Bash call" in told
    assert "--budget-seconds" not in told


@pytest.mark.slow
def test_a_command_that_was_frozen_with_sandreel_is_not_timed_out(repo, tmp_path):
    """An expression waits for the test, then the agent. Each needs a moment after the thaw."""
    waits = "touch {0}.began; until [ -e {0} ]; do sleep 0.05; done; sleep 0.3"
    expression, agent = tmp_path / "expression", tmp_path / "agent"
    (repo / "prompt.md").write_text(f"!`{waits.format(expression)}`")
    flags = (*agent_flags(f"{waits.format(agent)}; fin $DONE"), "--idle-timeout", 3)
    process = spawn(repo, "run", "prompt.md", *flags, "--expansion-timeout", 3)
    for sign in (expression, agent):
        wait_until(sign.with_suffix(".began").exists)
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(3.2)
        sign.touch()
        os.kill(process.pid, signal.SIGCONT)
    finish(process)
    [log] = logs(repo)
    assert sum(pause["seconds"] > 3 for pause in events(log, "PauseNoticed")) == 2
    tried = cli(repo, "replay", "last", "--set", "idle-timeout=2.9").stdout
    assert "no decision would have differed" in tried
