"""The key stays on the host. A script stands in for the CLI, to send what no real one would."""

import json
import os

import pytest

import sandreel
from sandreel.actors.agent.adapters.keys import known_keys
from sandreel.actors.gateway import dialects
from sandreel.api.launch.gateway import settle
from sandreel.api.settings.environment import gather
from tests.support.scenario import PRELUDE, events
from tests.support.servers import check_certificates_as_new_pythons_do, home_made, serving

KEY = "sk-the-real-key-0123456789"
ASK = """ask() { path=$1; shift
  curl -q -sS -i -d '{"model":"m"}' "$@" "$ANTHROPIC_BASE_URL$path" >> "$OUT" 2>&1; }
"""


@pytest.fixture
def run(repo, tmp_path):
    async def run(script, base_url, **options):
        program, out = tmp_path / "bin" / "claude", tmp_path / "out"
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\nOUT={out}\n{PRELUDE}{ASK}{script}\ntrue")
        program.chmod(0o755)
        out.write_text("")
        (repo / ".sandreel").mkdir(exist_ok=True)
        (repo / ".sandreel/.env").write_text(f"ANTHROPIC_API_KEY={KEY}\nALIAS={KEY}\n")
        sandbox = sandreel.no_sandbox(env={"PATH": f"{program.parent}:{os.environ['PATH']}"})
        agent = sandreel.claude_code(base_url=base_url)
        result = await sandreel.run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.", **options)
        return result, out.read_text()

    return run


async def test_the_credential_is_always_the_real_one_and_no_command_has_it(run, server, tmp_path):
    script = """env >> "$OUT"; ask /v1/messages -H "x-api-key: $ANTHROPIC_API_KEY"
        ask '/v1/messages?key=stranger&beta=true' -H 'Authorization: Bearer stranger'"""
    hooks = [sandreel.Hook(f"env > {tmp_path}/host", where="host"), f"env >> {tmp_path}/out"]
    _, out = await run(script, f"{server.url}/base", hooks=hooks)
    assert out.count("SANDREEL_SCRATCH=") == 2 and KEY not in out
    assert KEY in (tmp_path / "host").read_text()
    assert [one.path for one in server.heard] == [
        "/base/v1/messages",
        "/base/v1/messages?beta=true",
    ]
    assert [one.headers["x-api-key"] for one in server.heard] == [KEY, KEY]
    assert "stranger" not in str(server.heard)


async def test_a_route_serves_only_the_models_own_paths_and_only_its_own_run(run, server, tmp_path):
    paths = ("/v1/files", "/v1/messages/batches", "/v1/messages/../files", "/v1/messages -X PUT")
    script = [f"ask {path} --path-as-is" for path in paths]
    script.append(f'echo "${{ANTHROPIC_BASE_URL##*/}}" > {tmp_path}/token')
    result, out = await run("\n".join(script), server.url)
    assert server.connections == 0 and out.count("HTTP/1.1 403") == len(paths)
    assert {one["reason"] for one in events(result.log, "ExchangeRefused")} == {"path"}

    script = f"""ANTHROPIC_BASE_URL=${{ANTHROPIC_BASE_URL%/*}}
        ask "/$(cat {tmp_path}/token)/v1/messages"; ask /v1/messages
        curl -q -sS -i --proxy "$ANTHROPIC_BASE_URL" --noproxy '' {server.url} >> "$OUT" """
    _, out = await run(script, server.url)
    assert server.connections == 0 and out.count("HTTP/1.1 403") == 3


async def test_a_url_on_a_command_line_is_not_enough_to_use_the_key(repo, server, tmp_path):
    program, out = tmp_path / "bin" / "codex", tmp_path / "out"
    program.parent.mkdir()
    program.write_text(f"""#!/bin/sh
        url=$(echo "$*" | grep -o 'http://127[^"]*')
        for key in guessed "$OPENAI_API_KEY"; do
          curl -q -sS -o /dev/null -w '%{{http_code}} ' -d '{{"model":"m"}}' \\
            -H "Authorization: Bearer $key" "$url/responses" >> {out}
        done
        echo '{{"type":"turn.completed"}}'""")
    program.chmod(0o755)
    (repo / ".sandreel").mkdir(exist_ok=True)
    (repo / ".sandreel/.env").write_text(f"OPENAI_API_KEY={KEY}\n")
    sandbox = sandreel.no_sandbox(env={"PATH": f"{program.parent}:{os.environ['PATH']}"})
    agent = sandreel.codex(base_url=server.url)
    await sandreel.run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.")
    assert out.read_text().split() == ["401", "200"]
    assert len(server.heard) == 1 and KEY in str(server.heard[0].headers.items())


