"""The steps of a scripted job. Each calls whichever tool the CLI offers for it."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

SHELL_TOOLS = ("Bash", "bash", "exec_command", "shell_command", "shell", "run_shell_command")


def _offered(tools, names):
    """The first of these tools that the request offers, and the arguments that it takes."""
    name = next(tool for name in names for tool in tools if tool.rpartition("/")[2] == name)
    return name, tools[name].get("properties", {})


def _fill(tools, names, **values):
    name, taken = _offered(tools, names)
    return name, {key: value for key, value in values.items() if key in taken}


@dataclass
class Step:
    _: KW_ONLY
    say: str = "On to the next step."
    think: str = ""


@dataclass
class Call(Step):
    """A call of one CLI's own tool."""

    tool: str
    arguments: Any

    def call(self, tools, history):
        return self.tool, self.arguments


@dataclass
class Shell(Step):
    command: str

    def call(self, tools, history):
        name, taken = _offered(tools, SHELL_TOOLS)
        as_argv = taken.get("command", {}).get("type") == "array"
        command = ["bash", "-lc", self.command] if as_argv else self.command
        return _fill(tools, [name], cmd=command, command=command, description="Run a command")


@dataclass
class Subagent(Step):
    """Hands `task` to a subagent, which follows `script`. `task` is plain ASCII, and unique."""

    task: str
    script: Any
    background: bool = False

    def call(self, tools, history):
        general = "general-purpose" if "Agent" in tools else "general"
        return _fill(
            tools,
            ("Agent", "task", "invoke_agent", "spawn_agent"),
            **dict.fromkeys(("prompt", "message"), self.task),
            **dict.fromkeys(("name", "task_name", "description"), "helper"),
            subagent_type=general,
            agent_type="general-purpose",
            agent_name="generalist",
            run_in_background=self.background,
        )
