"""What a run changed, and which of its commits landed.

A commit has landed when the branch that the run was to land on has it. One that is only saved, as
in place, or kept on a branch of its own after a conflict or a refusal, has not.
"""

from datetime import datetime

import msgspec

from sandreel.events.base import Event, Record
from sandreel.events.landing import BranchMoved, LandingFinished, LandingRequested, WorkCarried
from sandreel.events.spec import RunSpec
from sandreel.events.workspace import SaveRequested, WorkSaved

WORK_EVENTS = frozenset(
    {SaveRequested, WorkSaved, LandingRequested, WorkCarried, BranchMoved, LandingFinished}
)


class Landed(msgspec.Struct, frozen=True, gc=False):
    """A branch moved to `tip`, and so got the run's `commits`."""

    seq: int
    time: datetime
    branch: str
    tip: str
    commits: tuple[str, ...]


class Work:
    """Of one log. Give it each of the `WORK_EVENTS`."""

    def __init__(self, spec: RunSpec) -> None:
        pending = spec.progress.pending
        self.commits = pending.work.commits if pending else ()
        """Those that a landing would now give the branch. Copies stand in for their originals."""
        self.paths = pending.work.paths if pending else ()
        """The files that those commits change."""
        self.changed: list[str] = []
        """The files that the last saved work changes, with or without a commit."""
        self.files: dict[str, None] = {}
        """Every file that was changed."""
        self.saved: dict[str, None] = {}
        """Every commit that came back, landed or not."""
        self.landings: list[Landed] = []
        self._baseline = self._moved = False
        self._edited_before: set[str] = set()

    def see(self, record: Record[Event]) -> None:
        match record.event:
            case SaveRequested(baseline=baseline):
                self._baseline = baseline
            case WorkSaved(work):
                # What set-up or the user had changed before any agent ran is not the run's doing.
                if self._baseline:
                    self._edited_before = set(work.edited)
                edited = (path for path in work.edited if path not in self._edited_before)
                self.commits, self.paths = work.commits, work.paths
                self.changed = list(dict.fromkeys((*work.paths, *edited)))
                self.files |= dict.fromkeys(self.changed)
                self.saved |= dict.fromkeys(filter(None, (*work.commits, work.leftovers)))
            case LandingRequested(work=work, hold=hold):
                self._moved = False
                if not hold:  # It need not be the last save, as when git's hooks refuse leftovers.
                    self.commits, self.paths = work.commits, work.paths
            case WorkCarried(carried):
                self.commits = tuple(carried.copies)
                self.saved |= dict.fromkeys(self.commits)
            case BranchMoved(branch, tip):
                self.landings.append(Landed(record.seq, record.time, branch, tip, self.commits))
                self._moved = True
            case LandingFinished(commits=tuple(copies)) if self._moved:
                # Only this names copies that were made before a crash.
                self.commits = copies
                self.landings[-1] = msgspec.structs.replace(self.landings[-1], commits=copies)
