"""Landing commits on a branch."""

from sandreel.events.base import Decision, Fact
from sandreel.events.values import Failure, Past, SavedWork


class LandingRequested(Decision, frozen=True):
    """The saved work is to land on `branch`. With `hold`, it only gets a branch of its own.

    `final`: the branch is checked even if it has the work. `check_only`: it is known to have it.
    """

    branch: str
    work: SavedWork
    past: Past | None
    final: bool = False
    check_only: bool = False
    hold: Failure | None = None


class LandingFinished(Decision, frozen=True):
    """The verdict. The workspace is to go on from `onto`. Held work is on `kept_branch`."""

    failure: Failure | None
    onto: str | None = None
    kept_branch: str | None = None


class CandidateRequested(Decision, frozen=True):
    """The run joins the branch's merge queue, then has `head` merged away from the checkout.

    With no `head`, there is nothing to land, and the branch is only to be checked.
    """

    branch: str
    head: str | None
    past: Past | None


class CandidateBuilt(Fact, frozen=True):
    """The commit that the branch would move to, from `tip`."""

    tip: str | None
    commit: str
    warning: str | None


class CheckFinished(Decision, frozen=True):
    """The check's verdict on that commit. If `recalled`, it had run there and did not again."""

    commit: str
    failure: Failure | None
    recalled: bool = False


class MoveRequested(Decision, frozen=True):
    """The branch is to move to `commit`, if it still stands at `tip`."""

    branch: str
    tip: str | None
    commit: str


class BranchMoved(Fact, frozen=True):
    """The work has landed."""

    branch: str
    commit: str


class BranchRaced(Fact, frozen=True):
    """Someone else moved the branch first, so the candidate is built again."""

    branch: str


class QueueLeft(Decision, frozen=True):
    """The run gives up its place in the merge queue."""


class KeepRequested(Decision, frozen=True):
    """Work that cannot land is to get a branch."""

    branch: str
    head: str


class WorkKept(Fact, frozen=True):
    """The branch that holds it."""

    branch: str
