"""The steps of a scripted job. Each calls whichever tool the CLI offers for it."""

import re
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
    beside: tuple = ()
    """Other steps, whose calls are made in the same reply."""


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
        values = {"cmd": command, "command": command, "description": "Run a command"}
        # Codex and Copilot would else leave it in the background after some seconds.
        return _fill(tools, [name], **values, yield_time_ms=30_000, initial_wait=300)


@dataclass
class Quoting(Step):
    """The step that `make` gives for what `pattern` last found in the conversation."""

    pattern: str
    make: Any

    def call(self, tools, history):
        return self.make(re.findall(self.pattern, history)[-1]).call(tools, history)


WHERE = Shell('echo "at:$PWD:end"')
"""Comes before any `Write` or `Edit`, since some tools take only whole paths."""


def _whole(path, history):
    whole = re.search(r"at:(/[^:]*):end", history)[1] + "/" + path
    return dict.fromkeys(("file_path", "filePath", "path"), whole)


def _patch(*lines):
    return "apply_patch", "\n".join(("*** Begin Patch", *lines, "*** End Patch\n"))


@dataclass
class Write(Step):
    path: str
    text: str

    def call(self, tools, history):
        if "apply_patch" in tools:
            added = (f"+{line}" for line in self.text.splitlines())
            return _patch(f"*** Add File: {self.path}", *added)
        names = ("Write", "write", "write_file", "create")
        path = _whole(self.path, history)
        return _fill(tools, names, **path, content=self.text, file_text=self.text)


@dataclass
class Edit(Step):
    """Replaces one whole line."""

    path: str
    old: str
    new: str

    def call(self, tools, history):
        if "apply_patch" in tools:
            return _patch(f"*** Update File: {self.path}", "@@", f"-{self.old}", f"+{self.new}")
        return _fill(
            tools,
            ("Edit", "edit", "replace"),
            **_whole(self.path, history),
            **dict.fromkeys(("old_string", "oldString", "old_str"), self.old),
            **dict.fromkeys(("new_string", "newString", "new_str"), self.new),
            edits=[{"oldText": self.old, "newText": self.new}],
            instruction="Replace the line.",
        )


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
            agent_type="general-purpose" if "list_bash" in tools else "default",
            fork_turns="none",
            agent_name="generalist",
            run_in_background=self.background,
        )
