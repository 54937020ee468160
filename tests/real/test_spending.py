"""What the real CLIs cost, against what the scripted model served them."""

import sys

import pytest
import trio

from sandreel import Budget, RunError, run
from tests.support.clis import KEY, NAMES, real_agent
from tests.support.engines import sandbox_named
from tests.support.mock_model import Tokens
from tests.support.model import Script
from tests.support.repos import commit, write
from tests.support.scenario import cli_json
from tests.support.steps import Shell, Subagent

pytestmark = pytest.mark.slow
# The list prices of each CLI's model, in dollars per million tokens: input, cached, output.
PRICES = dict.fromkeys(NAMES, (5, 0.5, 25)) | {"codex": (5, 0.5, 30), "copilot": (2, 0.5, 8)}


def counts(usage):
    return usage.input_tokens, usage.cache_read_tokens, usage.output_tokens


def cost(name, tokens):
    if name == "gemini":  # Its price has changed with the date.
        from genai_prices import Usage, calc_price

        fresh, cached, output = tokens
        used = Usage(input_tokens=fresh + cached, cache_read_tokens=cached, output_tokens=output)
        return float(calc_price(used, "gemini-2.5-pro").total_price)
    return sum(count * price for count, price in zip(tokens, PRICES[name], strict=True)) / 1e6


def assert_counted_and_priced(name, usage, model):
    assert counts(usage) == model.served
    assert usage.cost_usd == pytest.approx(cost(name, model.served))
    assert not usage.partial  # The Gateway saw every request to its end.


def job(name, last, background=False):
    helper = Script(steps=[Shell("echo looking")], closing="Looked.")
    delegates = [] if name == "codex" else [Subagent("Look around", helper, background)]
    return Script(steps=[Shell("echo one"), *delegates, Shell(last)])


def start(name, repo, model, **options):
    agent, sandbox = real_agent(name, model.url), sandbox_named("bubblewrap")
    return run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Work.", **options)


async def test_a_background_subagents_requests_are_counted_once_and_priced(repo, model):
    """test_jobs.py holds every CLI to this in its long job, with a subagent that is waited for."""
    model.script = job("claude-code", "echo two", background=True)
    result = await start("claude-code", repo, model, budget=Budget(usd=5))
    assert len(model.replies) >= 6
    assert_counted_and_priced("claude-code", result.usage, model)
    assert not result.usage.estimated


@pytest.mark.parametrize("name", ["claude-code", "codex"])
async def test_a_killed_attempt_costs_what_it_used(name, repo, model):
    """test_jobs.py holds every CLI to this, when a tool that hangs is killed."""
    model.script = job(name, "sleep 1; touch reached; sleep 600")

    async def stop_in_the_last_tool():
        while not list(repo.glob(".sandreel/runs/*/work/**/reached")):
            await trio.sleep(0.2)
        await trio.run_process([sys.executable, "-m", "sandreel", "stop", "last"], cwd=repo)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stop_in_the_last_tool)
        with pytest.raises(RunError) as stopped:
            await start(name, repo, model)
        nursery.cancel_scope.cancel()
    assert_counted_and_priced(name, stopped.value.result.usage, model)


def test_a_fleet_of_four_keeps_near_its_budget_and_says_what_it_spent(repo, model):
    each = Tokens(20_000, 0, 8_000)  # $0.30, most of it output, which messages understate
    model.script = Script(steps=[Shell(f"sleep 1; echo {n}") for n in range(13)], tokens=each)
    config = f"""
        sandbox = "bubblewrap"
        model = "claude-opus-4-8"
        agent_options = {{ base_url = "{model.url}" }}
    """
    files = {"prompt.md": "Do {{ID}}.\n", "tasks.csv": "ID\n1\n2\n3\n4\n"}
    commit(repo, {".sandreel/config.toml": config, **files}, "the set-up")
    write(repo, {".sandreel/.env": f"ANTHROPIC_API_KEY={KEY}\n"})
    argv = ["fleet", "prompt.md", "--tasks", "tasks.csv", "--fleet-budget-usd", "2"]
    result = cli_json(repo, *argv, status=1, fresh=True)
    served = cost("claude-code", model.served)
    print(f"served ${served:.2f}, reported {result['usage']}")
    assert [one["error"]["kind"] for one in result["runs"]] == ["budget"] * 4
    assert 2 <= served < 2 + 4 * 0.3
    assert result["usage"]["cost_usd"] == pytest.approx(served, rel=0.05)
    assert result["usage"]["partial"] or result["usage"]["cost_usd"] == pytest.approx(served)
