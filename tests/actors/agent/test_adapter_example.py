"""The agent that docs/agents.md shows how to write."""

import os
import re
from pathlib import Path

import pytest

from sandreel import AgentError, no_sandbox, run
from tests.support.model import DONE

PAGE = Path(__file__).parents[3] / "docs" / "agents.md"


async def test_the_example_agent_speaks_and_fails(repo, tmp_path, monkeypatch):
    section = PAGE.read_text().split("## Your own agent")[1]
    [example] = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    exec(example, defined := {})
    (tmp_path / "acme").write_text("#!/bin/sh\ncat\n")
    (tmp_path / "acme").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    options = {"cwd": repo, "agent": defined["Acme"](), "sandbox": no_sandbox()}

    result = await run(prompt=f"noise\nsay {DONE}\n", **options)
    assert (result.status, result.text.strip()) == ("completed", DONE)
    with pytest.raises(AgentError, match="No credit"):
        await run(prompt="error No credit\n", **options)
