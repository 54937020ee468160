"""Each adapter against its real CLI, with nothing else in between."""

import json
import math
import re

import pytest

from sandreel.actors.agent.adapters import FACTORIES
from sandreel.actors.agent.adapters.settings import choices
from sandreel.actors.agent.protocol import Turn
from tests.real.bare import Place
from tests.support.clis import AS_USUAL, KEY, NAMES, quick, real_agent
from tests.support.model import Script

pytestmark = pytest.mark.slow
every_cli = pytest.mark.parametrize("name", NAMES)
FLAG = re.compile(r"(?<![\w-])(--[a-z][a-z-]+|-C)(?![\w-])")
TOKEN = "sk-ant-oat-dummy"
OAUTH = {"type": "oauth", "access": TOKEN, "refresh": "dummy", "expires": 4 * 10**12}
LOG_INS = {
    "claude-code": {"CLAUDE_CODE_OAUTH_TOKEN": TOKEN},
    "codex": {"CODEX_AUTH_JSON": json.dumps({"OPENAI_API_KEY": TOKEN})},
    "opencode": {"OPENCODE_AUTH_CONTENT": json.dumps({"anthropic": {"type": "api", "key": TOKEN}})},
    "pi": {"PI_AUTH_JSON": json.dumps({"anthropic": OAUTH})},
}


@pytest.fixture
def place():
    """Makes places, and removes them afterwards."""
    made = []

    def make(home=None):
        made.append(Place(home))
        return made[-1]

    yield make
    for one in made:
        one.remove()


def test_every_flag_and_choice_is_in_the_clis_own_help(place):
    here, subcommands = place(), {"codex": ["exec"], "opencode": ["run"]}
    for name in NAMES:
        own = {"effort": "high"} if name != "gemini" else {}
        agent = FACTORIES[name](model="p/m", base_url="http://gateway", **own)
        helps = {}
        for interactive in (False, True):
            argv = (agent.traits.program, *([] if interactive else subcommands.get(name, [])))
            if argv not in helps:
                done = here.call([*argv, "--help"], quick(name))
                helps[argv] = (done.stdout + done.stderr).decode()
            turns = [Turn("id", fork, budget_usd=1, interactive=interactive) for fork in (0, 1)]
            used = {flag for t in turns for flag in FLAG.findall(" ".join(agent.launch(t).argv))}
            assert "--model" in used
            assert used <= set(FLAG.findall(helps[argv])), name
        for field in agent.__struct_fields__:
            offered = set(re.findall(r"\w+", helps[argv]))
            assert set(choices(type(agent), field)) <= offered, (name, field)


@every_cli
def test_a_conversation_goes_on_in_another_workspace_under_the_same_home(name, model, place):
    """As without a sandbox, where the first workspace and its session files may still be there.

    A CLI that takes a log-in from a variable has one. One with several providers begins with
    Google's key and model, and has its log-in for the last turn.
    """
    log_in = {"key": None, "env": LOG_INS[name]} if name in LOG_INS else {}
    agent = last = real_agent(name, model.url, **log_in)
    if has_google := name in ("opencode", "pi"):
        google = {"model": "google/gemini-2.5-pro", "base_url": f"{model.url}/v1beta"}
        agent = real_agent(name, model.url, key=None, env={"GEMINI_API_KEY": KEY}, **google)
    first = place()
    model.script = Script(command=None)
    began = first.run(agent, "First prompt")
    saved = first.save(agent, began.conversation)
    assert any("First prompt" in file.read_text() for file in saved.iterdir())
    assert began.failure is None
    if has_google:
        assert KEY in model.requests[-1].headers.values()

    turn = Turn(began.conversation, spent_before=began.usage)
    unloaded = first.run(agent, "Second prompt", turn)
    assert unloaded.conversation == began.conversation
    assert model.heard("First prompt")
    assert unloaded.usage == began.usage

    second = place(first.home)
    second.load(last, began.conversation, saved)
    model.script = Script("touch here")
    assert second.run(last, "Third prompt", turn).failure is None
    assert (model.heard("First prompt"), model.heard("Second prompt")) == (True, False)
    assert (second.workspace / "here").exists()
    if log_in:
        assert any(TOKEN in header for header in model.requests[-1].headers.values())
        assert any(second.save(last, began.conversation).iterdir())
        assert second.call(["grep", "-r", TOKEN, first.home]).stdout == b""


@every_cli
def test_the_interface_sends_the_prompt_with_no_first_run_question(name, model, place):
    # For an older model that it knows, Codex first offers a newer one.
    own = {"model": "scripted"} if name == "codex" else {}
    agent = real_agent(name, model.url, env=AS_USUAL, **own)
    model.script, prompt = Script(command=None), "-x it's $HOME"
    screen = place().interact(agent, prompt, until=lambda: model.heard(prompt))
    assert model.heard(prompt), screen[-3000:]


def test_a_cli_with_no_log_in_fails_for_that(place):
    here = place()
    for name in ("claude-code", "codex", "gemini", "pi", "copilot"):
        agent = FACTORIES[name](env=quick(name) | AS_USUAL)
        assert here.run(agent, "Hello").failure.kind == "auth", name


def test_claude_code_stops_itself_at_the_budget_and_tells_when_a_quota_returns(model, place):
    here = place()
    spent = here.run(real_agent("claude-code", model.url), "Hello", Turn(budget_usd=0.0001))
    assert (spent.failure.kind, spent.usage.cost_usd) == ("budget", 0.00076)

    limit = {"status": "rejected", "reset": "4000000000", "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{key}": value for key, value in limit.items()}
    model.script = Script(errors=math.inf, headers=headers)
    subscriber = real_agent(
        "claude-code", model.url, key=None, env={"CLAUDE_CODE_OAUTH_TOKEN": "t"}
    )
    failure = here.run(subscriber, "Hello").failure
    assert (failure.kind, failure.resets_at) == ("rate_limit", 4_000_000_000)
