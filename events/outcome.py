"""How far a run has come, and how it ended."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from sandreel.events.base import Prose
from sandreel.events.values import (
    Carried,
    ChangedTests,
    Checkpoint,
    Failure,
    OpenedPullRequest,
    Report,
    SavedWork,
    Status,
    Usage,
    Value,
)

TEXT_TAIL = 32768
"""How many characters of the agent's words a result keeps."""


class ConversationState(Value, frozen=True):
    """A CLI's conversation, whose it is (an index into the run's agents), and its usage so far."""

    id: str
    agent: int
    usage: Usage


class KeptConversation(Value, frozen=True):
    """A conversation whose files are beside the log of run `run_id`.

    `signal_asked`: the prompt with which it began names a completion signal.
    """

    run_id: str
    state: ConversationState
    signal_asked: bool = False


class Message(Value, frozen=True):
    """What a person has told an agent, in answer to `question` if there was one.

    It is `delivered` once an agent has answered a prompt that held it.
    """

    id: str
    text: str
    sender: str
    time: datetime
    question: str | None = None
    delivered: bool = False


def merged(*lists: Iterable[Message]) -> tuple[Message, ...]:
    """Each message once, and delivered if it was in any of them."""
    found: dict[str, Message] = {}
    for message in (message for some in lists for message in some):
        if message.delivered or message.id not in found:
            found[message.id] = message
    return tuple(found.values())


def with_delivered(messages: Iterable[Message], ids: Iterable[str]) -> tuple[Message, ...]:
    ids = set(ids)
    return tuple(replace(one, delivered=True) if one.id in ids else one for one in messages)


class NearMiss(Value, frozen=True):
    """The agent wrote this signal in a way that does not count, and gave no other."""

    signal: str
    reason: Prose


class Iteration(Value, frozen=True, kw_only=True):
    """One finished iteration. `signal` is the completion signal, if one came and counted.

    `signal_asked`: its prompt named a completion signal. `held` is the commit of its leftovers, if
    that went on a branch of its own.
    """

    number: int
    agent: str
    signal: str | None = None
    commits: tuple[str, ...] = ()
    usage: Usage = Usage()
    changed: bool = False
    error: Failure | None = None
    tests: ChangedTests = ChangedTests()
    near_miss: NearMiss | None = None
    signal_asked: bool = False
    held: str | None = None


class Unsaved(Value, frozen=True):
    """An iteration that ended well, whose work is only in the workspace of run `run_id`.

    `start` was HEAD when it began.
    """

    iteration: Iteration
    start: str
    run_id: str


class Accepted(Value, frozen=True):
    """An iteration that ended well, with its work, which has yet to land."""

    iteration: Iteration
    start: str
    work: SavedWork


class Handover(Value, frozen=True):
    """The state in which a run left a warm sandbox. If `lost`, a new one is needed.

    `littered`: hooks have run over the checkpoint, which has yet to be put back.
    """

    checkpoint: Checkpoint
    lost: bool
    littered: bool = False


class Progress(Value, frozen=True, kw_only=True):
    """What a resumed run takes over.

    `checkpoint` is the end of the last good iteration, and `last` what was saved of it.
    `former` are commits that the branch has had, and `carried` the last copy made for it.
    `interrupted` is the work of an attempt at the next iteration, which the provider cut short,
    and `conversation` is that attempt's, until another attempt's agent starts.
    `expression_hosts` are those that the prompt's expressions reached before an agent started.
    """

    iterations: tuple[Iteration, ...] = ()
    usage: Usage = Usage()
    seconds: float = 0
    checkpoint: Checkpoint | None = None
    unsaved: Unsaved | None = None
    pending: Accepted | None = None
    last: SavedWork | None = None
    text: str = ""
    output: Any = None
    saved_ref: str | None = None
    kept_branch: str | None = None
    former: tuple[str, ...] = ()
    carried: Carried | None = None
    warnings: tuple[str, ...] = ()
    interrupted: Checkpoint | None = None
    conversation: KeptConversation | None = None
    expression_hosts: tuple[str, ...] = ()
    agent_has_started: bool = False
    last_words: str = ""
    messages: tuple[Message, ...] = ()

    @property
    def commits(self) -> tuple[str, ...]:
        return tuple(commit for iteration in self.iterations for commit in iteration.commits)


class Outcome(Value, frozen=True, kw_only=True):
    """A run's result.

    `commits` are the run's own, on `branch`. `saved_ref` holds work that did not land, and
    `unlanded` is that work's state. `workspace` is set if the folder had to be kept.
    `signal_missing`: it is `finished`, and its prompt asked for a signal that never came.
    `summary` is for a pull request: what the agent said after its last tool call.
    `landed_head` is for a warm sandbox: its newest commit that the branch has, or has a copy of.
    """

    run_id: str
    name: str | None = None
    status: Status
    completion_signal: str | None = None
    iterations: tuple[Iteration, ...] = ()
    commits: tuple[str, ...] = ()
    branch: str | None = None
    saved_ref: str | None = None
    text: str = ""
    output: Any = None
    usage: Usage = Usage()
    warnings: tuple[Prose, ...] = ()
    error: Failure | None = None
    unlanded: Checkpoint | None = None
    workspace: str | None = None
    conversation: ConversationState | None = None
    collected: tuple[str, ...] = ()
    handover: Handover | None = None
    signal_missing: bool = False
    landed_head: str | None = None
    messages: tuple[Message, ...] = ()
    pull_request: OpenedPullRequest | None = None
    summary: str = ""


def report_of(outcome: Outcome, hash: str | None = None) -> Report:
    tests = [iteration.tests for iteration in outcome.iterations]
    changed = tuple(dict.fromkeys(path for one in tests for path in one.changed))
    deleted = tuple(dict.fromkeys(path for one in tests for path in one.deleted))
    says_more = outcome.summary.strip() not in ("", outcome.completion_signal)
    return Report(
        run_id=outcome.run_id,
        name=outcome.name,
        text=(outcome.summary if says_more else outcome.text)[-TEXT_TAIL // 4 :],
        usage=outcome.usage,
        tests=ChangedTests(changed, deleted),
        unfinished=outcome.signal_missing,
        hash=hash,
    )
