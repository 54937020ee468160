"""The prompt, and what the agent's stream means."""

from sandreel.events.base import Decision, Event, Fact, Prose, Request
from sandreel.events.outcome import ConversationState, NearMiss
from sandreel.events.values import Failure, PriceTier, Usage


class ExpansionRequested(Request["PromptExpanded | ExpansionFailed"], frozen=True):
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


class AgentRequested(Request["AgentFinished"], frozen=True):
    """One of the run's agents is to be started on the prompt.

    `budget_usd` is what the CLI is told is left. `budgeted`: dollars or tokens are capped.
    """

    agent: int
    conversation: ConversationState | None = None
    fork: bool = False
    budget_usd: float | None = None
    budgeted: bool = False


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


class PriceRequested(Request["PriceFound"], frozen=True):
    """A model was used, and neither the CLI nor the user has said what it costs."""

    model: str


class PriceFound(Fact, frozen=True):
    """The model's list price, by `source`. With no `tiers`, it is unknown."""

    model: str
    tiers: tuple[PriceTier, ...]
    source: str


class UsageReadRequested(Request["UsageRead"], frozen=True):
    """The agent has exited, and its own files know more of its usage than its stream did."""

    agent: int
    key: str


class UsageRead(Fact, frozen=True):
    """The usage in those files, a request a line. It is null if they could not be read."""

    lines: str | None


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
    """The verdict. `text` is a tail of its words, and `tagged` the structured output in them.

    `last_words` are the end of those that followed its last tool call.
    """

    signal: str | None
    failure: Failure | None
    usage: Usage
    text: str
    tagged: str | None
    conversation: ConversationState | None
    near_miss: NearMiss | None = None
    last_words: str = ""


class AgentSpoke(Event, frozen=True):
    """The agent's words, for observers. They are a view of its output, and are not logged again."""

    text: str
