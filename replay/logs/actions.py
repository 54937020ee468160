"""Every command and tool call of a run, whole.

A `ToolCalled` event holds only the start of a call's main argument, and a subagent's calls have no
event at all. So calls are read again from the agent's logged output.
"""

import shlex
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, TypeAlias

import msgspec

from sandreel.actors.agent.adapters.stream import at, decode, each, text, tool_call
from sandreel.actors.agent.lines import LineSplitter
from sandreel.events.agent import AgentFinished, ToolCalled, ToolFinished
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandExited, CommandOutput, CommandStarted
from sandreel.events.spec import Limits, RunSpec
from sandreel.replay.index.summariser import stream_format

_Calls: TypeAlias = Iterator[tuple[str, str, Any, bool]]
"""Each has its id, the tool's name, its input, and whether a subagent made it."""
_CUT_AT = 200


class Action(msgspec.Struct, kw_only=True):
    """`kind` is `hook`, `expression`, `agent`, `check`, `exec`, `tool` or `subagent_tool`.

    `text` is the command, or the tool's main argument; `input` has all of a tool's arguments.
    `shell`: the text is for a shell, with the variables in `env`. `cut`: the log has no more of it
    in a form that can be read. `result` is `ok`, `failed`, `exit N` or, if unknown, null.
    """

    run_id: str
    seq: int
    time: datetime
    kind: str
    name: str
    text: str
    result: str | None = None
    shell: bool = False
    on_host: bool = False
    cut: bool = False
    input: Any = None
    env: dict[str, str] = {}


def _claude_code(event: Any) -> _Calls:
    for block in each(event, "message", "content"):
        if text(block, "type") == "tool_use":
            inner = bool(at(event, "parent_tool_use_id"))
            yield text(block, "id"), text(block, "name"), at(block, "input"), inner


def _codex(event: Any) -> _Calls:
    item = at(event, "item")
    kind = text(item, "type")
    if kind in ("command_execution", "file_change", "web_search") or kind.endswith("_tool_call"):
        keys = (key for key in ("command", "changes", "query", "prompt") if key in item)
        given = at(item, "arguments") or {key: item[key] for key in keys}
        yield text(item, "id"), text(item, "tool") or kind, given, False


def _copilot(event: Any) -> _Calls:
    if text(event, "type") == "tool.execution_start":
        data = at(event, "data")
        inner = bool(at(event, "agentId") or at(data, "parentToolCallId"))
        yield text(data, "toolCallId"), text(data, "toolName"), at(data, "arguments"), inner


def _gemini(event: Any) -> _Calls:
    if text(event, "type") == "tool_use":
        yield text(event, "tool_id"), text(event, "tool_name"), at(event, "parameters"), False


def _opencode(event: Any) -> _Calls:
    if text(event, "type") == "tool_use":
        part = at(event, "part")
        yield text(part, "callID"), text(part, "tool"), at(part, "state", "input"), False


def _pi(event: Any) -> _Calls:
    if text(event, "type") == "tool_execution_start":
        yield text(event, "toolCallId"), text(event, "toolName"), at(event, "args"), False


_FORMATS: dict[str | None, Callable[[Any], _Calls]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "copilot": _copilot,
    "gemini": _gemini,
    "opencode": _opencode,
    "pi": _pi,
}


def _shell_text(name: str, given: Any) -> str:
    """By the argument and not the tool's name, so that a new or an MCP tool is covered too."""
    found = at(given, "command") or at(given, "cmd")
    if name in ("write_bash", "write_powershell"):  # Copilot types into a shell that is open.
        found = at(given, "input")
    if isinstance(found, list):
        return shlex.join(map(str, found))
    return found if isinstance(found, str) else ""


def _main_text(given: Any) -> str:
    if changes := each(given, "changes"):
        return " ".join(text(change, "path") for change in changes)
    start = tool_call("", "", given).summary
    values = given.values() if start else ()
    return next((one for one in values if isinstance(one, str) and one[:_CUT_AT] == start), "")


def whole_call(form: str | None, line: bytes, call: str) -> tuple[str, Any] | None:
    """The main argument and all the arguments of the call with that id, from a line of a stream."""
    for id, name, given, _ in _FORMATS[form](decode(line)) if form in _FORMATS else ():
        if id == call:
            return _shell_text(name, given) or _main_text(given), given
    return None