async def test_the_providers_fault_reaches_the_cli_as_it_came(run, server):
    server.status, server.headers, server.body = 529, {"Retry-After": "1"}, b"Overloaded, truly"
    _, out = await run("ask /v1/messages", server.url)
    assert "HTTP/1.1 529" in out and "Retry-After: 1" in out and out.endswith("Overloaded, truly")


async def test_a_refusal_that_quotes_the_key_does_not_bring_it_in(run, server):
    server.status, server.body = 401, f"Received API key {KEY}, which is blocked".encode()
    server.headers = {"WWW-Authenticate": f"Bearer {KEY}"}
    _, out = await run("ask /v1/messages", server.url)
    assert KEY not in out and out.endswith(f"key {'*' * len(KEY)}, which is blocked")


async def test_this_machines_proxy_and_certificates_apply(run, company, tmp_path, monkeypatch):
    check_certificates_as_new_pythons_do(monkeypatch)
    certificate = home_made(tmp_path / "model.pem", "model.test")
    with serving(certificate=certificate) as model:
        company.tunnel_to = model.server_address
        _, out = await run("ask /v1/messages", "https://model.test")
        assert "502" in out and "CERTIFICATE_VERIFY_FAILED" in out and not model.heard
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(certificate))
        script = 'ask /v1/messages; say "$HTTPS_PROXY"; echo " $HTTPS_PROXY" >> "$OUT"'
        result, out = await run(script, "https://model.test")
    assert (
        f"served {os.environ['HTTPS_PROXY']}" in out and model.heard[0].headers["x-api-key"] == KEY
    )
    assert "word-of-the-proxy" not in result.log.read_text()
    assert {one.path for one in company.heard} == {"model.test:443"}


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
async def test_certificates_that_cannot_be_loaded_are_named(run, variable, tmp_path, monkeypatch):
    (empty := tmp_path / "empty.pem").touch()
    monkeypatch.setenv(variable, str(empty))
    _, out = await run("ask /v1/messages", "https://127.0.0.1:1")
    assert f"{variable} {empty} cannot be loaded: it is empty" in out


async def test_a_body_that_is_odd_ends_no_run(run, server):
    bodies = ('{"model":"\\ud800"}', '{"tools":[],"tools":[]}', "[]", "\xff")
    send = 'curl -q -s -i "$ANTHROPIC_BASE_URL/v1/messages" >> "$OUT" -d'
    _, out = await run("\n".join(f"{send} '{body}'" for body in bodies), server.url)
    assert len(server.heard) == 1 and out.count("HTTP/1.1 400") == 3


def settled(tmp_path, *agents, **env):
    sandbox = sandreel.no_sandbox()
    return settle(agents, sandbox, gather(tmp_path, agents, sandbox, env, (), trusted=False))


@pytest.mark.parametrize(
    ("agent", "variable", "upstream"),
    [
        (sandreel.claude_code(), "ANTHROPIC_AUTH_TOKEN", "https://api.anthropic.com"),
        (sandreel.codex(), "OPENAI_API_KEY", "https://api.openai.com/v1"),
        (sandreel.gemini(), "GEMINI_API_KEY", "https://generativelanguage.googleapis.com"),
        (sandreel.opencode("groq/m"), "GROQ_API_KEY", "https://api.groq.com/openai/v1"),
        (sandreel.pi(), "OPENAI_API_KEY", "https://api.openai.com/v1"),
        (sandreel.copilot(base_url="https://a.test"), "COPILOT_PROVIDER_API_KEY", "https://a.test"),
        (
            sandreel.claude_code(env={"ANTHROPIC_BASE_URL": "https://a.test"}),
            "ANTHROPIC_API_KEY",
            "https://a.test",
        ),
    ],
)
def test_an_api_key_is_held(agent, variable, upstream, tmp_path):
    found = settled(tmp_path, agent, **{variable: KEY})
    (held,) = found.routes
    assert (held.route.upstream, held.keys) == (upstream, {variable: KEY})
    assert (found.common, found.per_agent) == ({}, ({},))


