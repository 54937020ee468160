"""Any shell command as an agent."""

from collections.abc import Mapping

from sandreel.actors.agent.adapters.catalog import CLIS, Format
from sandreel.actors.agent.adapters.scripts import wrap
from sandreel.actors.agent.adapters.settings import Settings, build
from sandreel.actors.agent.protocol import Launch, Parser, Traits, Turn
from sandreel.actors.errors import UsageError


class ShellCommand(Settings, frozen=True, kw_only=True, tag="command"):
    shell_command: str
    format: Format = "text"

    @property
    def traits(self) -> Traits:
        if self.format == "text":
            return Traits("command", interactive=True)
        like = CLIS[self.format]().traits
        return Traits(
            "command",
            measures=like.measures,
            deltas=like.deltas,
            interactive=True,
            reports_result=True,
        )

    def launch(self, turn: Turn) -> Launch:
        argv = ("sh", "-c", self.shell_command)
        before = (
            "" if self.format == "text" or turn.interactive else CLIS[self.format].before_stream
        )
        return Launch(wrap(argv, before) if before else argv)

    def parser(self, turn: Turn) -> Parser | None:
        return None if self.format == "text" else CLIS[self.format]().parser(turn)


def command(
    shell_command: str, *, format: Format = "text", env: Mapping[str, str] | None = None
) -> ShellCommand:
    """A command for `sh` that reads the prompt on stdin. `format` says what it prints."""
    if not shell_command:
        raise UsageError("The agent's command is empty. Give a shell command.")
    return build(ShellCommand, shell_command=shell_command, format=format, env=env)
