"""A run as a conversation: the agent's words, its tool calls with their results, and the rest.

The log keeps only the start of a tool call, and its result only as raw output. So the agent's
stream is read again here, a line at a time, with the agent's own parser.
"""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from sandreel.actors.agent.lines import LineSplitter
from sandreel.actors.agent.protocol import Parser, ToolCall, ToolResult, Turn, Words
from sandreel.actors.cast import builtin_agent
from sandreel.events import agent, commands, fleet, landing, life
from sandreel.events.base import Event
from sandreel.events.spec import RunSpec
from sandreel.replay.logs.agents import stream_format
from sandreel.replay.logs.streams import tool_output, whole_call
from sandreel.replay.sentences import sentence
from sandreel.viewer.clipping import LONGEST, SHORTEST, Allowance, clip

Tone = Literal["", "good", "warn", "bad"]
LONGEST_PROMPT = 200_000
PARAGRAPH = 4_000
"""Pieces of text are joined up to this size."""
_TONES: dict[type[Event], Tone] = {
    agent.SignalSeen: "good",
    agent.SignalWithdrawn: "warn",
    agent.SignalIgnored: "",
    agent.ExpansionFailed: "bad",
    commands.CommandTimedOut: "bad",
    landing.BranchMoved: "good",
    landing.WorkKept: "warn",
    life.WarningRaised: "warn",
    life.RestartScheduled: "warn",
    life.QuotaParked: "warn",
    life.AbortRequested: "bad",
    life.StepFailed: "bad",
    life.RunJoined: "",
    fleet.FleetHalted: "bad",
    fleet.CallAdmitted: "",
    fleet.CallRefused: "bad",
}


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    """`at` is the event that it began with. A tool call or a command gets a `result` later."""

    at: int
    kind: Literal["heading", "prompt", "words", "tool", "command", "stderr", "output", "note"]
    text: str
    title: str = ""
    tone: Tone = ""
    result: str | None = None


def tool_input(form: str | None, line: bytes, call: ToolCall) -> str:
    """The main argument in full, and below it the others, such as what an edit replaces."""
    main, given = whole_call(form, line, call.id) or ("", None)
    parts = [main or call.summary]
    for name, value in given.items() if isinstance(given, dict) else ():
        if value != parts[0]:
            shown = value if isinstance(value, str) else msgspec.json.encode(value).decode()
            parts.append(f"{name}:\n{shown}" if "\n" in shown else f"{name}: {shown}")
    return "\n\n".join(filter(None, parts))


@dataclass
class _Process:
    command: str
    form: str | None
    lines: LineSplitter
    parser: Parser | None
    known: bool
    """False for an agent of the user's own, whose stream only its adapter can read."""


