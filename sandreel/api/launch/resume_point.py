"""Where a resume goes on from, by how the run ended."""

from typing import NamedTuple

from msgspec.structs import replace

from sandreel.actors.budget import is_spent
from sandreel.events.outcome import Message, Outcome, Progress
from sandreel.events.tally import Tally
from sandreel.events.values import STORAGE_FAULTS, Failure


class ResumePoint(NamedTuple):
    progress: Progress
    afresh: bool = False


def progress_to_resume(tally: Tally, retry: bool, told: bool = False) -> ResumePoint | None:
    """None if the run is over for good. `told` says that a message waits for its agent."""
    outcome = tally.outcome
    if tally.spec.mode == "hold":
        return ResumePoint(Progress(), afresh=True)
    if outcome is None:
        return _where_it_stopped(tally)
    error = outcome.error
    if error and error.of_publishing:
        return ResumePoint(replace(tally.progress, seconds=0))
    if error and outcome.status == "failed" and not awaits_a_resume(error):
        return _after_failure(tally, outcome, error, retry, told)
    if told and outcome.status == "cancelled" and (point := _told_after_stop(tally, outcome)):
        return point
    if error and is_spent(error) and (retry or awaits_a_resume(error)):
        return _with_more_budget(tally)
    if outcome.status == "cancelled" or _is_storage_fault(error):
        return _where_it_stopped(tally)
    return None


def _last_error(tally: Tally) -> Failure | None:
    done = tally.progress.iterations
    return done[-1].error if done else None


def _where_it_stopped(tally: Tally) -> ResumePoint:
    cut_short = _is_storage_fault(_last_error(tally))
    return ResumePoint(tally.before_last_end if cut_short else tally.progress)


def _with_more_budget(tally: Tally) -> ResumePoint:
    return ResumePoint(tally.before_last_end if is_spent(_last_error(tally)) else tally.progress)


def _told_after_stop(tally: Tally, outcome: Outcome) -> ResumePoint | None:
    """The agent hears it with the work and the conversation that it had, unless it had finished."""
    so_far, done = tally.progress, tally.progress.iterations
    if so_far.pending or so_far.unsaved or (done and done[-1].signal):
        return None
    work = outcome.unlanded or so_far.interrupted
    return ResumePoint(replace(so_far, interrupted=work, conversation=tally.kept_conversation))


def _after_failure(
    tally: Tally, outcome: Outcome, error: Failure, retry: bool, told: bool
) -> ResumePoint | None:
    if told and _last_error(tally) and not (is_spent(error) or error.kind == "context"):
        return ResumePoint(_with_the_message(tally, outcome))
    would_ask_again = error.question and tally.spec.task
    if not told and (would_ask_again or not retry):
        return None
    if is_spent(error):
        return _with_more_budget(tally)
    if paid_for := _paid_for(tally, outcome, error):
        return ResumePoint(replace(paid_for, seconds=0))
    return ResumePoint(afresh_after(outcome, tally.progress.messages), afresh=True)


def _paid_for(tally: Tally, outcome: Outcome, error: Failure) -> Progress | None:
    # Whatever ended the run, the provider may have cut an earlier attempt short.
    left_open = tally.before_last_end if _last_error(tally) == error else tally.progress
    cut_short = left_open.interrupted and not left_open.unsaved and error.kind != "context"
    # A warm sandbox's later runs have gone on without its work.
    if cut_short and not tally.spec.borrowed:
        warnings = left_open.warnings
        if outcome.saved_ref and outcome.unlanded != left_open.interrupted:
            warnings += (f"The work of a failed attempt is saved under {outcome.saved_ref}.",)
        return replace(left_open, warnings=warnings)
    paid_for = tally.paid_for
    # What git cannot bring back, it could not the next time either.
    if paid_for and (paid_for.pending or error.kind != "unsaved"):
        return replace(paid_for, warnings=(*paid_for.warnings, *_later_work(outcome, paid_for)))
    return None


def awaits_a_resume(failure: Failure) -> bool:
    """Whether a run that failed so goes on in a plain resume: the cause was outside it."""
    if _is_storage_fault(failure) or failure.of_publishing:
        return True
    return is_spent(failure) and failure.data["owner"] == "fleet"


def _is_storage_fault(failure: Failure | None) -> bool:
    return failure is not None and failure.kind in STORAGE_FAULTS


def _later_work(outcome: Outcome, paid_for: Progress) -> tuple[str, ...]:
    """A retry goes back to the last iteration that ended well, and leaves out any after it."""
    if not (outcome.saved_ref and len(outcome.iterations) > len(paid_for.iterations) + 1):
        return ()
    return (f"The work of the iteration that failed is saved under {outcome.saved_ref}.",)


def _with_the_message(tally: Tally, outcome: Outcome) -> Progress:
    """The iteration that failed is open again, with its work and its conversation."""
    so_far = tally.progress
    return replace(
        so_far,
        iterations=so_far.iterations[:-1],
        seconds=0,
        kept_branch=None,
        interrupted=outcome.unlanded or so_far.checkpoint,
        conversation=tally.kept_conversation,
    )


def afresh_after(outcome: Outcome, messages: tuple[Message, ...]) -> Progress:
    assert outcome.error
    kept = f" Its work is under {outcome.saved_ref}." if outcome.saved_ref else ""
    note = f"Started over, after {outcome.run_id} failed ({outcome.error.kind}).{kept}"
    return Progress(usage=outcome.usage, warnings=(note,), messages=messages)
