"""Every command and tool call of a run, whole, and every step of a fleet's script."""

import shlex
from datetime import datetime
from typing import Any

import msgspec

from sandreel.actors.agent.protocol import LONGEST_SUMMARY
from sandreel.events.base import Event, Record
from sandreel.events.commands import Invocation
from sandreel.events.fleet import CallAdmitted, CallEnded, CallMade
from sandreel.events.spec import RunSpec
from sandreel.replay.model.activities import (
    Activity,
    Began,
    Command,
    LineDropped,
    ToolCall,
    Update,
)
from sandreel.replay.model.agents import stream_format
from sandreel.replay.model.fold import RunModel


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


def action_of(model: RunModel, update: Update, record: Record[Event]) -> Action | None:
    """The action that begins with this update, if any. Its `result` comes when it ends."""
    spec = model.spec
    unsandboxed = spec.sandbox.name == "none"
    match update:
        case Began(ToolCall() as call):
            kind = "subagent_tool" if call.subagent else "tool"
            action = _action(spec, call.began, kind, call.name, call.text, unsandboxed)
            if call.input:
                action.shell, action.input = call.input.shell, call.input.arguments
            else:  # An agent of the user's own: any tool of its may be a shell.
                action.shell, action.cut = True, len(call.summary) >= LONGEST_SUMMARY
        case Began(Command(invocation=invocation) as command):
            text, shell = _command_text(spec, invocation)
            on_host = invocation.on_host or unsandboxed
            action = _action(spec, command.began, invocation.role, command.name, text, on_host)
            action.shell, action.env = shell, invocation.env
        case LineDropped():
            action = _action(spec, record, "tool", "", "", False)
            action.shell = action.cut = True
        case _:
            return None
    return action


def result_of(activity: Activity) -> str | None:
    if isinstance(activity, Command):
        code = activity.exit_code
        return None if code is None else f"exit {code}" if code else "ok"
    return activity.result if isinstance(activity, ToolCall) else None


def _action(
    spec: RunSpec, record: Record[Event], kind: str, name: str, text: str, on_host: bool
) -> Action:
    return Action(
        run_id=spec.run_id,
        seq=record.seq,
        time=record.time,
        kind=kind,
        name=name,
        text=text,
        on_host=on_host,
    )


def _command_text(spec: RunSpec, invocation: Invocation) -> tuple[str, bool]:
    """The command, and whether it is the user's script. How a CLI is launched is our own doing."""
    argv, shell = invocation.argv, True
    if invocation.agent is not None:
        agents = spec.agents[invocation.agent :]
        is_command = bool(agents) and agents[0].name == "command"
        shell = is_command or (bool(agents) and stream_format(agents[0]) is None)
        if is_command:
            argv = argv[-3:]  # Without the script of ours that may be wrapped around it.
    return argv[2] if len(argv) == 3 and argv[:2] == ("sh", "-c") else shlex.join(argv), shell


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
