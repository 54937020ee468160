"""A real CLI's run, explained and forked. Only the model is scripted."""

import pytest

from sandreel import IdleTimeoutError, diff_runs, explain, fork, run, what_if
from tests.support.clis import KEY, key_variable, real_agent
from tests.support.engines import sandbox_named
from tests.support.model import COMMIT, Script
from tests.support.repos import git, write

pytestmark = pytest.mark.slow


async def test_a_run_killed_in_a_slow_tool_is_forked_with_more_time(repo, model):
    name = "claude-code"
    write(repo, {".sandreel/.env": f"{key_variable(name)}={KEY}\n"})
    model.script = Script(f"sleep 2 && {COMMIT}")
    agent, sandbox = real_agent(name, model.url, key=None), sandbox_named("bubblewrap")
    with pytest.raises(IdleTimeoutError) as caught:
        await run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.", tool_timeout=0.3)
    log = caught.value.result.log
    why = explain(log)
    assert "sleep 2" in why.open_tool.summary and why.settings == {"tool-timeout": 0.3}
    assert what_if(log, tool_timeout=60).difference.recorded["type"] == "IdleKilled"

    model.script = Script(f"sleep 2 && {COMMIT}")
    result = await fork(log, cwd=repo, tool_timeout=60)
    assert result.status == "completed" and not (repo / "hello.txt").exists()
    assert git(repo, "show", f"{result.branch}:hello.txt") == "hello"
    assert [one.what for one in diff_runs(log, result.log).settings] == ["tool-timeout"]