class Transcript:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._allowance = Allowance()
        self._spec: RunSpec | None = None
        self._process: _Process | None = None
        self._open: dict[tuple[str, str], Entry] = {}
        self._growing: Entry | None = None

    def see(self, index: int, event: Event) -> None:
        process = self._process
        match event:
            case commands.CommandOutput() if process and event.command == process.command:
                self._hear(index, process, event)
            case commands.CommandOutput():
                entry = self._open.get(("command", event.command))
                if entry and len(so_far := entry.result or "") < LONGEST:
                    entry.result = so_far + self._allowance.clip(event.readable)
                    if len(entry.result) >= LONGEST:
                        entry.result += "\n[… any further output is under Events …]"
            case commands.CommandStarted(name, invocation) if invocation.agent is not None:
                self._start(name, invocation.agent, invocation.terminal)
            case commands.CommandStarted(name, invocation):
                script = invocation.argv[-1] if invocation.argv else ""
                entry = self._add(index, "command", script, name.partition("-")[0])
                self._open["command", name] = entry
            case commands.CommandExited(name) if process and name == process.command:
                self._parse(index, process, process.lines.close())
                self._process = None
            case commands.CommandExited(name, code):
                self._close(("command", name), None, code != 0)
            case agent.ToolCalled(id, name, summary) if process and not process.known:
                self._open["tool", id] = self._add(index, "tool", summary, name)
            case agent.ToolFinished(id, failed) if process and not process.known:
                self._close(("tool", id), None, failed)
            case agent.PromptExpanded(prompt):
                kept = self._allowance.clip(prompt, LONGEST_PROMPT)
                self.entries.append(Entry(index, "prompt", kept))
            case life.IterationStarted(number, attempt):
                again = f", attempt {attempt}" if attempt > 1 else ""
                self._add(index, "heading", f"Iteration {number}{again}")
            case life.RunStarted(spec=spec):
                self._spec, self._process, self._open = spec, None, {}
                if spec.parent:
                    self._add(index, "heading", f"Resumed as {spec.run_id}")
                for warning in spec.warnings:
                    self._note(index, life.WarningRaised(warning))
            case fleet.FleetStarted(spec=group) if group.parent:
                self._add(index, "heading", f"Resumed as {group.fleet_id}")
            case _:
                self._note(index, event)

    def _start(self, command: str, number: int, terminal: bool) -> None:
        if not self._spec:
            return
        try:
            adapter = builtin_agent(self._spec.agents[number])
        except (msgspec.ValidationError, IndexError):  # From another version, or not from us.
            adapter = None
        parser = adapter.parser(Turn()) if adapter and not terminal else None
        form = stream_format(self._spec.agents[number]) if adapter else None
        lines = LineSplitter(self._spec.rules.limits.stream_line)
        self._process = _Process(command, form, lines, parser, adapter is not None and not terminal)

    def _hear(self, index: int, process: _Process, output: commands.CommandOutput) -> None:
        if output.stream == "stderr":
            self._extend(index, "stderr", output.readable)
        elif process.parser:
            self._parse(index, process, process.lines.feed(output.data))
        else:
            self._extend(index, "words" if process.known else "output", output.readable)

    def _parse(self, index: int, process: _Process, lines: list[bytes]) -> None:
        for line in lines:
            for item in process.parser.parse(line) if process.parser else ():
                if isinstance(item, Words):
                    self._extend(index, "words", item.text)
                    if item.ends:
                        self._growing = None
                elif isinstance(item, ToolCall):
                    given = tool_input(process.form, line, item)
                    self._open["tool", item.id] = self._add(index, "tool", given, item.name)
                elif isinstance(item, ToolResult):
                    self._close(("tool", item.id), tool_output(line, item.id), item.is_error)

    def _add(self, index: int, kind: Any, words: str, title: str = "", tone: Tone = "") -> Entry:
        entry = Entry(index, kind, self._allowance.clip(words), clip(title, SHORTEST), tone)
        self.entries.append(entry)
        return entry

    def _extend(self, index: int, kind: str, words: str) -> None:
        last = self._growing
        if last and last is self.entries[-1] and last.kind == kind and len(last.text) < PARAGRAPH:
            last.text += self._allowance.clip(words)
        elif words:
            self._growing = self._add(index, kind, words)

    def _close(self, key: tuple[str, str], result: str | None, failed: bool) -> None:
        if entry := self._open.pop(key, None):
            entry.tone = "bad" if failed else "good"
            if result is not None:
                entry.result = self._allowance.clip(result)

    def _note(self, index: int, event: Event) -> None:
        if (tone := _tone_of(event)) is not None:
            self._add(index, "note", sentence(event, whole=True), tone=tone)


def _tone_of(event: Event) -> Tone | None:
    """None for an event that the transcript leaves out."""
    if type(event) in _TONES:
        return _TONES[type(event)]
    match event:
        case agent.AgentFinished() if event.failure:
            return "bad"
        case landing.CheckFinished():
            return "bad" if event.failure else "good"
        case life.RunLeft() | fleet.FleetEnded():
            return _tone_of_status(event.status)
        case life.RunEnded(ended) | fleet.CallEnded(ended):
            return "bad" if ended.error or ended.signal_missing else _tone_of_status(ended.status)
    return None


def _tone_of_status(status: str | None) -> Tone:
    """`finished` says only that the iterations were used up, which is neither good nor bad."""
    return "good" if status == "completed" else "" if status == "finished" else "bad"
