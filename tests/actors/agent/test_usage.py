"""Usage and its price in the Agent machine, on Claude Code's stream and a clock of the test's."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import sandreel
from sandreel import Budget, UsageError, claude_code, codex, no_sandbox, run
from sandreel.actors.agent.machine import LAST_REPORT, AgentMachine
from sandreel.actors.metering import price_of
from sandreel.events import agent
from sandreel.events.base import Record, TimerFired
from sandreel.events.commands import CommandExited, CommandOutput, KillRequested
from sandreel.events.life import AbortRequested, WarningRaised
from sandreel.events.values import Failure, PriceTier, Usage
from sandreel.replay.wording import dollars, tokens
from tests.support import scenario
from tests.support.specs import run_spec

SHORT = PriceTier(above=0, input=1, output=10, cache_read=0.1, cache_write=2, cache_write_1h=4)
LONG = PriceTier(above=200_000, input=3, output=30, cache_read=0, cache_write=0, cache_write_1h=0)
SPENT = AbortRequested(Failure("budget", "Spent."), gentle=True)
REQUESTING = {"type": "system", "subtype": "status", "status": "requesting"}


def message(id, **usage):
    return {"type": "assistant", "message": {"id": id, "model": "m", "content": [], "usage": usage}}


def part(**event):
    return {"type": "stream_event", "event": event}


def answer(id, stop):
    start = part(type="message_start", message=message(id, input_tokens=1000)["message"])
    end = part(type="message_delta", delta={"stop_reason": stop}, usage={"output_tokens": 500})
    return start, end


def result(cost=None):
    added = {"m": {"inputTokens": 600, "outputTokens": 60, "costUSD": cost}} if cost else {}
    own = {"input_tokens": 100, "output_tokens": 10}
    return {"type": "result", "usage": own, "model_usage_since_last_result": added}


class Driver:
    def __init__(self):
        self.machine, self.made = AgentMachine(run_spec(), [claude_code()]), []
        self.tell(agent.AgentRequested(0))
        self.prints({"type": "system", "subtype": "init", "session_id": "s"})

    def tell(self, *events):
        for event in events:
            self.made += self.machine.take(Record(1, datetime.now(UTC), 0, "agent", event))

    def prints(self, *lines):
        self.tell(*(CommandOutput("agent-1", "stdout", json.dumps(one) + "\n") for one in lines))

    def all(self, kind):
        return [event for event in self.made if type(event) is kind]

    @property
    def total(self):
        return self.all(agent.UsageReported)[-1].total


def test_each_request_is_priced_by_its_own_length_and_kind_of_cache():
    one = Driver()
    one.prints(message("a", input_tokens=150_000), message("a", input_tokens=150_000))
    assert (one.total.cost_usd, one.all(agent.PriceRequested)) == (
        None,
        [agent.PriceRequested("m")],
    )
    one.tell(agent.PriceFound("m", (SHORT, LONG), "a list"))
    one.prints(message("b", input_tokens=150_000))
    assert one.total.cost_usd == 0.3
    one.prints(message("c", input_tokens=300_000))
    assert one.total.cost_usd == 1.2
    hour = {"ephemeral_1h_input_tokens": 25_000}
    one.prints(message("d", cache_creation_input_tokens=100_000, cache_creation=hour))
    assert (one.total.cost_usd, dollars(one.total)) == (1.45, "~$1.45+")


def test_several_results_count_each_token_once_and_need_no_price():
    one = Driver()
    one.prints(message("a", input_tokens=100), result(0.5), result())
    one.tell(CommandExited("agent-1", 0))
    [finished] = one.all(agent.AgentFinished)
    assert finished.usage == one.total == Usage(600, None, None, 60, 0.5)


def test_a_killed_agent_is_counted_from_its_files_before_the_verdict():
    one = Driver()
    one.prints(message("a", input_tokens=1000, output_tokens=1))
    one.tell(AbortRequested(Failure("cancelled", "Stop."), False), CommandExited("agent-1", 137))
    assert one.all(agent.UsageReadRequested) == [agent.UsageReadRequested(0, "s")]
    lines = (
        {"id": id, "model": "m", "timestamp": time, "input_tokens": 1000, "output_tokens": 500}
        for id, time in (("of an earlier turn", "1"), ("a", "2"), ("of a subagent", "3"))
    )
    one.tell(agent.UsageRead("\n".join(map(json.dumps, lines))))
    assert not one.all(agent.AgentFinished)
    one.tell(agent.PriceFound("m", (SHORT,), "a list"))
    [finished] = one.all(agent.AgentFinished)
    assert finished.usage == Usage(2000, None, None, 1000, 0.012, partial=True, estimated=True)


def test_an_unknown_price_is_no_price_of_zero():
    one = Driver()
    one.prints(message("a", input_tokens=1000))
    one.tell(agent.PriceFound("m", (), "a list"), CommandExited("agent-1", 1))
    one.tell(agent.UsageRead(None))
    assert (tokens(one.total), dollars(one.total)) == ("1,000+", "-")
    assert "No price is known for m" in one.all(WarningRaised)[0].message
    assert dollars(Usage(5) + Usage(5, cost_usd=1)) == "$1.00+"


def test_a_spent_budget_waits_for_the_usage_of_the_request_under_way_and_no_longer():
    one, (start, end) = Driver(), answer("a", "tool_use")
    one.prints(REQUESTING)
    one.tell(SPENT)
    one.prints(start)
    assert not one.all(KillRequested)
    one.prints(end)
    assert one.all(KillRequested) and one.total.output_tokens == 500

    slow = Driver()
    slow.prints(REQUESTING)
    slow.tell(SPENT, TimerFired(LAST_REPORT))
    assert slow.all(KillRequested) == [KillRequested("agent-1", "budget")]


def test_a_last_answer_that_crosses_the_budget_is_spared_unless_it_spends_more():
    one, (start, end) = Driver(), answer("a", "end_turn")
    one.prints(REQUESTING, start)
    one.tell(SPENT)
    one.prints(end, result(0.5))
    assert not one.all(KillRequested)
    one.prints(message("of a background subagent", input_tokens=5))
    assert one.all(KillRequested)


async def test_list_prices_are_found_by_the_names_that_clis_use():
    [opus] = (await price_of("anthropic/claude-opus-4-8")).tiers
    assert (opus.input, opus.output, opus.cache_read, opus.cache_write_1h) == (5, 25, 0.5, 10)
    short, long = (await price_of("claude-sonnet-4-5")).tiers
    assert (short.input, long.above, long.input) == (3, 200_000, 6)


async def test_a_budget_in_dollars_is_refused_for_a_model_with_no_price(repo):
    options = {"cwd": repo, "sandbox": no_sandbox(), "prompt": "Go.", "budget": Budget(usd=1)}
    with pytest.raises(UsageError, match="no price is known for home-made"):
        await run(agent=codex("home-made"), **options)


async def test_a_budget_in_dollars_ends_a_run_whose_cost_turns_out_unknown(repo):
    script = "spend 1 5; fin more"
    ended = await scenario.failed(repo, script, "budget", budget=Budget(usd=1), max_iterations=3)
    assert len(ended.iterations) == 1 and "no known price" in ended.error.message


async def test_an_agent_is_told_what_its_fleet_has_left(repo):
    options = {"agent": scenario.scripted("fin more 0.5"), "sandbox": no_sandbox(), "prompt": "Go."}
    async with sandreel.fleet("f", cwd=repo, budget=Budget(usd=2)) as fleet:
        runs = [await fleet.run(budget=Budget(usd=usd), **options) for usd in (9, 9, 0.75)]
    told = [scenario.events(one.log, "AgentRequested")[0]["budget_usd"] for one in runs]
    assert told == [2, 1.5, 0.75]
    assert fleet.result.usage == Usage(300, None, None, 30, 1.5)


def test_the_price_list_is_never_loaded_into_a_run():
    code = "import sys, sandreel.cli, sandreel.api.runs; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_a_cli_that_stops_itself_at_its_budget_goes_on_from_its_work(repo):
    stop = '{"type":"result","subtype":"error_max_budget_usd","total_cost_usd":1.5}'
    script = f"""if [ -e half ]; then fin $DONE; exit; fi
        touch half; git add half; git commit -qm Half; echo '{stop}'; exit 1"""
    ended = await scenario.failed(repo, script, "budget", budget=Budget(usd=1))
    assert ended.error.data == {"owner": "run", "limit": "usd"}
    assert scenario.cli_json(repo, "resume", "--budget-usd", "2")["status"] == "completed"
    assert (repo / "half").exists()
