"""After a fault of the provider's, each real CLI goes on where it was."""

import math
import time

import pytest

from sandreel import Budget, RunCancelled, Supervision, run
from sandreel.actors.supervisor.attempt import GO_ON
from sandreel.events.agent import AgentFinished
from sandreel.events.life import RestartScheduled
from tests.support.clis import KEY, NAMES, real_agent
from tests.support.engines import sandbox_named
from tests.support.mock_model import Tokens
from tests.support.model import Script
from tests.support.repos import git, write
from tests.support.scenario import cli_json, events
from tests.support.steps import Shell

pytestmark = pytest.mark.slow
# For each CLI, a refusal that it soon gives up on.
NO_RETRY = {"x-should-retry": "false", "retry-after-ms": "1", "retry-after": "0"}
DAILY = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Quota exceeded."}
DAILY["details"] = [
    {
        "@type": "type.googleapis.com/google.rpc.QuotaFailure",
        "violations": [{"quotaId": "GenerateRequestsPerDay"}],
    }
]
REFUSALS = {name: {"status": 429, "headers": NO_RETRY} for name in NAMES}
REFUSALS["claude-code"] = {"status": 503, "headers": NO_RETRY}
REFUSALS["gemini"] = {"status": 429, "body": {"error": DAILY}}


def work(file):
    return Shell(f"echo {file} >> {file} && git add {file} && git commit -m 'Add {file}'")


async def interrupted(name, repo, model, refusal, env=None, **options):
    steps = [work("a"), work("b"), Shell("echo draft >> c"), work("c")]
    model.script = Script(steps=steps, errors=math.inf, errors_after=3, **refusal)
    model.script.tokens = Tokens(10_000, 0, 2_000)

    def recover(record):
        if type(record.event) is AgentFinished:
            model.script.errors = 0

    result = await run(
        cwd=repo,
        agent=real_agent(name, model.url, env=env),
        sandbox=sandbox_named("bubblewrap"),
        prompt="Make three files.",
        supervision=Supervision(backoff=0.1),
        on_event=recover,
        **options,
    )
    assert (result.status, len(events(result.log, "AgentRequested"))) == ("completed", 2)
    assert git(repo, "log", "-3", "--format=%s").split("\n") == ["Add c", "Add b", "Add a"]
    assert [(repo / file).read_text() for file in "abc"] == ["a\n", "b\n", "draft\nc\n"]
    assert model.heard("Make three files.") and model.heard(GO_ON)
    assert len(model.replies) == 5
    assert (result.usage.input_tokens, result.usage.output_tokens) == (50_000, 10_000)
    return result


@pytest.mark.parametrize("name", NAMES)
async def test_a_cli_goes_on_from_its_commits_files_and_conversation(name, repo, model):
    await interrupted(name, repo, model, REFUSALS[name])


async def test_a_run_that_is_stopped_while_it_waits_resumes_its_conversation(repo, model):
    steps, refusal = [work("a"), work("b")], REFUSALS["claude-code"]
    model.script = Script(steps=steps, errors=math.inf, errors_after=1, **refusal)
    model.script.tokens = Tokens(10_000, 0, 2_000)
    write(repo, {".sandreel/.env": f"ANTHROPIC_API_KEY={KEY}\n"})

    def stop(record):
        if type(record.event) is RestartScheduled:
            [log] = repo.glob(".sandreel/runs/*/events.jsonl")
            log.with_name("stop").touch()

    with pytest.raises(RunCancelled) as stopped:
        await run(
            cwd=repo,
            agent=real_agent("claude-code", model.url),
            sandbox=sandbox_named("bubblewrap"),
            prompt="Make two files.",
            supervision=Supervision(backoff=300),
            on_event=stop,
        )
    model.script.errors = 0
    result = cli_json(repo, "resume", stopped.value.result.run_id)
    assert result["status"] == "completed"
    assert [(repo / file).read_text() for file in "ab"] == ["a\n", "b\n"]
    assert model.heard(GO_ON) and len(model.replies) == 3
    assert result["usage"]["cost_usd"] == pytest.approx(0.3)


async def test_claude_code_does_after_a_quota_wait_and_within_what_its_budget_has_left(repo, model):
    headers = NO_RETRY | {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": str(int(time.time()) + 15),
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
    }
    log_in = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "dummy-token-of-a-subscription"}
    refusal, budget = {"status": 429, "headers": headers}, Budget(usd=0.55)
    result = await interrupted("claude-code", repo, model, refusal, log_in, budget=budget)
    assert events(result.log, "QuotaParked")
    assert result.usage.cost_usd == pytest.approx(0.5)
