"""A run as a conversation: the agent's words, its tool calls with their results, and the rest."""

from typing import Any, Literal

import msgspec

from sandreel.actors.agent.protocol import Words
from sandreel.events import agent, commands, fleet, landing, life
from sandreel.events.base import Event
from sandreel.replay.model.activities import (
    Activity,
    Attempt,
    Began,
    Command,
    Ended,
    InputPrinted,
    OutputPrinted,
    Printed,
    ToolCall,
    Update,
)
from sandreel.replay.model.fold import Updates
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


def _call_text(call: ToolCall) -> str:
    """The main argument in full, and below it the others, such as what an edit replaces."""
    parts, given = [call.text], call.input.arguments if call.input else None
    for name, value in given.items() if isinstance(given, dict) else ():
        if value != parts[0]:
            shown = value if isinstance(value, str) else msgspec.json.encode(value).decode()
            parts.append(f"{name}:\n{shown}" if "\n" in shown else f"{name}: {shown}")
    return "\n\n".join(filter(None, parts))


class Transcript:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._allowance = Allowance()
        self._open: dict[Activity, Entry] = {}
        self._growing: Entry | None = None

    def see(self, index: int, event: Event, updates: Updates) -> None:
        for update in updates:
            self._update(index, update)
        if type(event) in (agent.ToolCalled, agent.ToolFinished):
            return  # Most events are these, and the updates have told of them.
        match event:
            case agent.PromptExpanded(prompt):
                kept = self._allowance.clip(prompt, LONGEST_PROMPT)
                self.entries.append(Entry(index, "prompt", kept))
            case life.RunStarted(spec=spec):
                self._open = {}
                if spec.parent:
                    self._add(index, "heading", f"Resumed as {spec.run_id}")
                for warning in spec.warnings:
                    self._note(index, life.WarningRaised(warning))
            case fleet.FleetStarted(spec=group) if group.parent:
                self._add(index, "heading", f"Resumed as {group.fleet_id}")
            case _:
                self._note(index, event)

    def _update(self, index: int, update: Update) -> None:
        match update:
            case InputPrinted(call):
                if not call.subagent:
                    self._open[call] = self._add(index, "tool", _call_text(call), call.name)
            case OutputPrinted(call, output):
                if entry := self._open.get(call):
                    self._allowance.give_back(entry.result or "")
                    entry.result = self._allowance.clip(output.text)
                if output.failed is not None:
                    self._close(call, output.failed)
            case Began(ToolCall() as call):
                # Only its own adapter can read the stream of an agent of the user's own.
                if not call.input:
                    self._open[call] = self._add(index, "tool", call.text, call.name)
            case Ended(ToolCall() as call):
                if call.ended:
                    self._close(call, bool(call.failed))
            case Words(text, ends):
                self._extend(index, "words", text)
                if ends:
                    self._growing = None
            case Printed(command, kind, text) if command.invocation.agent is not None:
                self._extend(index, "output" if kind == "stdout" else kind, text)
            case Printed(command, _, text) if entry := self._open.get(command):
                if len(so_far := entry.result or "") < LONGEST:
                    entry.result = so_far + self._allowance.clip(text)
                    if len(entry.result) >= LONGEST:
                        entry.result += "\n[… any further output is under Events …]"
            case Began(Command(invocation=invocation) as command) if invocation.agent is None:
                script = "".join(invocation.argv[-1:])
                self._open[command] = self._add(index, "command", script, invocation.role)
            case Ended(Command(exit_code=code) as command):
                self._close(command, code != 0)
            case Began(Attempt(iteration=iteration, number=number)):
                again = f", attempt {number}" if number > 1 else ""
                self._add(index, "heading", f"Iteration {iteration}{again}")

    def _close(self, activity: Activity, failed: bool) -> None:
        if entry := self._open.pop(activity, None):
            entry.tone = "bad" if failed else "good"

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
