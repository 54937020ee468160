"""What an agent adapter must do: say how to start its CLI, and what the CLI's stream means.

Adapters run inside the Agent machine, so they are pure: no I/O, no clock, no randomness.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

import msgspec

from sandreel.events.values import Failure, Usage, Value

LONGEST_SUMMARY = 200
"""Characters of a tool's main argument that the log has as an event."""


class Words(Value, frozen=True, gc=False):
    """The top-level agent's own words, each once. `ends` is false for a part of a message."""

    text: str
    ends: bool = True


class ToolCall(Value, frozen=True):
    """A tool was called. `summary` is its main argument, such as the command or the path."""

    id: str
    name: str
    summary: str = ""


class ToolResult(Value, frozen=True, gc=False):
    id: str
    is_error: bool = False


class TaskStarted(Value, frozen=True):
    """Work has begun that no open tool call may stand for, such as a command in the background.

    Until it ends, it counts as an open tool. If it is that of an open `call`, the call stays open.
    """

    id: str
    name: str
    call: str | None = None


class TaskEnded(Value, frozen=True):
    id: str


class Heartbeat(Value, frozen=True):
    """This line shows only that the CLI is alive, so it is no progress. It ends a line's items."""


class Retrying(Value, frozen=True):
    """A request failed, and the CLI will try it again. It ends a line's items, and is no progress.

    `seconds` is the wait, if the CLI tells, and infinite if its retries can never succeed.
    A CLI that tells only when the wait is over gives `longest`, which its own backoff never
    exceeds: the provider asked for any longer wait.
    """

    failure: Failure
    seconds: float | None = None
    longest: float | None = None


class TimeZone(Value, frozen=True):
    """The zone of the times in the CLI's messages, in minutes east of UTC."""

    minutes: int


class Conversation(Value, frozen=True):
    """The CLI's own id for this conversation."""

    id: str


class Spent(Value, frozen=True):
    """All that this process has used so far. It replaces any earlier `Spent` or `ModelCall`.

    If `usage` has no cost, it is priced as `model`'s.
    """

    usage: Usage
    model: str | None = None


class ModelCall(Value, frozen=True):
    """One request's usage, on top of the last `Spent`.

    It replaces an earlier one with its `id`, but never lowers the count of output tokens.
    """

    id: str
    model: str | None
    usage: Usage
    cache_write_1h_tokens: int = 0
    """Those of the cache writes that are kept for an hour, which cost more."""


class Awaiting(Value, frozen=True):
    """Whether a report is due for something already paid for: an answer's usage, or the result."""

    report: bool


class Notice(Value, frozen=True):
    """Something that the user should know of, which is no failure: a retry, a denied tool."""

    message: str


class Finished(Value, frozen=True):
    """The CLI's own verdict. The last one stands.

    A failure's kind is `auth`, `rate_limit`, `overloaded`, `context`, `budget` or `agent`.
    """

    failure: Failure | None = None


class View(Value, frozen=True):
    """What only a reader of the log wants. A parser gives these if `Turn.views` asks for them.

    No machine acts on one and none is logged, since the output that it comes from is.
    """


class Edit(Value, frozen=True):
    """`new` replaces `old` in a file, or all of it if `old` is None.

    With neither, the file was deleted or the stream does not say how it changed.
    """

    path: str
    old: str | None = None
    new: str | None = None


class ToolInput(View, frozen=True):
    """A call in full. `text` is its main argument, which is a script if it is for a `shell`.

    `subagent` is the id of the subagent that made it. Such a call has no `ToolCall`.
    """

    id: str
    name: str
    text: str
    arguments: Any
    shell: bool = False
    edits: tuple[Edit, ...] = ()
    subagent: str | None = None


class ToolOutput(View, frozen=True):
    """All of a call's output so far. `failed` is None until the call has returned."""

    id: str
    text: str
    failed: bool | None = None


class Thinking(View, frozen=True):
    text: str
    subagent: str | None = None


class SubagentWords(View, frozen=True):
    text: str
    subagent: str


class ModelNamed(View, frozen=True):
    """The top-level agent's model, whenever it is another than the stream last named."""

    name: str


