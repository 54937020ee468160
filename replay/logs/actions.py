"""Every command and tool call of a run, whole, and every step of a fleet's script.

A `ToolCalled` event holds only the start of a call's main argument, and a subagent's calls have no
event at all. So calls are read again from the agent's logged output.
"""

import shlex
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec

from sandreel.actors.agent.adapters.stream import decode
from sandreel.actors.agent.lines import LineSplitter
from sandreel.events.agent import AgentFinished, ToolCalled, ToolFinished
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandExited, CommandOutput, CommandStarted
from sandreel.events.fleet import CallAdmitted, CallEnded, CallMade
from sandreel.events.spec import Limits, RunSpec
from sandreel.replay.logs.agents import stream_format
from sandreel.replay.logs.streams import CUT_AT, FORMATS, Calls, main_text, shell_text


class Action(msgspec.Struct, kw_only=True):
    """`kind` is `hook`, `expression`, `agent`, `check`, `exec`, `tool`, `subagent_tool` or `step`.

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


class Actions:
    """Give it each record of a run's log. A call whose `ToolCalled` is yet to come is held back."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self.blind = False
        """Whether an agent ran whose output does not show its tool calls."""
        self._agent: str | None = None
        self._calls: Callable[[Any], Calls] | None = None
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
            self._calls = None if invocation.terminal else FORMATS.get(form)
            self._agent = event.command if self._calls else None
            self._lines = LineSplitter(
                max(self._spec.rules.limits.stream_line, Limits().stream_line)
            )
            self._open = {}
            self.blind |= (form == "text" and not self._spec.only_lands) or invocation.terminal
            # How a CLI is launched is Sandreel's doing, but a command as the agent is the user's.
            shell = bool(agents) and (agents[0].name == "command" or form is None)
            if agents and agents[0].name == "command":
                argv = argv[-3:]  # Without the script of ours that may be wrapped around it.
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
                script = shell_text(name, given)
                action = self._action(
                    record,
                    kind="subagent_tool" if inner else "tool",
                    name=name,
                    text=script or main_text(given),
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
        return (
            self._calls is FORMATS["codex"] and earlier is not None and earlier.text == action.text
        )

    def _called(self, record: Record[Event], event: ToolCalled) -> Action:
        if queue := self._waiting.get(event.id):
            action = queue.popleft()
            action.seq, action.time = record.seq, record.time
            if not queue:
                del self._waiting[event.id]
        else:
            # An agent of the user's own: any tool of its may be a shell.
            action = self._action(record, kind="tool", name=event.name, text=event.summary)
            action.shell, action.cut = True, len(event.summary) >= CUT_AT
            action.on_host = self._spec.sandbox.name == "none"
        self._open[event.id] = action
        return action


class Steps:
    """Give it each record of a fleet's log, which has a step's name but not its arguments."""

    def __init__(self, fleet_id: str) -> None:
        self.actions: list[Action] = []
        self._fleet_id = fleet_id
        self._steps: dict[str, Action | None] = {}

    def see(self, record: Record[Event]) -> None:
        match record.event:
            # One within a warm sandbox is an `exec`, which that sandbox's own log has whole.
            case CallMade(call) if call.kind == "step" and call.within is None:
                self._steps[call.key] = None
            case CallAdmitted(key) if key in self._steps:
                step = self._steps[key] = Action(
                    run_id=self._fleet_id,
                    seq=record.seq,
                    time=record.time,
                    kind="step",
                    name=key,
                    text="",
                    on_host=True,
                )
                self.actions.append(step)
            case CallEnded(call) if ended := self._steps.pop(call.key, None):
                ended.result = "failed" if call.raised else "ok" if call.status else None
