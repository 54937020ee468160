"""What a run makes of its exchanges. A script stands in for the CLI, and the provider is ours."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import sandreel
from sandreel.actors.gateway import bodies
from tests.support.scenario import PRELUDE, cli_json, events

ASK = """ask() {
  curl -q -sS -d '{"model":"claude-opus-4-8"}' "$ANTHROPIC_BASE_URL/v1/messages?$1" >&2; }
"""
START = {"type": "message_start", "message": {"usage": {"input_tokens": 1000, "output_tokens": 1}}}
WORDS = {"type": "content_block_delta", "index": 0, "delta": {"text": "word" * 10}}


class Provider(BaseHTTPRequestHandler):
    """The query says how to answer."""

    held_until = None

    def log_message(self, *_):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        how = self.path.partition("?")[2]
        self.send_response(429 if how == "quota" else 200)
        self.send_header("Retry-After", "7200")
        self.end_headers()
        if how == "quota":
            return
        self.event(START)
        while how == "held" and not self.held_until.exists():
            time.sleep(0.05)
        for _ in range({"slow": 30, "pings": 300}.get(how, 3)):
            self.event({"type": "ping"} if how == "pings" else WORDS)
            time.sleep(0.1 * (how in ("slow", "pings")))
        if how != "cut":
            self.event({"type": "message_delta", "usage": {"output_tokens": 500}})

    def event(self, data):
        self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())


@pytest.fixture
def run(repo, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    server.handle_error = lambda *_: None  # A killed agent hangs up.
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()

    async def run(script, **options):
        program = tmp_path / "claude"
        program.write_text(f"#!/bin/sh\n{PRELUDE}{ASK}{script}\n")
        program.chmod(0o755)
        url, key = f"http://127.0.0.1:{server.server_port}", {"ANTHROPIC_API_KEY": "dummy-key"}
        agent = sandreel.claude_code(base_url=url, env=key)
        sandbox = sandreel.no_sandbox(env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
        try:
            return await sandreel.run(
                cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.", **options
            )
        except sandreel.RunError as error:
            return error.result

    yield run
    server.shutdown()
    server.server_close()


async def test_an_agent_that_understates_its_usage_is_stopped_all_the_same(run, repo):
    script = "for n in 1 2 3 4 5 6; do ask; done; fin $DONE 0.001"
    result = await run(script, budget=sandreel.Budget(tokens=4000))
    assert (result.error.kind, result.usage.tokens) == ("budget", 4500)
    assert result.usage.cost_usd == pytest.approx(3 * (1000 * 5 + 500 * 25) / 1e6)
    audit = cli_json(repo, "audit", "--show", "hosts")
    assert (audit["hosts"][0]["allowed"], audit["hosts"][0]["count"]) == (True, 3)
    (repo / ".sandreel/policy.toml").write_text("require_gateway = true")
    assert [one["rule"] for one in cli_json(repo, "audit", status=1)["findings"]] == ["no_gateway"]


async def test_a_stream_that_is_cut_is_counted_and_marked(run):
    usage = (await run("ask cut; fin $DONE")).usage
    assert (usage.input_tokens, usage.output_tokens, usage.partial) == (1000, 30, True)


async def test_an_answer_that_is_arriving_is_not_idleness(run):
    result = await run("ask slow 2>/dev/null; fin $DONE", idle_timeout=2)
    assert result.status == "completed" and events(result.log, "AnswerArriving")


async def test_pings_are_idleness(run):
    result = await run("ask pings 2>/dev/null; fin $DONE", idle_timeout=1)
    assert result.error.kind == "idle_timeout" and not events(result.log, "AnswerArriving")


async def test_a_long_retry_after_is_seen_though_the_cli_sleeps_in_silence(run):
    supervision = sandreel.Supervision(max_quota_wait=60)
    result = await run("ask quota; sleep 600", supervision=supervision)
    assert result.error.kind == "rate_limit"
    assert result.error.resets_at == pytest.approx(time.time() + 7200, abs=300)


async def test_open_requests_share_one_limit_of_memory(run, tmp_path, monkeypatch):
    monkeypatch.setattr(bodies, "MOST_BYTES", 150_000)
    (tmp_path / "long").write_text(json.dumps({"model": "m", "text": "x" * 100_000}))
    (tmp_path / "many").write_text(json.dumps({"model": "m", "list": [{}] * 2_000}))
    script = f"""cd {tmp_path}
        post() {{ curl -q -sN -d @$1 "$ANTHROPIC_BASE_URL/v1/messages?$2"; }}
        post many > parsed; post long > first
        until post long held > open; grep -q message_start open; do sleep 0.1; done &
        until grep -qs message_start open; do sleep 0.05; done
        post long > b; mv b beside; wait; fin $DONE"""
    monkeypatch.setattr(Provider, "held_until", tmp_path / "beside")
    assert (await run(script)).status == "completed"
    names = ("parsed", "first", "open", "beside")
    refused = ["too much memory" in (tmp_path / name).read_text() for name in names]
    assert refused == [True, False, False, True]
