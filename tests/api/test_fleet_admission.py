"""A fleet stops admitting runs once failures show that the next would fail too."""

from datetime import UTC, datetime

import pytest

import sandreel
from sandreel.actors.fleet.machine import FleetMachine
from sandreel.events import fleet
from sandreel.events.base import Record
from sandreel.events.spec import Budget
from sandreel.events.values import Failure, Usage
from tests.support.repos import commit
from tests.support.scenario import agent_flags, cli, cli_json, events, logs, scripted


def admitted(endings, budget=None, usage=None):
    """How many runs start, one at a time, if they end so."""
    spec = fleet.FleetSpec(
        fleet_id="f",
        name="f",
        repository="/",
        branch="main",
        max_parallel=1,
        budget=budget or Budget(),
        origin=fleet.Origin(cwd="/"),
        nonce="0",
    )
    machine = FleetMachine(spec)

    def tell(event):
        return machine.take(Record(1, datetime.now(UTC), 0, "script", event))

    for number, ending in enumerate([*endings, None]):
        call = {"key": str(number), "kind": "run", "request": "", "number": number}
        if type(tell(fleet.CallMade(fleet.Call(**call), True, True))[0]) is fleet.CallRefused:
            return number
        failure = Failure(ending, "It failed.") if isinstance(ending, str) else ending
        end = {"status": "failed" if failure else "completed", "failed_with": failure}
        tell(fleet.CallEnded(fleet.Call(**call, **end, usage=usage or Usage())))
    return "all"


@pytest.mark.parametrize(
    ("endings", "started"),
    [
        ([None, "auth", None], 2),
        ([Failure("rate_limit", "The quota is spent.", resets_at=4e9)], 1),
        (["rate_limit"], "all"),
        (["hook"] * 9, 5),
        (["hook", "sandbox", "agent", "overloaded", "idle_timeout"], 5),
        (["hook"] * 4 + [None] + ["hook"] * 4, "all"),
        (["agent"] * 4 + ["check"] + ["agent"] * 4, "all"),
        (["check", "conflict", "failure_signal", "question", "context"] * 5, "all"),
    ],
)
def test_which_failures_stop_it(endings, started):
    assert admitted(endings) == started


def test_a_budget_in_dollars_stops_at_a_run_whose_cost_is_unknown():
    assert admitted([None] * 3, Budget(usd=9), Usage(input_tokens=5)) == 1
    assert admitted([None] * 3, Budget(tokens=99), Usage(input_tokens=5)) == "all"


def start(repo, script, *flags, status):
    rows = "ID\n" + "".join(f"{n}\n" for n in range(3))
    commit(repo, {"prompt.md": "{{ID}}", "tasks.csv": rows}, "the tasks")
    arguments = ("prompt.md", "--tasks", "tasks.csv", "--max-parallel", 2, *agent_flags(script))
    return cli(repo, "fleet", *arguments, *flags, status=status)


@pytest.mark.timeout(180)
def test_with_no_credit_it_stops_and_a_resume_does_every_row_once(repo, tmp_path):
    script = f"""read -r id; [ -e "a$id" ] || work "a$id"
        if [ -e {tmp_path}/paid ]; then fin "$DONE"; else fail 402; fi"""
    said = start(repo, script, status=1).stderr
    assert "fault of the account" in said and "sandreel resume" in said
    assert len(logs(repo)) == 3  # The fleet, and the two runs that began together.
    (tmp_path / "paid").touch()
    result = cli_json(repo, "resume")
    assert [run["status"] for run in result["runs"]] == ["completed"] * 3
    assert [(repo / f"a{n}").read_text() for n in range(3)] == [f"a{n}\n" for n in range(3)]
    carried = [log for log in logs(repo) if "earlier attempt" in str(events(log, "PromptExpanded"))]
    assert len(carried) == 2


async def test_a_fault_that_a_fallback_cures_stops_nothing(repo):
    policy = sandreel.Supervision(fallback=scripted('fin "$DONE"'))
    options = {"agent": scripted("fail 401"), "sandbox": sandreel.no_sandbox(), "prompt": "Go."}
    async with sandreel.fleet("f", cwd=repo, max_parallel=1) as f:
        for _ in range(2):
            await f.run(supervision=policy, **options)
    assert f.result.status == "completed"
