"""Each real CLI through a long job, a hang, a spent quota and a full context."""

import json
import math
import time
from importlib import import_module

import pytest

import sandreel
from sandreel.actors.agent.protocol import Thinking
from sandreel.events.life import QuotaParked
from sandreel.replay.model.activities import ToolCall
from tests.actors.git.harness import land
from tests.real.test_spending import assert_counted_and_priced
from tests.support.clis import AS_USUAL, KEY, NAMES, installation, real_agent
from tests.support.engines import sandbox_named
from tests.support.jobs import MODULES, SUBJECTS, run_long_job
from tests.support.model import Script
from tests.support.read_model import begun, updates_of
from tests.support.repos import commit, git
from tests.support.scenario import events, scripted
from tests.support.steps import Call, Shell
from tests.support.stored_logs import store_if_asked

pytestmark = pytest.mark.slow
every_cli = pytest.mark.parametrize("name", NAMES)


async def run(repo, agent, **options):
    sandbox = options.pop("sandbox", None) or sandbox_named("bubblewrap")
    return await sandreel.run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.", **options)


async def failure_of(repo, agent, **options):
    with pytest.raises(sandreel.RunError) as caught:
        await run(repo, agent, **options)
    return caught.value.result


def error(message, status=400, **more):
    """A body that each dialect's client can read."""
    fields = {"type": "invalid_request_error", "message": message, **more}
    return Script(errors=math.inf, status=status, body={"type": "error", "error": fields})


def assert_the_views_tell_the_job(name, log):
    updates = updates_of(log)
    calls = begun(updates, ToolCall)
    assert all(call.input and call.output is not None and call.result for call in calls)
    edits = [edit for call in calls for edit in call.input.edits]
    assert [edit.path.rpartition("/")[2] for edit in edits[::2]] == [f"{m}.sh" for m in MODULES]
    if name != "codex":  # Its stream names the files only.
        assert (edits[0].old, edits[1].old) == (None, "  echo $(($1 + 1))")
        assert "$1 + 1" in edits[0].new and edits[1].new == "  echo $(($1 * 2))"
    thoughts = [update.text for update in updates if isinstance(update, Thinking)]
    assert ("It must double." in thoughts) == (name not in ("gemini", "opencode"))
    shown = ["cat *.sh | wc -l > review.txt"] if name in ("claude-code", "copilot") else []
    assert [call.text for call in calls if call.subagent] == shown


def assert_the_key_stayed_with_the_gateway(repo, log, model):
    assert int((repo / "keys.txt").read_text()) == 0 < int((repo / "placeholders.txt").read_text())
    assert all(KEY in str(one.headers) for one in model.requests)
    assert "placeholder" not in str([one.headers for one in model.requests])
    assert len(events(log, "ExchangeEnded")) >= len(model.requests)
    assert not events(log, "ConnectionAllowed")


@every_cli
async def test_a_long_job_lands_finds_no_key_and_only_its_last_words_complete_it(name, repo, model):
    options = {"hooks": ["sleep 600 &"], "budget": sandreel.Budget(usd=5)}
    result = await run_long_job(name, repo, model, **options)
    assert (result.status, result.warnings) == ("completed", [])
    assert git(repo, "log", "--reverse", "--format=%s").splitlines()[-4:] == SUBJECTS
    assert all("$1 * 2" in (repo / f"{module}.sh").read_text() for module in MODULES)
    assert (repo / "review.txt").read_text().strip() == "9"
    assert any("subagent is done" in reply.text for reply in model.replies) == (name != "pi")
    assert "subagent is done" not in result.text and "It must double" not in result.text
    assert len(events(result.log, "SignalSeen")) == 1
    calls = [event["id"] for event in events(result.log, "ToolCalled")]
    assert len(calls) >= 14
    assert sorted(calls) == sorted(event["id"] for event in events(result.log, "ToolFinished"))
    speakers = [model.script.speaker(json.dumps(one.history)) for one in model.requests]
    assert speakers.count(model.script) == len(model.script.steps) + 1  # None was sent twice.
    assert_the_key_stayed_with_the_gateway(repo, result.log, model)
    assert_the_views_tell_the_job(name, result.log)
    assert_counted_and_priced(name, result.usage, model)
    assert result.usage.estimated == (name in ("codex", "gemini", "copilot"))
    store_if_asked(name, result.log, repo)


