"""The prompt, and what the agent's stream means."""

from sandreel.events.base import Decision, Event, Prose
from sandreel.events.outcome import ConversationState
from sandreel.events.values import Failure, Usage


class ExpansionRequested(Decision, frozen=True):
    """The prompt is wanted, with `feedback` after it, or (`alone`) the feedback by itself."""

    feedback: Prose | None = None
    alone: bool = False


class ExpressionEvaluated(Decision, frozen=True):
    """A shell expression gave its output, of about this many tokens (characters / 4)."""

    command: str
    line: int
    tokens: int


class PromptExpanded(Decision, frozen=True):
    """The prompt as the agent gets it."""

    text: str


class ExpansionFailed(Decision, frozen=True):
    """There is no prompt, and all of its commands are gone."""

    failure: Failure


class AgentRequested(Decision, frozen=True):
    """One of the run's agents is to be started on the prompt."""

    agent: int
    conversation: ConversationState | None = None
    fork: bool = False
    budget_usd: float | None = None


class ToolCalled(Decision, frozen=True):
    """The agent called a tool."""

    id: str
    name: str
    summary: str


class ToolFinished(Decision, frozen=True):
    """That call has its result."""

    id: str
    is_error: bool


class UsageReported(Decision, frozen=True):
    """All that the run has used so far, before any resume too."""

    total: Usage


class SignalSeen(Decision, frozen=True):
    """The agent gave a completion or failure signal."""

    signal: str


class SignalWithdrawn(Decision, frozen=True):
    """What followed shows that it was not the end."""

    signal: str
    reason: Prose


class SignalIgnored(Decision, frozen=True):
    """The agent only mentioned the signal."""

    signal: str
    reason: Prose


class GraceStarted(Decision, frozen=True):
    """The agent has this long to exit. Output restarts the wait, up to five times it in all."""

    seconds: float


class GraceExpired(Decision, frozen=True):
    """The agent stayed, and is killed. The iteration still succeeds."""

    waited: float


class IdleKilled(Decision, frozen=True):
    """The agent printed nothing for this long, and is killed. `tool` is the call that was open."""

    seconds: float
    tool: str | None


class AgentFinished(Decision, frozen=True, kw_only=True):
    """The verdict. `text` is a tail of its words, and `tagged` the structured output in them."""

    signal: str | None
    failure: Failure | None
    usage: Usage
    text: str
    tagged: str | None
    conversation: ConversationState | None


class AgentSpoke(Event, frozen=True):
    """The agent's words, for observers. They are a view of its output, and are not logged again."""

    text: str
