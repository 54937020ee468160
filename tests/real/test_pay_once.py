"""After a fault of the provider's, each real CLI goes on where it was, and can be forked."""

import math
import time

import pytest

from sandreel import Budget, RunCancelled, Supervision, run
from sandreel.actors.supervisor.attempt import GO_ON
from sandreel.events.agent import AgentFinished
from sandreel.events.life import RestartScheduled
from tests.real.test_runs import TOKEN, files_with
from tests.real.test_spending import cost, counts
from tests.support.clis import KEY, NAMES, real_agent
from tests.support.engines import sandbox_named
from tests.support.mock_model import Tokens, chunks
from tests.support.model import COMMIT, DONE, Script
from tests.support.repos import git, write
from tests.support.scenario import cli_json, events
from tests.support.steps import Shell

pytestmark = pytest.mark.slow
# Longer than one argument may be, and full of what a shell or a CLI might take for its own.
PROMPT = (
    "-x \"Make\" 'three files' `now` $HOME é\n" + "Then commit it, with care.\n" * 5000 + "End."
)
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


async def interrupted(name, repo, model, refusal, env=None, prompt="Go.", **options):
    steps = [work("a"), work("b"), Shell("echo draft >> c"), work("c")]
    # The model blurts out a secret, so that it is in the conversation, and in pieces in the stream.
    steps[-1].say = f"The token is {TOKEN}, I see."
    model.script = Script(steps=steps, errors=math.inf, errors_after=3, **refusal)
    model.script.tokens = Tokens(10_000, 0, 2_000)

    def recover(record):
        if type(record.event) is AgentFinished:
            model.script.errors = 0

    result = await run(
        cwd=repo,
        agent=real_agent(name, model.url, env={"DEPLOY_TOKEN": TOKEN, **(env or {})}),
        sandbox=sandbox_named("bubblewrap"),
        prompt=prompt,
        supervision=Supervision(backoff=0.1),
        on_event=recover,
        **options,
    )
    assert (result.status, len(events(result.log, "AgentRequested"))) == ("completed", 2)
    assert git(repo, "log", "-3", "--format=%s").split("\n") == ["Add c", "Add b", "Add a"]
    assert [(repo / file).read_text() for file in "abc"] == ["a\n", "b\n", "draft\nc\n"]
    assert model.heard(prompt) and model.heard(GO_ON)
    assert len(model.replies) == 5
    assert (result.usage.input_tokens, result.usage.output_tokens) == (50_000, 10_000)
    assert result.commits == git(repo, "rev-list", "--reverse", "-3", "main").split()
    assert "The token is [secret:DEPLOY_TOKEN" in result.text
    return result


@pytest.mark.parametrize("name", NAMES)
async def test_a_conversation_goes_on_after_a_fault_and_is_forked_and_resumed(name, repo, model):
    first = await interrupted(name, repo, model, REFUSALS[name], prompt=PROMPT)

    model.script = Script(command=None, closing=f"On the side. {DONE}")
    fork = await first.fork("A side line")
    assert model.heard(PROMPT)
    assert counts(fork.usage) == (100, 20, 10)

    model.script = Script(COMMIT)
    resumed = await first.resume("The main line")
    assert [model.heard(text) for text in (PROMPT, "main line", "side line")] == [True, True, False]
    assert (resumed.status, resumed.warnings) == ("completed", [])
    assert resumed.commits == [git(repo, "rev-parse", "main")]
    assert git(repo, "log", "-1", "--format=%s") == "Add hello.txt"
    assert (repo / "hello.txt").read_text() == "hello\n"
    assert counts(resumed.usage) == (200, 40, 20)
    assert resumed.usage.cost_usd == pytest.approx(cost(name, (200, 40, 20)))
    assert resumed.usage.estimated == first.usage.estimated and not resumed.usage.partial

    model.script = Script(command=None)
    further = await fork.resume("Further")
    assert [model.heard(text) for text in (PROMPT, "main line", "side line")] == [True, False, True]
    assert further.usage == fork.usage
    piece = chunks(f"The token is {TOKEN}")[2]
    assert files_with(KEY, repo) == files_with(piece, repo) == []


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
    result = cli_json(repo, "resume", stopped.value.result.run_id, fresh=True)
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
