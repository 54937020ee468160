"""Logs of 0.1.0 get today's fields as they are read, and today's logs have them."""

import pytest
from msgspec.structs import replace

from sandreel import LogReader
from sandreel.actors.budget import out_of_time, overspent
from sandreel.events.commands import CommandRequested, CommandStarted
from sandreel.events.life import AbortRequested, RunStarted
from sandreel.events.spec import Budget, PromptSpec
from sandreel.events.upgrade import upgraded
from sandreel.events.values import Failure, Usage
from tests.replay.recorded import STORED_LOGS
from tests.simulation.histories import play


def roles_in(records):
    """Each command's name, less its number, with the role that an event of it gives."""
    for event in (record.event for record in records):
        holder = event.invocation if isinstance(event, CommandRequested | CommandStarted) else event
        if hasattr(holder, "role"):
            yield event.command.partition("-")[0], holder.role


def test_every_event_of_an_old_command_has_its_role():
    found = {pair for log in STORED_LOGS for pair in roles_in(LogReader(log))}
    assert found == {(role, role) for role in ("agent", "hook", "expression", "check", "exec")}


def test_the_machines_give_every_event_of_a_command_its_role():
    logs = (log for seed in range(60) for log in play(seed, {}).world.logs)
    roles = ("agent", "hook", "expression", "check", "commit", "exec", "shell")
    assert {pair for log in logs for pair in roles_in(log.lines)} == {(one, one) for one in roles}


def test_a_line_that_is_read_by_itself_is_filled_in_too():
    for log in STORED_LOGS:
        reader, offset = LogReader(log), 0
        for record in reader:
            assert LogReader(log).record_at(offset) == record
            offset = reader.offset


def test_only_an_old_run_that_lands_a_branch_has_no_agent():
    firsts = [next(iter(LogReader(log))).event for log in STORED_LOGS]
    runs = [first for first in firsts if isinstance(first, RunStarted)]
    assert not any(run.spec.only_lands for run in runs)
    # The user's own command here is the one that 0.1.0 ran in place of an agent.
    [run] = (run for run in runs if run.spec.name == "forked")
    lands = replace(run.spec, prompt=PromptSpec(text="Land feature."))
    assert upgraded(replace(run, spec=lands)).spec.only_lands


@pytest.mark.parametrize(
    ("words", "today"),
    [
        (
            "The run has spent $2 of its budget of $1.",
            overspent(Budget(usd=1), Usage(cost_usd=2), "run"),
        ),
        ("The fleet has used 2 tokens of its 1.", overspent(Budget(tokens=1), Usage(2), "fleet")),
        ("The run has used up its budget of 1 s.", out_of_time(Budget(seconds=1), "run")),
    ],
)
def test_an_old_budgets_failure_says_which_limit_it_was(words, today):
    assert upgraded(AbortRequested(Failure("budget", words), True)).failure.data == today.data
