"""Each real CLI goes on in its own conversation with what it is told."""

from functools import partial

import pytest
import trio

from sandreel import Branch, RunError, fleet, run
from sandreel.events.agent import ToolCalled
from tests.support.clis import real_agent
from tests.support.engines import sandbox_named
from tests.support.model import DONE, Script
from tests.support.repos import git
from tests.support.scenario import cli, cli_json, events
from tests.support.steps import Shell

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", ["claude-code", "codex"])]
PROMPT = f"Add storage, and end with {DONE}."
DRAFT = Shell("echo table > schema && git add schema && git commit -m Draft && echo open > notes")
FINISH = Shell("cat schema notes > store && git add -A && git commit -m Store")


def options(name, model):
    agent, sandbox = real_agent(name, model.url), sandbox_named("bubblewrap")
    return {"agent": agent, "sandbox": sandbox, "prompt": PROMPT}


async def test_a_question_is_answered_on_a_later_night(name, repo, model):
    async def night():
        async with fleet("night", cwd=repo) as f, f._tasks.working_on("storage"):
            try:
                await f.run(**options(name, model), strategy=Branch("task"), max_iterations=3)
                f._tasks.report("storage", "done")
            except RunError as error:
                f._tasks.report("storage", "needs_you", error.result.error.question)

    model.script = Script(steps=[DRAFT], closing="Should it be SQLite or Postgres?")
    await night()
    assert cli_json(repo, "tasks")[0]["reason"] == "Should it be SQLite or Postgres?"
    assert len(model.replies) == 2 and git(repo, "show", "task:notes") == "open"

    cli(repo, "tell", "storage", "Take the first of those.")
    model.script = Script(steps=[FINISH])
    await night()
    assert model.heard("Take the first of those.") and model.heard("git commit -m Draft")
    assert not model.heard("An earlier attempt") and len(model.replies) == 4
    assert git(repo, "show", "task:store") == "table\nopen"
    [row] = cli_json(repo, "tasks")
    assert row["state"] == "done" and row["usage"]["output_tokens"] == model.served[2]


async def test_a_hanging_tool_is_interrupted(name, repo, model):
    model.script = Script(steps=[DRAFT, *[Shell("sleep 7103")] * 50])
    hangs = trio.Event()

    def watch(record):
        if type(record.event) is ToolCalled and "7103" in record.event.summary:
            hangs.set()

    async def tell():
        await hangs.wait()
        model.script = Script(steps=[FINISH])
        await trio.to_thread.run_sync(
            partial(cli, repo, "tell", "last", "Do not wait for that.", fresh=True)
        )

    async with trio.open_nursery() as nursery:
        nursery.start_soon(tell)
        result = await run(cwd=repo, on_event=watch, **options(name, model))
    assert result.status == "completed" and len(result.iterations) == 1
    assert len(events(result.log, "InterruptRequested", "RestartScheduled")) == 1
    assert model.heard("Do not wait for that.") and model.heard("git commit -m Draft")
    assert (repo / "store").read_text() == "table\nopen\n"
    assert result.usage.output_tokens == model.served[2]
