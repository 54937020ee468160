"""What one log says about commits: when each came back, and what the agent did before that."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from sandreel.actors.agent.protocol import SubagentWords, Words
from sandreel.events.base import Event, Record
from sandreel.events.landing import CandidateBuilt, CandidateRequested, WorkCarried
from sandreel.events.life import IterationStarted, RunStarted, WorkAccepted
from sandreel.events.pull_requests import PullRequestOpened
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import RunSpec
from sandreel.events.values import SavedWork
from sandreel.events.workspace import SaveRequested, WorkSaved
from sandreel.replay.blame.history import Line
from sandreel.replay.blame.writer import Writer, find_writer
from sandreel.replay.model import activities
from sandreel.replay.model.fold import RunModel
from sandreel.replay.rerunning.turns import Turns

WORDS = 2000
Kind = Literal["agent", "leftovers", "snapshot", "merge", "setup", "exec"]


@dataclass
class Save:
    """`began` is the `seq` of the attempt's start, or 0 if no agent had run in this log."""

    record: Record[Event]
    work: SavedWork
    request: SaveRequested
    began: int
    accepted: bool = False


@dataclass
class Merge:
    """`commit` was built to join `parts`."""

    record: Record[Event]
    commit: str
    parts: list[str]
    began: int


@dataclass
class Trail:
    log: Path
    spec: RunSpec
    saves: list[Save] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)
    """Commits made for a branch that was rewritten, each with its original."""
    last_began: int = 0
    pull_request: int | None = None

    @property
    def given(self) -> list[str]:
        """The commits that the run began from, under which nothing is its own."""
        starts = filter(None, (self.spec.start, self.spec.progress.checkpoint))
        return [self.spec.git.base, *(start.head for start in starts)]


def read_trail(log: Path) -> Trail | None:
    """As far as the log can be read. A fleet's has none."""
    trail, request, head = None, SaveRequested(""), None
    with suppress(LogError, OSError):
        for record in LogReader(log):
            event = record.event
            if trail is None:
                if not isinstance(event, RunStarted):
                    return None
                trail = Trail(log, event.spec)
            match event:
                case IterationStarted():
                    trail.last_began = record.seq
                case SaveRequested():
                    request = event
                case WorkSaved(work):
                    trail.saves.append(Save(record, work, request, trail.last_began))
                case WorkAccepted() if trail.saves:
                    trail.saves[-1].accepted = True
                case WorkCarried(carried):
                    trail.copies |= carried.copies
                case PullRequestOpened(opened):
                    trail.pull_request = opened.number
                case CandidateRequested():
                    head = event.head
                case CandidateBuilt(tip, commit) if head and tip and commit not in (tip, head):
                    trail.merges.append(Merge(record, commit, [tip, head], trail.last_began))
    return trail


class ToolCall(msgspec.Struct, kw_only=True):
    """`text` is its command or main argument. `names_file`: that has the blamed file's name."""

    seq: int
    name: str
    text: str
    result: str | None
    names_file: bool = False


class Attempt(msgspec.Struct, kw_only=True):
    """One attempt at an iteration. `blind`: this agent's output does not show its tool calls."""

    iteration: int | None = None
    attempt: int | None = None
    agent: str | None = None
    model: str | None = None
    prompt: str | None = None
    tool_calls: list[ToolCall] = []
    blind: bool = False
    written_by: Writer | None = None
    """For a line, the call that wrote it, if one has its text."""


def read_attempt(trail: Trail, began: int, line: Line | None) -> Attempt:
    path, words, said = line.path if line else None, "", dict[activities.ToolCall, str]()
    model, updates = RunModel(trail.log, trail.spec, "output"), list[activities.Update]()
    with suppress(LogError, OSError):
        for record in LogReader(trail.log):
            if record.seq > began and isinstance(record.event, IterationStarted):
                break
            if record.seq >= began:
                for update in model.see(record):
                    match update:
                        case activities.Began():
                            updates.append(update)
                        case Words(text) | SubagentWords(text):
                            words = (words + text + "\n" * getattr(update, "ends", True))[-WORDS:]
                        case activities.InputPrinted(call):
                            said[call] = words.strip()
                        case activities.OutputPrinted():
                            words = ""
    updates += model.close()
    begun = [one.activity for one in updates if isinstance(one, activities.Began)]
    found = Attempt(blind=model.blind)
    if attempt := model.attempt:
        found.iteration, found.attempt = attempt.iteration, attempt.number
        found.prompt = attempt.prompt
    if turn := next((one for one in begun if isinstance(one, activities.AgentTurn)), None):
        found.agent, found.model = turn.name, turn.model
    found.tool_calls = [
        ToolCall(
            seq=call.began.seq,
            name=call.name,
            text=call.text,
            result=call.result,
            names_file=path is not None and Path(path).name in call.text,
        )
        for call in begun
        if isinstance(call, activities.ToolCall)
    ]
    if line and found.iteration:
        text, turns = line.text.decode(errors="replace"), Turns(trail.log, found.iteration)
        found.written_by = find_writer(list(said.items()), turns, line.path, text)
    return found
