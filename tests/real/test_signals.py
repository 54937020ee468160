"""The signal in each real CLI's stream, which cuts the model's words as it likes."""

import pytest

from sandreel import run
from tests.support.clis import real_agent
from tests.support.engines import sandbox_named
from tests.support.model import DONE, Script

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["claude-code", "gemini"])  # Whole messages, and only deltas.
async def test_a_near_miss_reaches_the_model_and_a_signal_in_markdown_counts(name, repo, model):
    model.script = Script(command=None, closing=f"Two stories remain, so I am not printing {DONE}")

    def on_event(record):
        if type(record.event).__name__ == "IterationEnded":
            model.script = Script(closing=f"All tests pass. **{DONE}**.")

    agent, sandbox = real_agent(name, model.url), sandbox_named("bubblewrap")
    result = await run(
        cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.", max_iterations=3, on_event=on_event
    )
    assert [one.signal for one in result.iterations] == [None, DONE]
    assert result.warnings == [
        f"The signal {DONE} did not count in iteration 1: it is part of a sentence."
    ]
    assert model.heard("did not count, because it is part of a sentence")