SERVER = {"command": "/no/such/server", "args": []}
MCP = json.dumps({"mcpServers": {"tracker": SERVER}})
OPENCODE = {"mcp": {"tracker": {"type": "local", "command": ["/no/such/server"]}}}
PROJECT_SETTINGS = {
    "claude-code": {".mcp.json": MCP},
    "codex": {".codex/config.toml": '[mcp_servers.tracker]\ncommand = "/no/such/server"\n'},
    "gemini": {".gemini/settings.json": MCP},
    "opencode": {"opencode.json": json.dumps(OPENCODE)},
    "pi": {".pi/mcp.json": MCP},
    "copilot": {".mcp.json": MCP},
}


def assert_the_projects_settings_and_path_held(name, repo, result):
    assert "/opt/own/bin" in git(repo, "show", f"{result.saved_ref}:path.txt")
    assert git(repo, "show", f"{result.saved_ref}:log.txt") == "[]"
    [warning] = [warning for warning in result.warnings if "MCP" in warning]
    assert "tracker" in warning or name == "gemini"


@every_cli
async def test_a_tool_hangs_under_the_projects_settings_is_killed_and_its_work_kept(
    name, repo, model
):
    commit(repo, PROJECT_SETTINGS[name], "Add the settings")
    notes = 'echo "$PATH" > path.txt; echo "[$RUST_LOG]" > log.txt; echo half > half.txt'
    model.script = Script(f"{notes}; echo partial output; sleep 600")
    env = {"PATH": f"/opt/own/bin:{installation()}/bin:/usr/bin:/bin"}
    agent = real_agent(name, model.url, env=AS_USUAL)
    result = await failure_of(repo, agent, tool_timeout=4, env=env)
    assert result.error.kind == "idle_timeout"
    [killed] = events(result.log, "IdleKilled")
    assert killed["tool"] and killed["seconds"] == 4
    assert "I will create the file" in result.text
    assert git(repo, "show", f"{result.saved_ref}:half.txt") == "half"
    assert_counted_and_priced(name, result.usage, model)
    assert_the_projects_settings_and_path_held(name, repo, result)
    # What a CLI writes to those settings by itself, as OpenCode does, must not hold the work back.
    assert await land(repo, git(repo, "rev-parse", result.saved_ref)) == "moved"


async def test_claude_codes_heartbeats_do_not_put_off_the_kill(repo, model):
    """A model that stalls mid-answer. Claude Code passes its pings on, every 10 s."""
    model.script = Script(command=None, stalls=True)
    agent = real_agent("claude-code", model.url, args=["--include-partial-messages"])
    budget = sandreel.Budget(seconds=60)
    result = await failure_of(repo, agent, idle_timeout=13, budget=budget)
    assert result.error.kind == "idle_timeout"
    assert '{"type":"ping"}' in "".join(
        e.get("text", "") for e in events(result.log, "CommandOutput")
    )


async def test_claude_codes_tool_is_killed_by_a_timeout_longer_than_its_heartbeat(repo, model):
    hang = Call("Bash", {"command": "echo partial output; sleep 600", "timeout": 600_000})
    model.script = Script(steps=[hang])
    budget = sandreel.Budget(seconds=150)
    agent = real_agent("claude-code", model.url)
    result = await failure_of(repo, agent, tool_timeout=40, budget=budget)
    assert result.error.kind == "idle_timeout"
    assert [(e["tool"], e["seconds"]) for e in events(result.log, "IdleKilled")] == [("Bash", 40)]
    printed = "".join(e.get("text", "") for e in events(result.log, "CommandOutput"))
    assert '"heartbeat":true' in printed


