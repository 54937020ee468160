"""Each real CLI through the Gateway. The long job of test_jobs.py also searches for the key."""

import base64
import json

import pytest

import sandreel
from tests.support.clis import KEY, NAMES, key_variable, plain_agent, quick, real_agent
from tests.support.engines import sandbox_named
from tests.support.model import COMMIT, DONE, Script
from tests.support.repos import commit, write
from tests.support.scenario import events
from tests.support.servers import home_made, serving
from tests.support.steps import Call, Shell

pytestmark = pytest.mark.slow


async def run(repo, agent, sandbox=None, **options):
    sandbox = sandbox or sandbox_named("bubblewrap")
    return await sandreel.run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.", **options)


# Copilot has words of its own for a 401, and shows the vendor's for a 400.
@pytest.mark.parametrize(("name", "status"), [*((name, 401) for name in NAMES), ("copilot", 400)])
async def test_the_vendors_api_gets_the_key_and_a_bad_one_is_not_restarted(
    name, status, repo, tmp_path, monkeypatch
):
    """This machine's proxy leads to a server of the test's, which stands in for the vendor's."""
    host, path = {
        "codex": ("api.openai.com", "/v1/responses"),
        "gemini": ("generativelanguage.googleapis.com", "/v1beta/models/gemini-2.5-pro:"),
        "copilot": ("model.test", "/v1/chat/completions"),
    }.get(name, ("api.anthropic.com", "/v1/messages"))
    words, kind = "The vendor says no.", "auth" if status == 401 else "agent"
    refusal = {"code": "invalid_api_key" if status == 401 else 400, "message": words}
    if name == "gemini":
        status, refusal = 400, {"code": 400, "message": f"API key not valid. {words}"}
    certificate = home_made(tmp_path / "vendor.pem", host)
    with serving(certificate=certificate) as vendor, serving("127.0.0.1") as proxy:
        proxy.tunnel_to, vendor.status = vendor.server_address, status
        vendor.body = json.dumps({"type": "error", "error": refusal}).encode()
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setenv(key_variable(name), KEY)
        own = f"https://{host}" if name == "copilot" else None
        agent = plain_agent(name, own, env={"CLAUDE_CODE_MAX_RETRIES": "0", **quick(name)})
        with pytest.raises(sandreel.RunError) as caught:
            await run(repo, agent)
    assert {one.path for one in proxy.heard} == {f"{host}:443"}
    assert all(one.path.startswith(path) and KEY in str(one.headers) for one in vendor.heard)
    assert words in str(caught.value) or (name, status) == ("copilot", 401)
    assert caught.value.result.error.kind == kind
    assert isinstance(caught.value, sandreel.AuthError) == (kind == "auth")
    assert len(events(caught.value.result.log, "AgentFinished")) == 1
    if name == "pi":  # It exits with 0 all the same.
        assert len(vendor.heard) == 1 and "401" in str(caught.value)


@pytest.mark.parametrize("name", ["claude-code", "codex"])  # A URL in a variable, and in argv.
async def test_without_a_sandbox_the_key_stays_with_the_gateway_too(name, repo, model):
    model.script = Script(f"env > env.txt; git add env.txt; {COMMIT}")
    agent = real_agent(name, model.url, env={"OPENCODE_CONFIG_CONTENT": '{"share": "disabled"}'})
    if name == "claude-code":  # As root, it refuses to skip its questions.
        agent = real_agent(name, model.url, permission_mode="dontAsk", args=["--allowedTools=Bash"])
    result = await run(repo, agent, sandbox_named("none"))
    assert (result.status, result.warnings) == ("completed", [])
    assert "PATH=" in (repo / "env.txt").read_text() and KEY not in (repo / "env.txt").read_text()
    assert len(model.requests) == 2 and all(KEY in str(one.headers) for one in model.requests)


@pytest.mark.parametrize("is_open", [False, True])
async def test_codex_keeps_the_providers_search_only_on_an_open_network(is_open, repo, model):
    agent = real_agent("codex", model.url, args=["--config", 'web_search="live"'])
    await run(repo, agent, sandbox_named("bubblewrap", **({"network": True} if is_open else {})))
    kinds = {tool["type"] for tool in model.requests[0].body["tools"]}
    assert "function" in kinds and ("web_search" in kinds) == is_open


async def test_claude_codes_search_is_refused_and_the_user_is_told(repo, model):
    model.script = Script(steps=[Call("WebSearch", {"query": "anything"})], closing=DONE)
    result = await run(repo, real_agent("claude-code", model.url))
    (warning,) = result.warnings
    assert "withheld the provider's web_search" in warning and model.heard("withheld")


PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
VIEWERS = {
    "claude-code": ("Read", "file_path"),
    "codex": ("view_image", "path"),
    "gemini": ("read_file", "file_path"),
    "opencode": ("read", "filePath"),
    "pi": ("read", "path"),
}
"""Copilot sends the scripted model no image, even on an open network."""


@pytest.mark.parametrize("name", VIEWERS)
async def test_an_image_from_the_workspace_is_not_taken_for_a_link(name, repo, model):
    commit(repo, {"red.png": base64.b64decode(PIXEL)})
    tool, argument = VIEWERS[name]
    steps = [Call(tool, {argument: "/workspace/red.png"}), Shell(COMMIT)]
    model.script = Script(steps=steps, closing=DONE)
    result = await run(repo, real_agent(name, model.url))
    assert (result.status, result.warnings) == ("completed", [])
    assert (repo / "hello.txt").exists()
    assert PIXEL in json.dumps(model.requests[-1].body)


async def test_a_subscription_tunnels_to_its_vendor_with_its_own_token(
    repo, model, tmp_path, monkeypatch
):
    certificate = home_made(tmp_path / "vendor.pem", "api.anthropic.com")
    write(repo, {"vendor.pem": certificate.read_text()})
    env = {"CLAUDE_CODE_OAUTH_TOKEN": "dummy-token", "NODE_EXTRA_CA_CERTS": "/workspace/vendor.pem"}
    with serving(certificate=certificate) as vendor, serving("127.0.0.1") as proxy:
        proxy.tunnel_to, vendor.status = vendor.server_address, 400
        vendor.body = json.dumps({"error": {"message": "The vendor says no."}}).encode()
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        with pytest.raises(sandreel.RunError, match="The vendor says no") as caught:
            await run(repo, sandreel.claude_code(env=env), copy=["vendor.pem"])
    assert "Bearer dummy-token" in {one.headers.get("authorization") for one in vendor.heard}
    assert {one["ground"] for one in events(caught.value.result.log, "ConnectionAllowed")} == {
        "model"
    }
