"""Compare a re-run with its original. What was not seen is null, and never "the same"."""

import msgspec

from sandreel.actors.gateway.playback.values import Values
from sandreel.actors.landing.failing_tests import failing_tests
from sandreel.events import rerun
from sandreel.events.base import Event
from sandreel.events.gateway import ConnectionRefused
from sandreel.events.rerun import Difference, Ending, RecordedStart, RerunSpec, RerunVerdict, TurnAt
from sandreel.events.shells import ShellRequested
from sandreel.events.values import INTERRUPTED, Failure

MOST_LISTED = 200
_NOT_THE_AGENTS = (
    rerun.STOPPED,
    INTERRUPTED.kind,
    "cancelled",
    "sandbox",
    "log",
    "workspace",
    "budget",
)
_HOW_IT_FAILED = ("reason", "exit_code", "signal", "tool")
_LAST_LINES = 20


def _fails_alike(then: Failure, now: Failure) -> bool | None:
    """Of two failures of one kind. A check may also fail for what a re-run goes without."""
    if any(then.data[key] != now.data.get(key) for key in _HOW_IT_FAILED if key in then.data):
        return False
    if then.kind != "check":
        return True
    tests_then, tests_now = (set(failing_tests(one.message)) for one in (then, now))
    if tests_then or tests_now:
        return tests_then == tests_now
    # The first line names the command, which the user may have changed.
    old, new = ("\n".join(one.message.splitlines()[1:][-_LAST_LINES:]) for one in (then, now))
    return None if Values({}).compare("", old, new) else True


class _Pass(msgspec.Struct):
    """What became of one recorded start."""

    start: RecordedStart
    served: set[int] = msgspec.field(default_factory=set)
    missed_after: TurnAt | None = None
    ending: Ending | None = None
    refused: bool = False
    """A host was refused after the latest answer."""

    @property
    def unasked(self) -> list[TurnAt]:
        start = self.start
        turns = range(start.turns_before + 1, start.turns_before + start.turns + 1)
        return [TurnAt(start.iteration, turn) for turn in turns if turn not in self.served]

    @property
    def kind(self) -> str | None:
        return self.ending.failure.kind if self.ending and self.ending.failure else None

    @property
    def ran_out(self) -> bool:
        """It used every answer, and asked for one more."""
        return self.kind == rerun.NO_ANSWER and not self.unasked

    @property
    def is_whole(self) -> bool:
        return self.ending is not None and self.kind not in _NOT_THE_AGENTS

    @property
    def same_outcome(self) -> bool | None:
        if not (self.ending and self.is_whole):
            return None
        if self.start.cut_off and self.ran_out:
            return True
        then, now = self.start.ending.failure, self.ending.failure
        if not (then and now):
            return then is now and self.ending.signal == self.start.ending.signal
        # An agent that hangs or dies before its last turn has not met the original's failure.
        if then.kind != now.kind or (self.unasked and now.kind != "check"):
            return False
        return _fails_alike(then, now)

    @property
    def same_tree(self) -> bool | None:
        recorded = self.start.ending.files
        if not (self.ending and self.is_whole and self.ending.files and recorded):
            return None
        return self.ending.files == recorded


def all_seen(answers: list[bool | None]) -> bool | None:
    """One no is a no, and otherwise one that was not seen leaves it open."""
    return False if False in answers else None if None in answers else True


class Judge:
    def __init__(self, spec: RerunSpec) -> None:
        self._spec = spec
        self._passes = [_Pass(start) for start in spec.starts]
        self._current = self._passes[0]
        self._difference: Difference | None = None
        self._side_requests = 0
        self.stopped_at: TurnAt | None = None
        self.entered = False
        """Whether anyone has had a shell, after which the files may be their doing."""

    def begin(self, number: int) -> None:
        self._current = self._passes[number]

    def end(self, ending: Ending) -> None:
        self._current.ending = ending

    def see(self, event: Event) -> None:
        match event:
            case rerun.AnswerServed():
                self._current.served.add(event.turn)
                self._current.refused = False
            case ConnectionRefused(routine=False):
                self._current.refused = True
            case rerun.ResultDiffered(found):
                if not self._difference or found.at < self._difference.at:
                    self._difference = found
            case rerun.AnswerMissing(side=True):
                self._side_requests += 1
            case rerun.AnswerMissing():
                self._current.missed_after = self._current.missed_after or event.after
            case rerun.AnswerWithheld():
                self.stopped_at = event.at
            case ShellRequested():
                self.entered = True

    def verdict(self) -> RerunVerdict:
        passes, difference = self._passes, self._difference
        # An attempt that was lost left no tree to compare, but the last must have one.
        with_trees = [one for one in passes if one.start.ending.files or one is passes[-1]]
        unanswered = [
            one.missed_after
            for one in passes
            if one.missed_after and not (one.start.cut_off and one.ran_out)
        ]
        unasked = [turn for one in passes if one.is_whole for turn in one.unasked]
        partings = [*unanswered, *([difference.at] if difference else [])]
        for one in passes:
            if one.is_whole and (one.unasked or one.same_outcome is False):
                partings.append(TurnAt(one.start.iteration, max(one.served, default=0)))
        reached = [one for one in passes if one.ending] or passes[:1]
        shown = next(
            (one for one in reached if one.same_tree is False or not one.same_outcome), reached[-1]
        )
        return RerunVerdict(
            same_tree=all_seen([one.same_tree for one in with_trees]),
            same_outcome=all_seen([one.same_outcome for one in passes]),
            failure_gone=self._failure_gone(),
            parted=min(partings, default=None),
            difference=difference,
            stopped_at=self.stopped_at,
            unanswered=tuple(unanswered[:MOST_LISTED]),
            unanswered_side_requests=self._side_requests,
            unasked=tuple(unasked[:MOST_LISTED]),
            served=sum(len(one.served) for one in passes),
            turns=sum(one.start.turns for one in passes),
            recorded=shown.start.ending,
            again=shown.ending,
        )

    def _failure_gone(self) -> bool | None:
        """Only of a failure that arose in the sandbox, and only if the re-run came that far."""
        last, failure = self._passes[-1], self._spec.failure
        recorded = last.start.ending.failure
        if not (failure and recorded and recorded.kind == failure.kind) or last.start.cut_off:
            return None
        if not last.is_whole or last.unasked:
            return None
        if last.kind == recorded.kind:
            return False if last.same_outcome else None
        if last.refused and recorded.kind == "idle_timeout":
            return None  # A call that hung on the network is not cured by having none.
        return True if last.kind is None or (last.ran_out and recorded.kind != "check") else None
