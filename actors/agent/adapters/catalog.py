"""The built-in CLIs."""

from typing import Literal, TypeAlias, get_args

from sandreel.actors.agent.adapters.claude_code import ClaudeCode
from sandreel.actors.agent.adapters.codex import Codex
from sandreel.actors.agent.adapters.copilot import Copilot
from sandreel.actors.agent.adapters.gemini import Gemini
from sandreel.actors.agent.adapters.opencode import OpenCode
from sandreel.actors.agent.adapters.pi import Pi

BuiltinCli: TypeAlias = ClaudeCode | Codex | Gemini | OpenCode | Pi | Copilot
Format: TypeAlias = Literal["text", "claude-code", "codex", "gemini", "opencode", "pi", "copilot"]
"""What a shell command may print. The names are written out for type checkers."""

CLIS: dict[str, type[BuiltinCli]] = {cli.__struct_config__.tag: cli for cli in get_args(BuiltinCli)}
