"""The real CLIs through Sandreel, in real sandboxes. Only the model is scripted."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from sandreel import AgentError, Supervision, run
from tests.support.clis import KEY, installation, real_agent
from tests.support.engines import sandbox_named
from tests.support.model import COMMIT, DONE, Script
from tests.support.repos import commit, git, write

pytestmark = pytest.mark.slow
TOKEN = "q7w2e9r4t1y8u3i6o5p0a7s2d9f4g1h8"


def files_with(text, folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if text.encode() in path.read_bytes()]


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