@pytest.mark.parametrize(
    ("agent", "env", "credential", "host"),
    [
        (sandreel.claude_code(), {"CLAUDE_CODE_OAUTH_TOKEN": KEY}, "login", "api.anthropic.com"),
        (sandreel.codex(), {"CODEX_AUTH_JSON": "{}"}, "login", "chatgpt.com"),
        (sandreel.copilot(), {"COPILOT_GITHUB_TOKEN": KEY}, "login", "*.githubcopilot.com"),
        (
            sandreel.claude_code(),
            {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"},
            "cloud",
            "bedrock-runtime.eu-west-1.amazonaws.com",
        ),
        (sandreel.command("own"), {"OPENAI_API_KEY": KEY}, "own", "api.openai.com:443"),
    ],
)
def test_any_other_credential_stays_with_the_cli(agent, env, credential, host, tmp_path):
    found = settled(tmp_path, agent, **env)
    (access,) = found.spec.access
    assert (access.credential, found.routes, found.per_agent) == (credential, (), (env,))
    assert host in access.hosts


def test_an_unused_log_in_is_withheld_too_and_a_dummy_key_takes_no_other_variable(tmp_path):
    env = {"ANTHROPIC_API_KEY": "local", "CLAUDE_CODE_OAUTH_TOKEN": KEY, "STAGE": "local"}
    assert settled(tmp_path, sandreel.claude_code(), **env).per_agent == ({"STAGE": "local"},)


def test_a_cli_with_a_log_in_does_not_get_the_key_that_is_held_for_its_fallback(tmp_path):
    env = {"CLAUDE_CODE_OAUTH_TOKEN": "token", "OPENAI_API_KEY": KEY, "ALIAS": KEY}
    found = settled(tmp_path, sandreel.claude_code(), sandreel.codex(), **env)
    assert KEY not in str((found.common, found.per_agent))
    assert (found.common | found.per_agent[0])["CLAUDE_CODE_OAUTH_TOKEN"] == "token"


def test_a_key_is_taken_out_of_a_longer_value(tmp_path):
    env = {"ANTHROPIC_API_KEY": f"{KEY} ", "SETTINGS": f'{{"key": "{KEY}", "n": 1}}'}
    found = settled(tmp_path, sandreel.claude_code(), **env)
    assert found.common == found.per_agent[0] == {"SETTINGS": '{"key": "withheld", "n": 1}'}


def test_a_command_that_takes_over_gets_the_key_that_was_held_for_another(tmp_path):
    found = settled(
        tmp_path, sandreel.claude_code(), sandreel.command("own"), ANTHROPIC_API_KEY=KEY
    )
    assert (found.common, found.per_agent) == ({}, ({}, {"ANTHROPIC_API_KEY": KEY}))


@pytest.mark.parametrize(
    "hosted",
    [
        {"type": "web_search_20250305", "name": "web_search"},
        {"type": "web_fetch_20250910"},
        {"type": "web_search", "external_web_access": True},
        {"type": "mcp", "server_url": "https://a.test"},
        {"googleSearch": {}},
        {"url_context": {}},
    ],
    ids=json.dumps,
)
def test_a_hosted_tool_is_told_from_the_clis_own(hosted):
    own = [{"name": "mcp__web_search"}, {"type": "function", "name": "web_search"}]
    body = {"model": "m", "tools": [hosted, *own], "mcp_servers": [{"url": "https://a.test"}]}
    assert len(dialects.hosted_tools(body)) == 2
    assert dialects.without_hosted_tools(body) == {"model": "m", "tools": own}


@pytest.mark.parametrize(
    ("agent", "own", "gets"),
    [
        (sandreel.claude_code(), "ANTHROPIC_API_KEY", set()),
        (sandreel.claude_code(), "CLAUDE_CODE_OAUTH_TOKEN", {"CLAUDE_CODE_OAUTH_TOKEN"}),
        (sandreel.claude_code(), "CLAUDE_CODE_USE_BEDROCK", {"CLAUDE_CODE_USE_BEDROCK"}),
        (sandreel.command("own"), "XAI_API_KEY", {"XAI_API_KEY", "GROQ_API_KEY", "PI_AUTH_JSON"}),
    ],
)
def test_keys_of_other_agents_in_dotenv_stay_outside_unless_named(agent, own, gets, tmp_path):
    values = {name: f"{name}-{KEY}" for name in (own, "GROQ_API_KEY", "PI_AUTH_JSON", "STAGE")}
    (tmp_path / ".sandreel").mkdir()
    (tmp_path / ".sandreel/.env").write_text("".join(f"{k}={v}\n" for k, v in values.items()))
    sandbox = sandreel.no_sandbox()

    def inside(**env):
        found = settle([agent], sandbox, gather(tmp_path, [agent], sandbox, env, ()))
        return values.keys() & found.common, values.keys() & (found.common | found.per_agent[0])

    assert inside() == ({"STAGE", own} - known_keys(), {"STAGE", *gets})
    assert all("GROQ_API_KEY" in names for names in inside(GROQ_API_KEY=values["GROQ_API_KEY"]))
