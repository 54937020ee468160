"""The built-in agents. Each is a frozen, tagged record of settings, which a log can store."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from sandreel.actors.agent.adapters.claude_code import ClaudeCode, claude_code
from sandreel.actors.agent.adapters.codex import Codex, codex
from sandreel.actors.agent.adapters.command import ShellCommand, command
from sandreel.actors.agent.adapters.copilot import Copilot, copilot
from sandreel.actors.agent.adapters.gemini import Gemini, gemini
from sandreel.actors.agent.adapters.opencode import OpenCode, opencode
from sandreel.actors.agent.adapters.pi import Pi, pi
from sandreel.actors.agent.adapters.settings import build

__all__ = [
    "FACTORIES",
    "BuiltinAgent",
    "claude_code",
    "codex",
    "command",
    "copilot",
    "gemini",
    "opencode",
    "pi",
]

BuiltinAgent: TypeAlias = ClaudeCode | Codex | Gemini | OpenCode | Pi | Copilot | ShellCommand

FACTORIES: dict[str, Callable[..., BuiltinAgent]] = {
    "claude-code": partial(build, ClaudeCode),
    "codex": partial(build, Codex),
    "gemini": partial(build, Gemini),
    "opencode": partial(build, OpenCode),
    "pi": partial(build, Pi),
    "copilot": partial(build, Copilot),
}
"""By name. Each takes settings as keywords, and refuses an unknown one with `UsageError`."""
