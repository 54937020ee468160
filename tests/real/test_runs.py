"""The real CLIs through Sandreel, in real sandboxes. Only the model is scripted."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from sandreel import AgentError, AuthError, Supervision, run
from tests.support.clis import KEY, NAMES, installation, real_agent
from tests.support.engines import sandbox_named
from tests.support.mock_model import chunks
from tests.support.model import COMMIT, DONE, Script
from tests.support.repos import commit, git, write

pytestmark = pytest.mark.slow
# Longer than one argument may be, and full of what a shell or a CLI might take for its own.
PROMPT = (
    "-x \"Create\" 'hello.txt' `now` $HOME é\n" + "Then commit it, with care.\n" * 5000 + "End."
)
TOKEN = "q7w2e9r4t1y8u3i6o5p0a7s2d9f4g1h8"


def counts(usage):
    return usage.input_tokens, usage.cache_read_tokens, usage.output_tokens


def files_with(text, folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if text.encode() in path.read_bytes()]


@pytest.mark.parametrize("name", NAMES)
async def test_a_cli_commits_and_its_conversation_is_forked_and_resumed(name, repo, model):
    # The model blurts out a secret, so that it is in the conversation, and in pieces in the stream.
    model.script = Script(opening=f"The token is {TOKEN}, I see.")
    agent = real_agent(name, model.url, env={"DEPLOY_TOKEN": TOKEN})
    first = await run(cwd=repo, agent=agent, sandbox=sandbox_named("bubblewrap"), prompt=PROMPT)
    assert (first.status, first.warnings) == ("completed", [])
    assert model.heard(PROMPT)
    assert first.commits == [git(repo, "rev-parse", "main")]
    assert git(repo, "log", "-1", "--format=%s") == "Add hello.txt"
    assert (repo / "hello.txt").read_text() == "hello\n"
    assert counts(first.usage) == (200, 40, 20)
    assert first.usage.cost_usd == 0.00152 or first.usage.estimated
    assert "The token is [secret:DEPLOY_TOKEN" in first.text

    model.script = Script(command=None, closing=f"On the side. {DONE}")
    fork = await first.fork("A side line")
    assert model.heard(PROMPT)
    assert counts(fork.usage) == (100, 20, 10)

    model.script = Script(COMMIT.replace("hello", "again"))
    resumed = await first.resume("The main line")
    assert [model.heard(text) for text in (PROMPT, "main line", "side line")] == [True, True, False]
    assert (repo / "again.txt").exists()
    assert resumed.usage == first.usage

    model.script = Script(command=None)
    further = await fork.resume("Further")
    assert [model.heard(text) for text in (PROMPT, "main line", "side line")] == [True, False, True]
    assert further.usage == fork.usage
    piece = chunks(f"The token is {TOKEN}")[2]
    assert files_with(KEY, repo) == files_with(piece, repo) == []


async def test_a_cli_that_meets_429s_finishes_after_restarts(repo, model):
    model.script = Script(errors=2)
    result = await run(
        cwd=repo,
        agent=real_agent("codex", model.url),  # It does not try a 429 again by itself.
        sandbox=sandbox_named("bubblewrap"),
        prompt="Create hello.txt and commit it.",
        supervision=Supervision(backoff=0.1),
    )
    assert result.status == "completed"
    assert (repo / "hello.txt").exists()
    events = [json.loads(line) for line in result.log.read_bytes().splitlines()]
    ends = [event.get("failure") for event in events if event["type"] == "AgentFinished"]
    assert [failure and failure["kind"] for failure in ends] == ["rate_limit", "rate_limit", None]


async def test_a_refused_key_is_final_though_the_cli_exits_with_0(repo, model):
    model.script = Script(errors=1, status=401)
    agent, sandbox = real_agent("pi", model.url), sandbox_named("bubblewrap")
    with pytest.raises(AuthError, match="401"):
        await run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Hello")
    assert len(model.requests) == 1


@pytest.mark.in_engine
def test_claude_code_in_docker_from_the_command_line_to_a_replay(repo, model, tmp_path):
    claude = (installation() / "bin" / "claude").resolve()
    config = f"""
        sandbox = "docker"
        image = "{os.environ["SANDREEL_TEST_IMAGE"]}"
        model = "claude-opus-4-8"
        agent_options = {{ base_url = "{model.url}" }}
        sandbox_options = {{ network = "host", mounts = ["{claude}:/usr/local/bin/claude"] }}
    """
    prompt = "Create {{FILE}} on top of !`git log -1 --format=%s`, in !`pwd`.\n"
    commit(repo, {".sandreel/config.toml": config, "prompt.md": prompt}, "the set-up")
    write(repo, {".sandreel/.env": f"ANTHROPIC_API_KEY={KEY}\n"})
    model.script = Script(f"{COMMIT} && test -e /.dockerenv && echo in Docker with {KEY}")

    def sandreel(*arguments, **options):
        argv = [sys.executable, "-m", "sandreel", *arguments, "--json"]
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        assert KEY not in done.stdout + done.stderr
        return json.loads(done.stdout)

    result = sandreel("run", "prompt.md", "--arg", "FILE=hello.txt", cwd=repo)
    assert (result["status"], result["completion_signal"]) == ("completed", DONE)
    assert model.heard("Create hello.txt on top of the set-up, in /workspace.")
    assert model.heard("hello.txt\nin Docker with")
    assert KEY in model.requests[-1].headers.values()
    assert result["commits"] == [git(repo, "rev-parse", "main")]
    assert (repo / "hello.txt").read_text() == "hello\n"
    assert files_with(KEY, repo / ".sandreel" / "runs") == []

    (empty := tmp_path / "empty").mkdir()
    shutil.copy(result["log"], empty / "events.jsonl")
    nothing = {"PATH": str(empty), "DOCKER_HOST": f"unix://{empty}/none.sock"}
    replayed = sandreel("replay", "events.jsonl", cwd=empty, env=nothing)
    assert replayed["divergence"] is None
    assert (replayed["finished"], replayed["unchecked"]) == (True, 0)
    assert replayed["result"]["commits"] == result["commits"]


async def test_a_log_in_file_does_not_outlive_a_failed_run(repo, model):
    model.script = Script(errors=1, status=400)
    log_in = {"CODEX_AUTH_JSON": json.dumps({"OPENAI_API_KEY": TOKEN})}
    agent = real_agent("codex", model.url, key=None, env=log_in)
    with pytest.raises(AgentError, match="Bad request"):
        await run(cwd=repo, agent=agent, sandbox=sandbox_named("bubblewrap"), prompt="Hello")
    assert f"Bearer {TOKEN}" in model.requests[-1].headers.values()
    assert files_with(TOKEN, repo) == []
