"""Landing commits on a branch."""

from sandreel.events.base import Decision, Fact, Prose, Request
from sandreel.events.values import Carried, Failure, Past, Reset, SavedWork, Value


class LandingRequested(Request["LandingFinished"], frozen=True):
    """The saved work is to land on `branch`. With `hold`, it only gets a branch of its own.

    `final`: the branch is checked even if it has the work. `check_only`: it is known to have it.
    A `draft` is for a task's own branch, and passes the guards but not the check.
    """

    branch: str
    work: SavedWork
    past: Past | None
    final: bool = False
    check_only: bool = False
    hold: Failure | None = None
    draft: bool = False


class LandingFinished(Decision, frozen=True):
    """The verdict. The workspace is to go on from `onto`. Held work is on `kept_branch`.

    `commits` take the place of the saved ones, if those had to be copied.
    """

    failure: Failure | None
    onto: str | None = None
    kept_branch: str | None = None
    commits: tuple[str, ...] | None = None


class ReversalSearchRequested(Request["ReversalsFound"], frozen=True):
    """`head` is to be searched for changes of others that it lacks because of these resets."""

    head: str
    resets: tuple[Reset, ...]
    former: tuple[str, ...]


class ReversalsFound(Fact, frozen=True):
    """Where it lacks them. `repaired` is the work with them put back, unless that conflicts."""

    paths: tuple[str, ...]
    repaired: str | None


class CandidateRequested(Request["AncestryFound"], frozen=True):
    """The run waits for the branch's lock, and then asks how `head` stands to the branch.

    With no `head`, there is nothing to land, and the branch is only to be checked. `former` are
    commits that the branch has had. `copy` was made of `head` before a crash. With `onto`, the
    candidate of the run ahead, the branch is taken to stand there, and its lock is not needed.
    Nor is it if the run `only_looks`, and will not move the branch.
    """

    branch: str
    head: str | None
    past: Past | None
    former: tuple[str, ...] = ()
    copy: str | None = None
    onto: str | None = None
    only_looks: bool = False

    @property
    def needs_lock(self) -> bool:
        return not (self.onto or self.only_looks)


class AncestryFound(Fact, frozen=True):
    """Where the branch stands, and the newest commit that it has in `common` with the work.

    `taken_out`: the work is built on these, which the branch has had and has no more.
    `given_up`: the agent began with this commit of the branch, and the work lacks it. If
    `rewritten`, the work has another version of the run's own commits in its place.
    If `speculative`, the branch has yet to reach `tip`.
    """

    tip: str | None
    common: str | None = None
    taken_out: tuple[str, ...] = ()
    given_up: str | None = None
    rewritten: bool = False
    has_copy: bool = False
    speculative: bool = False


class MergeRequested(Request["CandidateBuilt | WorkConflicted"], frozen=True):
    """`head` is to be merged with `tip`, away from the checkout. It supersedes `replaced`."""

    branch: str
    tip: str
    head: str
    replaced: str | None


class CandidateBuilt(Fact, frozen=True):
    """The merge commit that the branch would move to, from `tip`.

    Logs of 0.1.0 have one for every candidate, and only they have a `warning`.
    """

    tip: str | None
    commit: str
    warning: str | None = None


class CarryRequested(Request["WorkCarried | WorkConflicted"], frozen=True):
    """The commits that `head` adds to `taken_out` are to be copied onto `tip`."""

    head: str
    tip: str
    taken_out: tuple[str, ...]


class RewordRequested(Request["WorkCarried"], frozen=True):
    """What `work` adds to `old` is to be copied, with messages on which no forge acts."""

    old: str
    work: Carried


class WorkCarried(Fact, frozen=True):
    """The copies."""

    carried: Carried


class WorkConflicted(Fact, frozen=True):
    """The merge or the copy cannot be made without a choice in these files."""

    paths: tuple[str, ...]


class InspectionRequested(Request["ChangesInspected"], frozen=True):
    """What the branch would gain from `old` to `new` is to be looked through."""

    branch: str
    old: str
    new: str


class SecretsFound(Value, frozen=True):
    """The secrets in the commits after `since`, of the repository or of a submodule."""

    names: tuple[str, ...]
    since: str
    submodule: str = ""


class ChangesInspected(Fact, frozen=True, omit_defaults=True):
    """The findings, whatever the settings allow.

    The changed paths are those in `.sandreel/`, those that the policy protects, those that were
    only copied in, and those that run by themselves. With the last, it says whether the branch is
    `checked_out`, and `ci` are those of them that a push would run.
    `sizes` has the largest new files, in bytes. `active_message`: a commit that is meant for a pull
    request has a message that would close an issue or mention someone.
    """

    secrets: tuple[SecretsFound, ...] = ()
    own_folder: tuple[str, ...] = ()
    policy: tuple[str, ...] = ()
    copied: tuple[str, ...] = ()
    autorun: tuple[str, ...] = ()
    checked_out: bool = False
    sizes: tuple[tuple[str, int], ...] = ()
    ci: tuple[str, ...] = ()
    active_message: bool = False


class CheckFinished(Decision, frozen=True):
    """The check's verdict on that commit. If `recalled`, it had run there and did not again.

    `by` is the run that ran it, if that was another with the same check.
    """

    commit: str
    failure: Failure | None
    recalled: bool = False
    by: str | None = None


class MoveRequested(Request["BranchMoved | BranchRaced | MoveBlocked"], frozen=True):
    """The branch is to move to `commit`, if it still stands at `tip`."""

    branch: str
    tip: str | None
    commit: str
    unless_checked_out: bool = False


class BranchMoved(Fact, frozen=True):
    """The work has landed."""

    branch: str
    commit: str


class BranchRaced(Fact, frozen=True):
    """Someone else moved the branch or checked it out first, so the candidate is built again."""

    branch: str


class MoveBlocked(Fact, frozen=True):
    """The user's checkout cannot follow the branch, such as for uncommitted edits at `paths`."""

    reason: Prose
    paths: tuple[str, ...] = ()


class QueueLeft(Decision, frozen=True):
    """The run lets go of the branch's lock, if it has that."""


class KeepRequested(Request["WorkKept"], frozen=True):
    """Work that cannot land is to get a branch."""

    branch: str
    head: str


class WorkKept(Fact, frozen=True):
    """The branch that holds it."""

    branch: str