Metered: TypeAlias = Spent | ModelCall
Item: TypeAlias = (
    Words
    | ToolCall
    | ToolResult
    | TaskStarted
    | TaskEnded
    | Heartbeat
    | Retrying
    | TimeZone
    | Conversation
    | Metered
    | Awaiting
    | Notice
    | Finished
    | View
)


class Parser(Protocol):
    """Reads the stdout of one process."""

    def parse(self, line: bytes) -> Sequence[Item]:
        """What one line, without its LF, means. A line that it does not know means nothing."""

    def close(self, exit_code: int | None, stderr: str) -> Sequence[Item]:
        """What is left to say once the process has ended. `stderr` is a bounded tail."""


@runtime_checkable
class UsageParser(Protocol):
    """A parser whose CLI keeps usage in files, which `Traits.read_usage` prints after the exit."""

    def usage_key(self) -> str | None:
        """The argument for that script, or None if the stream has told all."""

    def parse_usage(self, lines: Sequence[bytes]) -> Sequence[Item]:
        """What the script's output means. There are no lines if it failed."""


@runtime_checkable
class StderrParser(Protocol):
    """A parser may also have this, for a CLI that reports some things on stderr only."""

    def parse_stderr(self, line: str) -> Sequence[Item]: ...


class Turn(Value, frozen=True):
    """One start of the CLI."""

    conversation: str | None = None
    """The conversation to go on with."""
    fork: bool = False
    """Leave that conversation as it is, and go on under a new id."""
    spent_before: Usage = Usage()
    """That conversation's usage so far, for a CLI that reports running totals."""
    budget_usd: float | None = None
    """What is left of the budget, for a CLI that can stop itself."""
    budgeted: bool = False
    """Dollars or tokens are capped, so usage should be reported as early as it can be."""
    interactive: bool = False
    """Start the CLI's own interface. The prompt, if any, is then in `$SANDREEL_PROMPT`."""
    base_urls: dict[str, str] = msgspec.field(default_factory=dict)
    """The Gateway's routes for a built-in agent, by provider. They go before its `base_url`."""
    confined: bool = False
    """Only allowed hosts can be reached, so the CLI should not ask for those that it can spare."""
    views: bool = False
    """The output comes from a log and not from a live run, so each `View` is wanted too."""


class Launch(Value, frozen=True):
    """How to start the CLI. The prompt arrives on stdin."""

    argv: tuple[str, ...]
    env: dict[str, str] = msgspec.field(default_factory=dict)


class Traits(Value, frozen=True):
    """What Sandreel must know of an agent before it starts."""

    name: str
    program: str | None = None
    """The executable that the sandbox must have."""
    credentials: tuple[str, ...] = ()
    """Variables that are taken from `.sandreel/.env` or the host, and masked."""
    needs_credentials: bool = False
    """In a sandbox, having none of them is refused."""
    measures: tuple[Literal["tokens", "cost"], ...] = ()
    """What its stream reports."""
    deltas: tuple[tuple[str, ...], ...] = ()
    """Paths of JSON keys to text that comes in pieces, across which a secret may be cut."""
    save_conversation: str | None = None
    """A script for `sh` that copies conversation `$1` into the empty folder `$2`."""
    load_conversation: str | None = None
    """A script for `sh` that puts conversation `$1` back from folder `$2`, in a new sandbox."""
    interactive: bool = False
    """Whether it has an interface of its own."""
    reports_result: bool = False
    """Its stream always ends with `Finished`, so one that does not was cut short."""
    read_usage: str | None = None
    """A script for `sh` that prints the usage in the CLI's files. `$1` is the parser's key."""


class Agent(Protocol):
    """An agent CLI with its settings."""

    @property
    def traits(self) -> Traits: ...

    @property
    def env(self) -> Mapping[str, str]:
        """Variables declared with the agent. Sandreel masks them and adds them to its commands."""

    def launch(self, turn: Turn) -> Launch: ...

    def parser(self, turn: Turn) -> Parser | None:
        """A fresh parser, or None if stdout is plain text and so the agent's words."""
