"""A re-run: the agent runs again, and its model's answers come from an earlier run's record."""

from typing import Literal

from sandreel.events.base import Decision, Fact, Request
from sandreel.events.values import Checkpoint, Failure, IgnoredFiles, Value

NO_ANSWER, STOPPED = "no_answer", "stopped"
"""The kinds of failure with which a re-run's agent ends when the record is to go no further."""


class TurnAt(Value, frozen=True, order=True):
    """A turn is an answer to a request that offered tools. Each iteration counts its own from 1."""

    iteration: int
    turn: int


class Ending(Value, frozen=True, kw_only=True):
    """How one start of the agent ended. `failure` is the agent's, or else the check's.

    If its work was saved, it left `head` and the tree `files`, of which `snapshot` is a commit.
    """

    signal: str | None = None
    failure: Failure | None = None
    head: str | None = None
    files: str | None = None
    snapshot: str | None = None


class RecordedCheck(Value, frozen=True, kw_only=True):
    """The check ran on `commit`, which may hold others' work, while the branch stood at `tip`.

    If it was `final`, what the agent left uncommitted was checked too.
    """

    commit: str | None = None
    tip: str | None = None
    final: bool = False


class RecordedStart(Value, frozen=True, kw_only=True):
    """One start of the agent in the original. Its first turn follows `turns_before` others.

    It began from `state`, whose tree is `files`, unless it went on with what was there.
    It `continues` the conversation of that earlier start, or with -1 that of an earlier run.
    It was `cut_off` if the cause of its end lay outside the sandbox: a stop, a budget, a provider.
    """

    iteration: int
    attempt: int
    agent: int
    prompt: str
    turns_before: int = 0
    turns: int = 0
    state: Checkpoint | None = None
    files: str | None = None
    ignored: IgnoredFiles | None = None
    continues: int | None = None
    cut_off: bool = False
    ending: Ending = Ending()
    check: RecordedCheck | None = None


class RerunSpec(Value, frozen=True, kw_only=True):
    """What a re-run repeats. `run_id` is the original's last log, and `hash` of its last line.

    `set_up` is how the original stood after its hooks. `failure` is why it failed, if it did.
    `until` is the turn before which to stop, and with `shell` the user enters where it stops.
    A stranger's log is not `trusted`.
    `set_up_hosts` are those that the original could reach, and now only hooks can.
    """

    run_id: str
    hash: str
    starts: tuple[RecordedStart, ...]
    source: Literal["gateway", "stream"] = "gateway"
    set_up: Ending = Ending()
    failure: Failure | None = None
    until: TurnAt | None = None
    shell: bool = False
    trusted: bool = True
    set_up_hosts: tuple[str, ...] = ()


class Difference(Value, frozen=True, kw_only=True):
    """A call that the model made at that turn got another result. `diff` leaves the noise out."""

    at: TurnAt
    call_id: str
    tool: str
    call: str
    diff: str


class AnswerServed(Fact, frozen=True):
    """A request got the recorded answer of that turn, which makes these tool calls."""

    exchange: int
    iteration: int
    turn: int
    calls: tuple[str, ...] = ()


class ResultDiffered(Fact, frozen=True):
    """A tool's result is not the recorded one."""

    difference: Difference


class AnswerMissing(Fact, frozen=True):
    """The record has no answer to this request, which follows the turn `after`.

    A `side` request offers no tools, as when it asks for a title, and the agent goes on without.
    """

    exchange: int
    after: TurnAt
    side: bool = False


class AnswerWithheld(Fact, frozen=True):
    """The agent has asked for the turn before which the re-run is to stop."""

    exchange: int
    at: TurnAt


class PauseRequested(Request["PauseEnded"], frozen=True):
    """The sandbox is to stay until the user has had a shell in it."""


class PauseEnded(Fact, frozen=True):
    """The user has left that shell."""


class RerunVerdict(Value, frozen=True, kw_only=True):
    """What a re-run showed. Null means that it did not see enough to tell.

    `parted` is the first turn at which the two differ in any way, and `difference` the first
    result that does. `unanswered` are the turns after which a request had no answer, and `unasked`
    those whose answers were never asked for. `recorded` and `again` are the first endings that
    differ, or else the last.
    """

    same_tree: bool | None = None
    same_outcome: bool | None = None
    failure_gone: bool | None = None
    parted: TurnAt | None = None
    difference: Difference | None = None
    stopped_at: TurnAt | None = None
    unanswered: tuple[TurnAt, ...] = ()
    unanswered_side_requests: int = 0
    unasked: tuple[TurnAt, ...] = ()
    served: int = 0
    turns: int = 0
    recorded: Ending = Ending()
    again: Ending | None = None


class RerunJudged(Decision, frozen=True):
    """The re-run has been compared with its original."""

    verdict: RerunVerdict
