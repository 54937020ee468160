"""Any shell command as an agent."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from sandreel.actors.agent.adapters.claude_code import ClaudeCode
from sandreel.actors.agent.adapters.codex import TELL_ZONE, Codex
from sandreel.actors.agent.adapters.copilot import Copilot
from sandreel.actors.agent.adapters.gemini import Gemini
from sandreel.actors.agent.adapters.opencode import OpenCode
from sandreel.actors.agent.adapters.pi import Pi
from sandreel.actors.agent.adapters.scripts import wrap
from sandreel.actors.agent.adapters.settings import Settings, build
from sandreel.actors.agent.protocol import Agent, Launch, Parser, Traits, Turn
from sandreel.actors.errors import UsageError

Format: TypeAlias = Literal["text", "claude-code", "codex", "gemini", "opencode", "pi", "copilot"]

_STREAMS: dict[str, Agent] = {
    agent.traits.name: agent
    for agent in (ClaudeCode(), Codex(), Gemini(), OpenCode(), Pi(), Copilot())
}


class ShellCommand(Settings, frozen=True, kw_only=True, tag="command"):
    shell_command: str
    format: Format = "text"

    @property
    def traits(self) -> Traits:
        if self.format == "text":
            return Traits("command", interactive=True)
        like = _STREAMS[self.format].traits
        return Traits(
            "command",
            measures=like.measures,
            deltas=like.deltas,
            interactive=True,
            reports_result=True,
        )

    def launch(self, turn: Turn) -> Launch:
        argv = ("sh", "-c", self.shell_command)
        needs_zone = self.format == "codex" and not turn.interactive
        return Launch(wrap(argv, TELL_ZONE) if needs_zone else argv)

    def parser(self, turn: Turn) -> Parser | None:
        return None if self.format == "text" else _STREAMS[self.format].parser(turn)


def command(
    shell_command: str, *, format: Format = "text", env: Mapping[str, str] | None = None
) -> ShellCommand:
    """A command for `sh` that reads the prompt on stdin. `format` says what it prints."""
    if not shell_command:
        raise UsageError("The agent's command is empty. Give a shell command.")
    return build(ShellCommand, shell_command=shell_command, format=format, env=env)
