"""What `resume --retry-failed` takes over from a failed run's log."""

import pytest

from sandreel.api.launch.resume_point import progress_to_resume
from sandreel.events.base import Record
from sandreel.events.life import IterationEnded, RunEnded, WorkInterrupted
from sandreel.events.outcome import Iteration
from sandreel.events.tally import Tally
from sandreel.events.values import Checkpoint, Failure, SavedWork
from sandreel.events.workspace import WorkSaved
from tests.support.specs import run_spec

GOOD, CUT_SHORT = Checkpoint("c1"), Checkpoint("c2", "c3")


def retried(failure, *events):
    tally = Tally(run_spec())
    for event in (IterationEnded(Iteration(number=1, agent="a"), GOOD), *events):
        tally.see(record_of(event))
    tally.see(record_of(RunEnded(tally.outcome_so_far(failure))))
    progress, afresh = progress_to_resume(tally, retry=True)
    return len(progress.iterations), progress.interrupted, afresh


def record_of(event):
    return Record(**dict.fromkeys(Record.__struct_fields__, 0) | {"event": event})


@pytest.mark.parametrize("kind", ["rate_limit", "sandbox", "agent", "idle_timeout", "log"])
@pytest.mark.parametrize("ends_the_iteration", [True, False])
def test_work_that_the_provider_cut_short_is_kept_whatever_came_next(kind, ends_the_iteration):
    failure = Failure(kind, "It failed.")
    end = IterationEnded(Iteration(number=2, agent="a", error=failure), GOOD)
    events = [WorkInterrupted(CUT_SHORT), *[end] * ends_the_iteration]
    assert retried(failure, *events) == (1, CUT_SHORT, False)


def test_the_work_of_a_later_attempt_that_failed_is_named():
    tally, later = Tally(run_spec()), SavedWork("refs/later", "c4", "c5", "files", ("c4",))
    for event in (WorkInterrupted(CUT_SHORT), WorkSaved(later)):
        tally.see(record_of(event))
    tally.see(record_of(RunEnded(tally.outcome_so_far(Failure("agent", "It crashed.")))))
    progress, _ = progress_to_resume(tally, retry=True)
    assert progress.interrupted == CUT_SHORT and "refs/later" in progress.warnings[-1]


def test_a_full_disk_does_not_start_the_run_over():
    assert retried(Failure("log", "The disk is full.")) == (1, None, False)
    assert retried(Failure("sandbox", "It is gone.")) == (0, None, True)