async def test_claude_codes_background_task_is_an_open_tool(repo, model):
    task = Call("Bash", {"command": "sleep 600", "run_in_background": True})
    model.script = Script(steps=[task, Shell("true")], stalls=True)
    result = await failure_of(repo, real_agent("claude-code", model.url), tool_timeout=4)
    assert [(e["tool"], e["seconds"]) for e in events(result.log, "IdleKilled")] == [("Bash", 4)]


def spent_quota(name, until):
    """What each CLI's usual provider answers, and the agent's settings for it."""
    if name == "claude-code":
        limit = {"status": "rejected", "reset": str(until), "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{key}": value for key, value in limit.items()}
        subscriber = {"key": None, "env": {"CLAUDE_CODE_OAUTH_TOKEN": "dummy-token"}}
        return Script(errors=math.inf, headers=headers), subscriber
    if name == "codex":
        script = error("Spent", 429, type="usage_limit_reached", plan_type="plus", resets_at=until)
        return script, {"env": {"TZ": "NST3:30"}}
    words = "You have exhausted your capacity on this model. Your quota will reset after 2h0m0s."
    script = error(words, 429, code=429 if name == "gemini" else "rate_limit_exceeded")
    script.headers = {"Retry-After": "7200"}
    return script, {}


@every_cli
async def test_a_spent_quota_falls_back_when_its_reset_is_too_far_off(name, repo, model):
    until = int(time.time()) + 7200
    model.script, settings = spent_quota(name, until)
    supervision = sandreel.Supervision(max_quota_wait=3600, fallback=[scripted("fin $DONE")])
    result = await run(repo, real_agent(name, model.url, **settings), supervision=supervision)
    assert result.status == "completed"
    failure = events(result.log, "AgentFinished")[0]["failure"]
    assert failure["kind"] == "rate_limit"
    assert until <= failure["resets_at"] < until + 300


async def test_opencode_asleep_on_a_retry_after_is_waited_for(repo, model):
    # A short `idle_timeout` would do, were it not for OpenCode's slow start on a busy machine.
    # This stays set for the replay afterwards. The process runs no other test.
    import_module("sandreel.actors.agent.adapters.opencode")._LONGEST_BACKOFF = 3
    model.script = Script(errors=math.inf, headers={"Retry-After": "7200"}, errors_after=1)

    def stop_at_the_wait(record):
        if isinstance(record.event, QuotaParked):
            (log,) = repo.glob(".sandreel/runs/*/events.jsonl")
            log.with_name("stop").touch()

    agent = real_agent("opencode", model.url)
    result = await failure_of(repo, agent, on_event=stop_at_the_wait)
    assert result.status == "cancelled"
    assert events(result.log, "QuotaParked") and not events(result.log, "IdleKilled")


TOO_LONG = {
    "codex": ("Your input exceeds the context window of this model.", "context_length_exceeded"),
    "copilot": ("This model's maximum context length is 128000 tokens.", "context_length_exceeded"),
    "gemini": ("The input token count (2000000) exceeds the maximum number of tokens.", 400),
}


@every_cli
async def test_a_prompt_that_is_too_long_is_named(name, repo, model):
    words, code = TOO_LONG.get(name, ("prompt is too long: 210000 tokens > 200000 maximum", None))
    model.script = error(words, code=code)
    result = await failure_of(repo, real_agent(name, model.url))
    assert result.error.kind == "context"


async def test_a_spent_account_is_named_though_its_status_is_400_or_429(repo, model):
    for name, script in {
        "claude-code": error("You have reached your specified API usage limits."),
        "codex": error("No credit", 429, type="insufficient_quota", code="insufficient_quota"),
    }.items():
        model.script = script
        assert (await failure_of(repo, real_agent(name, model.url))).error.kind == "auth", name
