"""Each real CLI through the Gateway."""

import pytest

import sandreel
from tests.support.clis import KEY, NAMES, real_agent
from tests.support.engines import sandbox_named
from tests.support.model import COMMIT, Script
from tests.support.scenario import events

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", NAMES)
async def test_without_a_sandbox_the_key_stays_with_the_gateway_too(name, repo, model):
    model.script = Script(f"env > env.txt; git add env.txt; {COMMIT}")
    agent, sandbox = real_agent(name, model.url), sandbox_named("none")
    if name == "claude-code":  # As root, it refuses to skip its questions.
        agent = real_agent(name, model.url, permission_mode="dontAsk", args=["--allowedTools=Bash"])
    result = await sandreel.run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.")
    assert (result.status, result.warnings) == ("completed", [])
    assert "PATH=" in (repo / "env.txt").read_text() and KEY not in (repo / "env.txt").read_text()
    assert all(KEY in str(one.headers) for one in model.requests)
    assert "placeholder" not in str([one.headers for one in model.requests])
    assert len(events(result.log, "ExchangeEnded")) >= len(model.requests) == 2
