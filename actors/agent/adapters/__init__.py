"""The built-in agents. Each is a frozen, tagged record of settings, which a log can store."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from sandreel.actors.agent.adapters.claude_code import ClaudeCode, claude_code
from sandreel.actors.agent.adapters.command import ShellCommand, command
from sandreel.actors.agent.adapters.settings import build

__all__ = ["FACTORIES", "BuiltinAgent", "claude_code", "command"]

BuiltinAgent: TypeAlias = ClaudeCode | ShellCommand

FACTORIES: dict[str, Callable[..., BuiltinAgent]] = {
    "claude-code": partial(build, ClaudeCode),
}
"""By name. Each takes settings as keywords, and refuses an unknown one with `UsageError`."""
