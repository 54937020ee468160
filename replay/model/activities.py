"""What the fold makes of a run, and how it tells its reader.

An activity is one object from its start to its end, and the fold fills it in as the log goes on.
"""

from typing import Literal, TypeAlias

import msgspec

from sandreel.actors.agent.protocol import (
    Metered,
    SubagentWords,
    Thinking,
    ToolInput,
    ToolOutput,
    Words,
)
from sandreel.events.base import Event, Record
from sandreel.events.commands import Invocation
from sandreel.events.outcome import Iteration
from sandreel.events.values import Failure, SavedWork, Usage


class Activity(msgspec.Struct, eq=False, kw_only=True, gc=False):
    """`ended` is None while it lasts, and stays so if it was cut short with no event of its own."""

    began: Record[Event]
    ended: Record[Event] | None = None


class Attempt(Activity, kw_only=True):
    """One try at an iteration. The last has the iteration's `result`.

    `prompt` is the first that the agent got, and `work` the last that was saved.
    """

    iteration: int
    number: int
    prompt: str | None = None
    work: SavedWork | None = None
    failure: Failure | None = None
    result: Iteration | None = None


class AgentTurn(Activity, kw_only=True):
    """One start of `spec.agents[agent]`. An attempt has more than one if it asks again.

    `model` is the one that was set, or else the first that the stream named. `usage` is this
    start's own, and `usage_seq` the last event that told of it. It is `unpriced` if no cost is
    known, unless the model's provider refused it from the start.
    """

    agent: int
    name: str
    model: str | None
    usage_seq: int
    unpriced: bool
    usage: Usage = Usage()
    failure: Failure | None = None
    conversation: str | None = None


class Command(Activity, kw_only=True):
    """A hook, an expression, the agent's process, a check, a commit or an `exec`."""

    name: str
    invocation: Invocation
    exit_code: int | None = None


class ToolCall(Activity, kw_only=True):
    """`input` and `output` are there if the stream is read and its format is known.

    If `logged`, it began with a `ToolCalled` event. Any other call is known from the stream
    alone: a subagent's, or one after which the log breaks off.
    """

    id: str
    name: str
    summary: str = ""
    input: ToolInput | None = None
    output: str | None = None
    failed: bool | None = None
    logged: bool = False

    @property
    def text(self) -> str:
        """Its command or main argument, as much as is known."""
        return self.input.text if self.input else self.summary

    @property
    def subagent(self) -> str | None:
        return self.input.subagent if self.input else None

    @property
    def result(self) -> Literal["ok", "failed"] | None:
        return None if self.ended is None else "failed" if self.failed else "ok"


class Began(msgspec.Struct, gc=False):
    activity: Activity


class Ended(msgspec.Struct, gc=False):
    """It is over, whether by an event of its own or not."""

    activity: Activity


class InputPrinted(msgspec.Struct, gc=False):
    """The stream has shown a call, in its place among the words. This precedes its `Began`."""

    call: ToolCall


class OutputPrinted(msgspec.Struct, gc=False):
    """The stream has shown a call's output so far, or its result."""

    call: ToolCall
    output: ToolOutput


class Printed(msgspec.Struct, gc=False):
    """Output that no adapter reads. `words` is the stdout of an agent that prints plain text."""

    command: Command
    kind: Literal["stdout", "stderr", "words"]
    text: str


class LineDropped(msgspec.Struct, gc=False):
    """A line of the agent's stream was too long to read, and may have held a call."""


Update: TypeAlias = (
    Began
    | Ended
    | InputPrinted
    | OutputPrinted
    | Printed
    | LineDropped
    | Words
    | SubagentWords
    | Thinking
    | Metered
)