class Actions:
    """Give it each record of a run's log. A call whose `ToolCalled` is yet to come is held back."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self.blind = False
        """Whether an agent ran whose output does not show its tool calls."""
        self._agent: str | None = None
        self._calls: Callable[[Any], _Calls] | None = None
        self._lines = LineSplitter(Limits().stream_line)
        self._waiting: dict[str, deque[Action]] = {}
        self._open: dict[str, Action] = {}
        self._running: dict[str, Action] = {}

    def see(self, record: Record[Event]) -> list[Action]:
        """The new actions. Their `result` is filled in later."""
        match event := record.event:
            case CommandOutput(stream="stdout") if event.command == self._agent:
                return self._read(record, self._lines.feed(event.data))
            case CommandStarted():
                return [*self.close(), *self._start(record, event)]
            case CommandExited(command, code):
                if action := self._running.pop(command, None):
                    action.result = None if code is None else f"exit {code}" if code else "ok"
                return self._read(record, self._lines.close()) if command == self._agent else []
            case ToolCalled():
                return [self._called(record, event)]
            case ToolFinished() if action := self._open.pop(event.id, None):
                action.result = "failed" if event.is_error else "ok"
            case AgentFinished():
                return self.close()
        return []

    def close(self) -> list[Action]:
        """The calls that got no event, as when the log ends in a crash."""
        waiting, self._waiting = self._waiting, {}
        return [action for queue in waiting.values() for action in queue]

    def _action(self, record: Record[Event], **fields: Any) -> Action:
        return Action(run_id=self._spec.run_id, seq=record.seq, time=record.time, **fields)

    def _start(self, record: Record[Event], event: CommandStarted) -> list[Action]:
        invocation, name, shell = event.invocation, event.command, True
        argv = invocation.argv
        if invocation.agent is not None:
            agents = self._spec.agents[invocation.agent :]
            form = stream_format(agents[0]) if agents else None
            self._calls = None if invocation.terminal else _FORMATS.get(form)
            self._agent = event.command if self._calls else None
            self._lines = LineSplitter(
                max(self._spec.rules.limits.stream_line, Limits().stream_line)
            )
            self._open = {}
            self.blind |= (form == "text" and not self._spec.only_lands) or invocation.terminal
            # How a CLI is launched is Sandreel's doing, but a command as the agent is the user's.
            shell = bool(agents) and (agents[0].name == "command" or form is None)
        action = self._running[name] = self._action(
            record,
            kind=name.partition("-")[0],
            name=name,
            text=argv[2] if len(argv) == 3 and argv[:2] == ("sh", "-c") else shlex.join(argv),
            shell=shell,
            on_host=invocation.on_host or self._spec.sandbox.name == "none",
            env=invocation.env,
        )
        return [action]

    def _read(self, record: Record[Event], lines: list[bytes]) -> list[Action]:
        found = []
        if self._lines.dropped:
            self._lines.dropped = 0
            found.append(self._action(record, kind="tool", name="", text="", shell=True, cut=True))
        assert self._calls
        for line in lines:
            for id, name, given, inner in self._calls(decode(line)):
                script = _shell_text(name, given)
                action = self._action(
                    record,
                    kind="subagent_tool" if inner else "tool",
                    name=name,
                    text=script or _main_text(given),
                    shell=bool(script),
                    on_host=self._spec.sandbox.name == "none",
                    input=given,
                )
                if inner:
                    found.append(action)
                elif not self._repeats(id, action):
                    self._waiting.setdefault(id, deque()).append(action)
        return found

    def _repeats(self, id: str, action: Action) -> bool:
        """Codex tells of a call when it starts and again when it ends."""
        earlier = self._waiting[id][-1] if id in self._waiting else self._open.get(id)
        return self._calls is _codex and earlier is not None and earlier.text == action.text

    def _called(self, record: Record[Event], event: ToolCalled) -> Action:
        if queue := self._waiting.get(event.id):
            action = queue.popleft()
            action.seq, action.time = record.seq, record.time
            if not queue:
                del self._waiting[event.id]
        else:
            # An agent of the user's own: any tool of its may be a shell.
            action = self._action(record, kind="tool", name=event.name, text=event.summary)
            action.shell, action.cut = True, len(event.summary) >= _CUT_AT
            action.on_host = self._spec.sandbox.name == "none"
        self._open[event.id] = action
        return action
