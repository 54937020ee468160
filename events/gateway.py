"""The Gateway: connections out of a sandbox, and requests to the model."""

from typing import TYPE_CHECKING, Literal, TypeAlias

from sandreel.events.base import Decision, Fact, Prose, Request
from sandreel.events.values import Failure, Usage, Value

if TYPE_CHECKING:
    from sandreel.events.checks import CheckSandboxClosed  # noqa: F401

Dialect: TypeAlias = Literal["anthropic", "responses", "chat", "gemini"]
Ground: TypeAlias = Literal["allow_hosts", "model", "set_up", "expression"]
"""Why a host may be reached."""
Objection: TypeAlias = Literal["not_allowed", "no_network", "model_host", "local_address"]
"""Why it may not."""


class ConnectionRequested(Fact, frozen=True):
    """Something in the agent's sandbox, or in the check's, asks the proxy for a host."""

    connection: int
    host: str
    port: int
    in_check_sandbox: bool = False


class LookupRequested(Request["HostResolved"], frozen=True):
    """The name is allowed, so its addresses are wanted. No other name is ever looked up."""

    connection: int


class HostResolved(Fact, frozen=True):
    """The name's addresses. There are none if the lookup failed."""

    connection: int
    addresses: tuple[str, ...]


class ConnectionAllowed(Decision, frozen=True):
    """The host may be reached, at these addresses only, or through this machine's own proxy."""

    connection: int
    host: str
    port: int
    addresses: tuple[str, ...]
    ground: Ground


class ConnectionRefused(Decision, frozen=True):
    """The host gets no byte. A `routine` request is one that the CLI makes and does not need."""

    connection: int
    host: str
    port: int
    objection: Objection
    message: Prose
    routine: bool = False


class ConnectionClosed(Fact, frozen=True):
    """An allowed connection is over, after so many bytes to the host and from it."""

    connection: int
    sent: int
    received: int
    error: str | None = None


class LearningEnded(Decision, frozen=True):
    """The hooks that might reach any host are over. They are `complete` if set-up succeeded."""

    complete: bool


class LearningTeardownRequested(Request["CheckSandboxClosed"], frozen=True):
    """The sandbox in which the user's own commit was set up is to go, with its workspace."""


class HostsLearned(Decision, frozen=True):
    """The hosts that set-up reached are remembered, for as long as its hooks stay as they are."""

    hosts: tuple[str, ...]


class ExchangeRequested(Fact, frozen=True):
    """A CLI has sent a whole request for the model. `route` is an index into the spec's routes.

    `hosted_tools` are those of its tools that the provider would run on the web, and `own_tools`
    counts the rest. It is not `readable` if its body is no plain JSON object.
    `longest_answer` is its own limit on output tokens.
    """

    exchange: int
    route: int
    method: str
    path: str
    size: int = 0
    model: str | None = None
    hosted_tools: tuple[str, ...] = ()
    own_tools: int = 0
    readable: bool = True
    longest_answer: int | None = None


class ExchangeAllowed(Decision, frozen=True):
    """The request goes to the provider, without the `withheld` tools."""

    exchange: int
    dialect: Dialect | None
    withheld: tuple[str, ...] = ()


class ExchangeRefused(Decision, frozen=True):
    """The provider gets nothing, and the CLI gets an error with this status and message.

    With a `failure`, such as a spent budget, no later request will pass either.
    """

    exchange: int
    reason: str
    status: int
    message: Prose
    failure: Failure | None = None


class AnswerArriving(Fact, frozen=True):
    """A long answer still brings new content, so its agent is not idle."""

    exchange: int
    received: int


class ExchangeCut(Decision, frozen=True):
    """Its agent has exited, so nobody is to pay for the rest of the answer."""

    exchange: int


class TokenCount(Value, frozen=True):
    """An exchange's tokens. Of its cache writes, so many are kept for an hour, and cost more."""

    usage: Usage
    cache_write_1h_tokens: int = 0


class ExchangeEnded(Fact, frozen=True):
    """An allowed exchange is over. `status` is null if no answer began, and `error` says why.

    `retry_after` is the provider's, in seconds. `request` and `answer` are hashes in the run's
    record of exchanges, and `unrecorded` says why that could not be written.
    """

    exchange: int
    status: int | None
    received: int = 0
    error: str | None = None
    metered: TokenCount | None = None
    retry_after: float | None = None
    request: str | None = None
    answer: str | None = None
    unrecorded: str | None = None
