"""The real agent CLIs that `.ci/agents install` provides, set up for the scripted model."""

import os
import tempfile
from pathlib import Path

import pytest

from sandreel.actors.agent.adapters import FACTORIES
from tests.support import quick_start

KEY = "dummy-key-for-the-scripted-model"

# name: model, the end of the base URL, the key's variable, variables that keep it off the network
_CLIS = {
    "claude-code": (
        "claude-opus-4-8",
        "",
        "ANTHROPIC_API_KEY",
        {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    ),
    "codex": ("gpt-5.5", "/v1", "OPENAI_API_KEY", {}),
    "gemini": ("gemini-2.5-pro", "", "GEMINI_API_KEY", {}),
    "opencode": (
        "anthropic/claude-opus-4-8",
        "/v1",
        "ANTHROPIC_API_KEY",
        {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"},
    ),
    "pi": ("anthropic/claude-opus-4-8", "", "ANTHROPIC_API_KEY", {"PI_OFFLINE": "1"}),
    "copilot": ("gpt-4.1", "/v1", "COPILOT_PROVIDER_API_KEY", {"COPILOT_OFFLINE": "true"}),
}
NAMES = tuple(_CLIS)
MODELS = {model for model, *_ in _CLIS.values()}


def unavailable(reason):
    (pytest.fail if os.environ.get("SANDREEL_REQUIRE_ENGINES") == "1" else pytest.skip)(reason)


def _folder():
    default = Path(tempfile.gettempdir(), "sandreel-agents")
    return Path(os.environ.get("SANDREEL_TEST_AGENTS", default))


def installation():
    """The folder whose bin/ has the CLIs and Node. A CLI on the machine's PATH is never used."""
    folder = _folder()
    if not (folder / "installed").exists():
        unavailable("The agent CLIs are not installed: run .ci/agents install.")
    return folder


def key_variable(name):
    return _CLIS[name][2]


def quick(name):
    """The variables with which this CLI starts on less CPU."""
    return quick_start.variables(name, _folder())


def plain_agent(name, url, **settings):
    """With no key, and none of the settings that keep it off the network or speed its start."""
    model, suffix, *_ = _CLIS[name]
    return FACTORIES[name](**{"model": model, "base_url": url and url + suffix, **settings})


AS_USUAL = {"GEMINI_CLI_NO_RELAUNCH": ""}
"""Variables for a test in which it matters that a CLI has all its usual processes."""


def real_agent(name, url, *, key=KEY, env=None, **settings):
    """An agent that talks to the scripted model at `url`, with a dummy key unless that is None."""
    model, suffix, variable, quiet = _CLIS[name]
    env = {**quiet, **quick(name), **({variable: key} if key else {}), **(env or {})}
    if name == "codex":  # Else it waits 5 s at exit to send them.
        settings["args"] = ("--config", "analytics.enabled=false", *settings.get("args", ()))
    return FACTORIES[name](**{"model": model, "base_url": url + suffix, "env": env, **settings})
