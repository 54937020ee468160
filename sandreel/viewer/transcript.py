"""A run as a conversation: the agent's words, its tool calls with their results, and the rest."""

from typing import Literal

import msgspec

from sandreel.actors.agent.protocol import Edit, ModelCall, Spent, SubagentWords, Thinking, Words
from sandreel.events import agent, commands, fleet, gateway, life, tasks
from sandreel.events.base import Event
from sandreel.events.rerun import TurnAt
from sandreel.replay.model.activities import (
    Activity,
    AgentTurn,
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
from sandreel.viewer.clipping import MOST_ITEMS, SHORTEST, Allowance, Growing, clip, outline
from sandreel.viewer.notes import Tone, tone_of
from sandreel.viewer.recorded_edits import Edits, Place, RecordedEdits
from sandreel.viewer.turns import Turn, Turns

Kind = Literal[
    "heading", "prompt", "message", "words", "thinking", "turn", "tool", "subagent",
    "command", "plain", "stdout", "stderr", "note",
]  # fmt: skip
LONGEST_PROMPT = 200_000
PARAGRAPH = 4_000
"""Plain output goes on in a new entry at the first line end after so many characters."""
MOST_STEPS = 100
"""Of a subagent, in one fold."""
_TOLD_BY_UPDATES = frozenset({commands.CommandOutput, agent.ToolCalled, agent.ToolFinished})


class Entry(msgspec.Struct, gc=False):
    """`at` is the event that it began with. `plain` is the words of an agent without a format.

    A tool call or a command has a `state`, which is `cut` if it never returned. Its `arguments` are
    those that its `text` and `edits` do not show. A subagent's entry has `steps`. An iteration's
    heading has its turn 0.
    """

    at: int
    kind: Kind
    text: str | Growing = ""
    title: str = ""
    tone: Tone = ""
    state: Literal["running", "ok", "failed", "cut"] | None = None
    result: str | Growing | None = None
    shell: bool = False
    arguments: str = ""
    edits: tuple[Edit, ...] = ()
    recorded: Place | None = None
    turn: Turn | None = None
    steps: "list[Entry] | None" = None


class Transcript:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.turns = Turns()
        self._allowance = Allowance()
        self._open: dict[Activity, tuple[int, Entry]] = {}
        self._subagents: dict[str, int] = {}
        self._growing: int | None = None
        self._agent: AgentTurn | None = None
        self._recorded: RecordedEdits | None = None
        self._exchanges: list[tuple[Turn, RecordedEdits, int]] = []

    @property
    def settled(self) -> int:
        """The text of the entries before this one will not change."""
        growing = len(self.entries) if self._growing is None else self._growing
        opened = (number for number, _ in self._open.values())
        return min([growing, *opened, *self._subagents.values()])

    def number_of(self, activity: Activity) -> int | None:
        """The entry of a call or command that has not ended."""
        return self._open[activity][0] if activity in self._open else None

    def begin_log(self, recorded: RecordedEdits) -> None:
        self.cut()
        self._recorded = recorded

    def patches_at(self, at: TurnAt) -> list[Edits]:
        """Those in the model's recorded answer of that turn."""
        for turn, recorded, exchange in self._exchanges:
            if (turn.iteration, turn.number) == (at.iteration, at.turn):
                return recorded.patches_in(exchange)
        return []

    def cut(self) -> None:
        """A log stops here, so what is open will never return."""
        for activity in list(self._open):
            self._close(activity, None)
        self._subagents, self._growing = {}, None

    def see(self, index: int, event: Event, updates: Updates) -> None:
        for update in updates:
            self._update(index, update)
        if type(event) in _TOLD_BY_UPDATES:
            return
        self._add_turn(index, turn := self.turns.see(event))
        if self._recorded:
            self._recorded.see(event)
            if turn and isinstance(event, gateway.ExchangeRequested):
                self._exchanges.append((turn, self._recorded, event.exchange))
        match event:
            case agent.PromptExpanded(prompt):
                kept = self._allowance.clip(prompt, LONGEST_PROMPT)
                self.entries.append(Entry(index, "prompt", kept, "Prompt"))
            case tasks.MessageReceived(message):
                self._add(index, "message", message.text, message.sender)
            case life.RunStarted(spec=spec):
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
                self._add_call(index, call)
            case OutputPrinted(call, output):
                if call in self._open:
                    entry = self._open[call][1]
                    self._allowance.give_back(str(entry.result or ""))
                    entry.result = self._allowance.clip(output.text)
                    if output.failed is not None:
                        entry.state = "failed" if output.failed else "ok"
            case Began(ToolCall() as call):
                # Only its own adapter can read the stream of an agent of the user's own.
                if not call.input:
                    self._add_call(index, call)
            case Ended(ToolCall() as call):
                self._close(call, bool(call.failed) if call.ended else None)
            case Words(text, ends):
                self._add_words(index, text, ends)
            case Thinking(text, subagent):
                self._add(index, "thinking", text, "Thinking", subagent)
            case SubagentWords(text, subagent):
                self._add(index, "words", text, subagent=subagent)
            case ModelCall() | Spent():
                model = self._agent.model if self._agent else None
                self._add_turn(index, self.turns.take(update, model))
            case Printed(command, kind, text) if command.invocation.agent is not None:
                self._add_output(index, "plain" if kind == "words" else kind, text)
            case Printed(command, _, text) if command in self._open:
                if isinstance(result := self._open[command][1].result, Growing):
                    result.add(text)
            case Began(Command(invocation=invocation) as command) if invocation.agent is None:
                entry = self._add(index, "command", "".join(invocation.argv[-1:]), invocation.role)
                entry.state, entry.shell, entry.result = "running", True, Growing(self._allowance)
                self._open[command] = len(self.entries) - 1, entry
            case Ended(Command(exit_code=code) as command):
                self._close(command, code != 0)
            case Began(AgentTurn() as turn):
                self._agent = turn
            case Ended(AgentTurn()):
                self._subagents, self._growing = {}, None
            case Began(Attempt(iteration=iteration, number=number)):
                again = f", attempt {number}" if number > 1 else ""
                heading = self._add(index, "heading", f"Iteration {iteration}{again}")
                heading.turn = None if again else Turn(None, iteration, 0)

    def _add(
        self, index: int, kind: Kind, text: str, title: str = "", subagent: str | None = None
    ) -> Entry:
        entry = Entry(index, kind, self._allowance.clip(text), clip(title, SHORTEST))
        (self._steps_of(index, subagent) if subagent else self.entries).append(entry)
        return entry

    def _steps_of(self, index: int, subagent: str) -> list[Entry]:
        steps = self.entries[self._subagents[subagent]].steps if subagent in self._subagents else []
        if not steps or len(steps) == MOST_STEPS:
            title, steps = "Subagent, continued" if steps else "Subagent", []
            self._subagents[subagent] = len(self.entries)
            self.entries.append(Entry(index, "subagent", title=title, steps=steps))
        return steps

    def _add_call(self, index: int, call: ToolCall) -> None:
        entry = self._add(index, "tool", call.text, call.name, call.subagent)
        number = self._subagents[call.subagent] if call.subagent else len(self.entries) - 1
        entry.state, self._open[call] = "running", (number, entry)
        if not (given := call.input):
            return
        keep, entry.shell = self._allowance.clip, given.shell
        if given.edits:
            entry.edits = tuple(
                Edit(clip(one.path, SHORTEST), one.old and keep(one.old), one.new and keep(one.new))
                for one in given.edits[:MOST_ITEMS]
            )
            if self._recorded and all(one.old is one.new is None for one in given.edits):
                entry.recorded = self._recorded.place_of(entry.edits)
        if isinstance(given.arguments, dict):
            others = {
                name: value
                for name, value in given.arguments.items()
                if value != given.text and (not given.edits or isinstance(value, int | float))
            }
            entry.arguments = keep("\n".join(outline(others))) if others else ""

    def _close(self, activity: Activity, failed: bool | None) -> None:
        if activity in self._open:
            entry = self._open.pop(activity)[1]
            if entry.state == "running":
                entry.state = "cut" if failed is None else "failed" if failed else "ok"

    def _add_words(self, index: int, text: str, ends: bool) -> None:
        """A message that comes in pieces is one entry, whatever is logged between them."""
        last = None if self._growing is None else self.entries[self._growing]
        if last and last.kind == "words" and isinstance(last.text, Growing):
            last.text.add(text)
        elif ends and text:
            self._add(index, "words", text)
        elif text:
            self._grow(index, "words", text)
        if ends:
            self._growing = None

    def _add_output(self, index: int, kind: Kind, text: str) -> None:
        last = self.entries[-1] if self._growing == len(self.entries) - 1 else None
        if last and last.kind == kind and isinstance(last.text, Growing):
            end = len(text) if last.text.length < PARAGRAPH else text.find("\n") + 1 or len(text)
            last.text.add(text[:end])
            if last.text.length >= PARAGRAPH and text[:end].endswith("\n"):
                self._growing = None
            text = text[end:]
        if text:
            self._grow(index, kind, text)

    def _grow(self, index: int, kind: Kind, text: str) -> None:
        self._growing, growing = len(self.entries), Growing(self._allowance)
        growing.add(text)
        self.entries.append(Entry(index, kind, growing))

    def _add_turn(self, index: int, turn: Turn | None) -> None:
        if turn:
            self.entries.append(Entry(index, "turn", turn=turn))

    def _note(self, index: int, event: Event) -> None:
        if (tone := tone_of(event)) is not None:
            # Why a run ended is at the top of its page, and was told here when it happened.
            whole = not isinstance(event, life.RunEnded)
            self._add(index, "note", sentence(event, whole=whole)).tone = tone
