"""Tasks, and what people tell their agents."""

from typing import Literal

from sandreel.events.base import Decision, Fact, Prose
from sandreel.events.outcome import Message

TaskState = Literal["needs_you", "failed", "running", "waiting", "in_review", "done"]


class TaskReported(Fact, frozen=True, kw_only=True, omit_defaults=True):
    """How a task of the fleet stands. The latest report for a `key`, in any fleet, holds.

    `id` is what people call it, and `source` its tracker or task file. `digest` is a hash of its
    text. `reason` is the question, the cause of a failure, or why it waits. A task that is
    `dropped` has left its tracker undone. `repeated`: its state and reason were these already.
    """

    key: str
    id: str
    state: Literal[TaskState, "dropped"]
    title: str = ""
    source: str = ""
    digest: str = ""
    reason: Prose = ""
    branch: str | None = None
    pull_request: str | None = None
    repeated: bool = False


class MessageReceived(Fact, frozen=True):
    """Someone has told this run's agent something, as with `sandreel tell`."""

    message: Message


class InterruptRequested(Decision, frozen=True):
    """The agent is to be ended, so that it can go on with a message. Its work is kept."""


class MessagesDelivered(Decision, frozen=True):
    """The agent has answered a prompt that held these messages."""

    ids: tuple[str, ...]
