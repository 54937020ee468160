"""Pushing a run's branch, and opening its pull request."""

from typing import Literal, TypeAlias

from sandreel.events.base import Decision, Fact, Prose, Request
from sandreel.events.values import Failure, OpenedPullRequest, Report, Value

JOINER = "\N{WORD JOINER}"
"""It cannot be seen, and no forge reads a name or a number across it."""


class PublishRequested(Request["PublishFinished"], frozen=True):
    """The run is over, and its branch is to be pushed and get a pull request.

    `checked` needs no further check, if the branch stands there.
    """

    checked: str
    report: Report


class PublishFinished(Decision, frozen=True):
    """The verdict. With neither a failure nor a pull request, there was no change to propose."""

    failure: Failure | None
    pull_request: OpenedPullRequest | None = None


class RemoteRequested(Request["RemoteSurveyed"], frozen=True):
    """After `delay` seconds, the remote is to be fetched and its forge asked about `branch`."""

    branch: str
    delay: float = 0


class FoundPullRequest(Value, frozen=True):
    """The branch's newest pull request. `has_work`: its commits include the local branch's."""

    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    has_work: bool


class RemoteSurveyed(Fact, frozen=True, kw_only=True):
    """The branch stands at `local` here and at `pushed` on the remote.

    `common` is the newest commit of both, and `fork` the newest that `local` shares with the base.
    `changes`: the files differ from those at `fork`. `subject` is that of the first commit since.
    `taken_out`: `local` is built on these, which the remote has had and has no more.
    """

    local: str
    pushed: str | None
    common: str | None
    fork: str | None
    changes: bool
    subject: str = ""
    taken_out: tuple[str, ...] = ()
    pull_request: FoundPullRequest | None = None


class PushRequested(Request["BranchPushed | PushRaced"], frozen=True):
    """The remote's branch is to move on to `commit`, if it still stands at `old`."""

    branch: str
    old: str | None
    commit: str


class BranchPushed(Fact, frozen=True):
    """The remote has the work."""

    branch: str
    commit: str


class PushRaced(Fact, frozen=True):
    """Someone else moved the remote's branch first, so it is looked at again."""

    branch: str


class PullRequestRequested(Request["PullRequestOpened | PushRaced"], frozen=True):
    """The pull request `number` is to get this run's description, or else a new one is opened."""

    branch: str
    number: int | None
    title: Prose
    description: Prose


class PullRequestOpened(Fact, frozen=True):
    """The pull request has the description. It was there before, unless it is `new`."""

    pull_request: OpenedPullRequest
    new: bool


ForgeJob: TypeAlias = RemoteRequested | PushRequested | PullRequestRequested
