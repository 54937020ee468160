"""The Gateway's cap and record, with the real CLIs."""

import gzip
import json
import shutil

import pytest

import sandreel
from sandreel import Budget, BudgetError
from sandreel.events.recording import RECORDING, Recording
from tests.support.clis import KEY, NAMES, real_agent
from tests.support.engines import sandbox_named
from tests.support.mock_model import Tokens
from tests.support.model import DONE, Script
from tests.support.repos import git, write
from tests.support.scenario import cli, cli_json, events
from tests.support.steps import Shell

pytestmark = pytest.mark.slow


def start(name, repo, model, settings=None, **options):
    agent, sandbox = real_agent(name, model.url, **settings or {}), sandbox_named("bubblewrap")
    return sandreel.run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Work.", **options)


def commits(count):
    return [
        Shell(f"echo {n} > f{n}; git add f{n}; git commit -qm 'Step {n}'") for n in range(count)
    ]


@pytest.mark.parametrize("name", NAMES)
async def test_a_cli_stops_within_one_request_of_its_budget(name, repo, model):
    model.script = Script(steps=commits(12), tokens=Tokens(12_000, 0, 3_000))
    with pytest.raises(BudgetError) as stopped:
        await start(name, repo, model, budget=Budget(tokens=50_000))
    result = stopped.value.result
    assert len(model.requests) == 4
    assert result.usage.tokens == sum(model.served) and not result.usage.partial
    assert git(repo, "show", f"{result.saved_ref}:f3") == "3"


async def test_a_larger_budget_goes_on_from_the_work_and_the_last_answer_lands(repo, model):
    model.script = Script(steps=commits(12), tokens=Tokens(20_000, 0, 10_000))  # $0.40 each
    with pytest.raises(BudgetError):
        await start("codex", repo, model, budget=Budget(usd=1))
    assert "sandreel resume" in cli(repo, "why", fresh=True).stdout
    model.script = Script(
        steps=[Shell("cat f2 > g; git add g; git commit -qm End")], tokens=model.script.tokens
    )
    write(repo, {".sandreel/.env": f"OPENAI_API_KEY={KEY}\n"})
    result = cli_json(repo, "resume", "--budget-usd", "1.7", fresh=True)
    assert (result["status"], result["usage"]["cost_usd"]) == ("completed", pytest.approx(2))
    subjects = git(repo, "log", "--format=%s").splitlines()
    assert subjects[:4] == ["End", "Step 2", "Step 1", "Step 0"]


async def test_a_model_with_no_price_is_not_called_under_a_budget_in_dollars(repo, model):
    with pytest.raises(BudgetError, match="No price is known for the model house-model"):
        await start("claude-code", repo, model, {"model": "house-model"}, budget=Budget(usd=5))
    assert model.replies == []


async def test_the_record_is_small_masked_sealed_and_exported(repo, model, tmp_path):
    secret = "tok-3f9a1c77d20b4e58a6c1"
    steps = [Shell(f"seq {n}000 {n}999 | sha256sum; seq {n}000 {n}999") for n in range(1, 71)]
    steps.append(Shell(f"echo $DEPLOY_TOKEN {secret}", say=f"I will use {secret} now."))
    model.script = Script(steps=steps, closing=DONE)
    result = await start("claude-code", repo, model, env={"DEPLOY_TOKEN": secret})
    asked, ended = (events(result.log, f"Exchange{what}") for what in ("Requested", "Ended"))
    file = result.log.with_name(RECORDING)
    raw = sum(one["size"] for one in asked)
    print(f"{len(asked)} requests, {raw} bytes raw, {file.stat().st_size} stored")
    assert len(asked) == 72 and raw > 16e6 and file.stat().st_size < 300_000

    stored = gzip.decompress(file.read_bytes()).decode()
    assert secret[:12] not in stored and secret[-12:] not in stored and KEY not in stored
    recording, sent = Recording(result.log), model.requests[-1].body
    last = recording[ended[-1]["request"]]
    assert last.keys() == sent.keys() and last["messages"][5:9] == sent["messages"][5:9]
    assert "I will use [secret:DEPLOY_TOKEN:" in json.dumps(recording[ended[-2]["answer"]])

    [host] = [one for one in cli_json(repo, "audit", "--show", "hosts")["hosts"] if one["allowed"]]
    assert (host["reason"], host["count"], host["sent"]) == ("model", 72, raw)
    archive = cli_json(repo, "export", "--output", tmp_path)["path"]
    alone = shutil.copy(result.log, tmp_path)
    assert sandreel.verify_log(alone).state == "incomplete"
    assert sandreel.replay_log(alone).divergence is None
    whole = file.read_bytes()
    file.write_bytes(gzip.compress(stored.replace("I will use", "I won't use").encode()))
    assert sandreel.verify_log(result.log).state == "altered"
    assert cli_json(repo, "ls")[0]["status"] == "damaged"
    assert cli_json(tmp_path, "verify", archive)["state"] == "sealed"
    file.write_bytes(whole)


async def test_claude_code_uses_its_last_paid_answer_and_goes_on_with_more_dollars(repo, model):
    tokens, own = Tokens(20_000, 0, 10_000), {"model": "claude-sonnet-4-6"}  # $0.21 each
    model.script = Script(steps=commits(12), tokens=tokens)
    with pytest.raises(BudgetError):
        await start("claude-code", repo, model, own, budget=Budget(usd=0.3))
    model.script = Script(command=None, closing=DONE, tokens=tokens)
    write(repo, {".sandreel/.env": f"ANTHROPIC_API_KEY={KEY}\n"})
    assert cli_json(repo, "resume", "--budget-usd", "0.5", fresh=True)["status"] == "completed"
    assert git(repo, "log", "--format=%s").splitlines()[:2] == ["Step 1", "Step 0"]
