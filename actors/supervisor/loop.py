"""One iteration after another: try until an attempt succeeds, save its work, and land it."""

from functools import partial
from itertools import count

from msgspec.structs import replace

from sandreel.actors.budget import is_spent
from sandreel.actors.script import Failed
from sandreel.actors.supervisor import near_miss
from sandreel.actors.supervisor.artifacts import Artifacts
from sandreel.actors.supervisor.attempt import Attempts
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.drafts import keep_draft
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.landing import Landing, may_be_mended
from sandreel.actors.supervisor.left_out import ignored_feedback
from sandreel.actors.supervisor.leftovers import UNFINISHED, Leftovers
from sandreel.actors.supervisor.restarts import Restarts
from sandreel.actors.supervisor.work import Work
from sandreel.events.life import (
    AttemptSucceeded,
    IterationEnded,
    IterationStarted,
    WorkAccepted,
    WorkInterrupted,
)
from sandreel.events.outcome import Accepted, Iteration, Unsaved
from sandreel.events.spec import CUT_SHORT
from sandreel.events.values import INTERRUPTED, Checkpoint, Failure, Reset, SavedWork, leftovers_ref

INTERRUPTIONS = ("cancelled", "log")
"""These end a run without ending its iteration, which a resume takes up again."""


class Loop:
    def __init__(
        self,
        context: Context,
        restarts: Restarts,
        work: Work,
        attempts: Attempts,
        landing: Landing,
        artifacts: Artifacts,
    ) -> None:
        self._context, self._spec, self._rules = context, context.spec, context.rules
        self._restarts, self._work, self._attempts = restarts, work, attempts
        self._landing, self._artifacts = landing, artifacts
        self._leftovers = Leftovers(context, work)
        self.started: IterationStarted | None = None
        """The latest attempt of the iteration that is under way."""
        self.done = list(self._spec.progress.iterations)
        self.landed: tuple[str, ...] = ()
        """Commits of the iteration that is under way. A stop may come after they have landed."""

    def next_iteration(self) -> Script[None]:
        return self._iterate(len(self.done) + 1)

    def _iterate(self, number: int) -> Script[None]:
        context, attempts = self._context, self._attempts
        last = self.done[-1].error if self.done else None
        attempts.begin_iteration(after_context=last is not None and last.kind == "context")
        for attempt in count(1):
            context.raise_if_halted()
            self.started = IterationStarted(number, attempt)
            yield self.started
            label = f"iteration-{number}" + (f"-attempt-{attempt}" if attempt > 1 else "")
            question = None
            try:
                signal = yield from attempts.attempt(number, self._notes())
            except Failed as fault:
                if not (self._spec.task and fault.failure.question):
                    yield from self._recover(fault.failure, number, label)
                    if len(self.done) == number:
                        return
                    continue
                signal, question, attempts.missed = None, fault.failure, None
            iteration = replace(self._iteration(number), signal=signal, near_miss=attempts.missed)
            iteration = replace(iteration, signal_asked=attempts.signal_asked, error=question)
            holder = self._spec.owner if self._spec.borrowed else None
            unsaved = Unsaved(iteration, self._work.good.head, holder or self._spec.run_id)
            yield AttemptSucceeded(unsaved)
            if attempts.missed:
                yield context.warn(near_miss.warning(attempts.missed, number))
            try:
                accepted = yield from self.accept(unsaved, label)
            except Failed as fault:
                if not self._work.gone:
                    raise
                yield from self._recover(fault.failure, number, label)
                continue
            yield from self.conclude(accepted)
            return

    def _is_final(self, iteration: Iteration) -> bool:
        asked = iteration.error is not None and iteration.error.question is not None
        last = iteration.number == self._rules.max_iterations
        return iteration.signal is not None or asked or last

    def accept(self, unsaved: Unsaved, label: str) -> Script[Accepted]:
        iteration = unsaved.iteration
        try:
            if self._is_final(iteration):
                saved = yield from self._leftovers.save(iteration, label)
            else:
                saved = yield from self._work.save(label)
        except Failed as failed:
            if failed.failure.kind not in INTERRUPTIONS and not self._work.gone:
                yield self._end(replace(iteration, signal=None, error=failed.failure))
            raise
        if unsaved is self._spec.progress.unsaved:  # The reflog went with the crashed workspace.
            saved = replace(saved, resets=(Reset(unsaved.start, saved.head),))
        iteration = replace(iteration, changed=self._work.differs(saved))
        accepted = Accepted(iteration, unsaved.start, saved)
        yield WorkAccepted(accepted)
        if self._work.remote:  # At the end of the run, the sandbox may be another.
            yield from self._artifacts.keep_conversation()
        return accepted

    def _iteration(self, number: int) -> Iteration:
        agent = self._restarts.agent_spec.name
        return Iteration(number=number, agent=agent, usage=self._attempts.usage)

    def _notes(self) -> str | None:
        """What follows the prompt."""
        missed = near_miss.reminder(self.done[-1].near_miss if self.done else None)
        return "\n\n".join(filter(None, (self._feedback(), missed))) or None

    def _feedback(self) -> str | None:
        forked = self._spec.forked_from
        error = forked.failed_check if forked else None
        for iteration in self.done:  # One that ran out of context was not judged.
            if not (iteration.error and iteration.error.kind == "context"):
                error = iteration.error
        if error is None:
            return None
        last = self._work.latest or self._spec.progress.last
        ignored = f"\n\n{ignored_feedback(last.ignored)}" if last and last.ignored else ""
        return (
            "The work so far has not landed, because it does not pass the check. "
            f"Fix that first, and commit the fix.\n\n{error.message}{ignored}"
        )

    def _recover(self, failure: Failure, number: int, label: str) -> Script[None]:
        """Save a failed attempt, and get ready for the next or raise why there is none."""
        context, work, own = self._context, self._work, None
        try:
            saved = yield from self._save_failed_attempt(failure, label)
            own = saved.ref if saved and (work.differs(saved) or saved.extra) else None
            if failure.kind == "context" and not context.hard_halt:
                if saved:
                    yield from self._end_for_context(failure, number, saved)
                    return
                failure = Failure("sandbox", f"The sandbox was lost after: {failure.message}")
            carries = saved is not None and (failure.kind in CUT_SHORT or is_spent(failure))
            left_off = self._attempts.left_off
            if saved and carries and (own or work.interrupted or left_off):
                work.interrupted = Checkpoint(saved.head, saved.snapshot)
                yield WorkInterrupted(work.interrupted, left_off)
                if left_off:  # The wait may be hours long, and end in a crash.
                    yield from self._artifacts.keep_conversation()
            yield from self._restarts.recover(failure)
            work.earlier_ref = own or work.earlier_ref
            if own and not carries:
                yield context.warn(f"The work of a failed attempt is saved under {own}.")
            if not carries and (own or (saved and work.interrupted)):
                yield from work.insist(partial(work.restore, work.starting_point))
        except Failed as failed:
            if failed.failure.kind not in INTERRUPTIONS:
                yield self._end(replace(self._iteration(number), error=failed.failure))
            elif own:
                yield context.warn(f"The interrupted iteration's work is saved under {own}.")
            raise

    def _end_for_context(self, failure: Failure, number: int, saved: SavedWork) -> Script[None]:
        """The conversation can go no further. Its work stays, to land with a later iteration's."""
        changed = self._work.differs(saved)
        self._work.mark_good(saved)
        if number < self._rules.max_iterations:
            yield self._context.warn(f"Iteration {number} ended early: {failure.message}")
        yield self._end(replace(self._iteration(number), changed=changed, error=failure))

    def _save_failed_attempt(self, failure: Failure, label: str) -> Script[SavedWork | None]:
        """Return None if its work was lost with the sandbox."""
        context, work = self._context, self._work
        if not work.gone:
            work.may_change()
            try:
                return (yield from work.save(label))
            except Failed as failed:
                if not work.gone:
                    yield context.warn(f"The work could not all be saved. {failed.failure.message}")
                    # After `context` a resume would go on to the next iteration, without the work.
                    no_fault = failure.kind in ("context", INTERRUPTED.kind)
                    cause = failed.failure if no_fault else failure
                    raise Failed(context.hard_halt or cause) from None
        self._attempts.conversation = None
        if self._attempts.agent_asked:
            yield context.warn(f"The sandbox was lost, and with it the work of {label}.")
        else:
            yield context.warn(f"The sandbox was lost before {label} began.")
        return None

    def _pass_hooks(self, accepted: Accepted) -> Script[tuple[SavedWork, Failure | None]]:
        """Return the work that is to land, and the hooks' refusal if it lacks the leftovers."""
        iteration, saved, work = accepted.iteration, accepted.work, self._work
        if not (saved.leftovers and self._leftovers.may_land(iteration)):
            return saved, None
        try:
            passed = yield from self._leftovers.pass_hooks(saved, iteration.number)
        except Failed as failed:
            if failed.failure.kind not in INTERRUPTIONS:
                yield self._end(replace(iteration, signal=None, error=failed.failure))
            raise
        if isinstance(passed, Failure):
            return saved, passed
        passed = replace(passed, resets=tuple(dict.fromkeys((*saved.resets, *passed.resets))))
        work.mark_good(passed)
        yield WorkAccepted(replace(accepted, work=passed))
        return passed, None

    def _hold(self, accepted: Accepted, refusal: Failure | None) -> Script[Iteration]:
        """Put leftovers that do not land on a branch, unless the run goes on with them."""
        iteration, saved = accepted.iteration, accepted.work
        error, commit = iteration.error, saved.leftovers
        assert commit
        if error and may_be_mended(error) and not self._is_final(iteration):
            both = f"{error.message}\n\n{refusal.message}" if refusal else error.message
            return replace(iteration, error=replace(error, message=both))
        work = replace(saved, ref=leftovers_ref(saved.ref), head=commit, leftovers=None)
        work = replace(work, commits=(*saved.commits, commit))
        verdict = yield from self._landing.hold(work, accepted.start, refusal or UNFINISHED)
        if verdict.kind in INTERRUPTIONS:
            raise Failed(verdict)
        if self._landing.held:
            # The branch may have a copy or a repair in its place.
            iteration = replace(iteration, held=(commit, *self._landing.commits)[-1])
            if error or not refusal:
                yield self._context.warn(verdict.message)
                return iteration
        return replace(iteration, signal=None, error=error or verdict)

    def conclude(self, accepted: Accepted) -> Script[None]:
        iteration, work = accepted.iteration, self._work
        work.latest = accepted.work
        work.mark_good(accepted.work)
        saved, refusal = yield from self._pass_hooks(accepted)
        if iteration.error:
            yield from self._end_with_question(replace(accepted, work=saved), refusal)
            return
        final = self._is_final(iteration)
        while True:
            try:
                if self._rules.check:
                    yield from work.replace_if_lost()
                error = yield from self._landing.land(saved, accepted.start, final=final)
                break
            except Failed as failed:
                error = failed.failure
            if error.kind in INTERRUPTIONS:
                raise Failed(error)
            if error.kind != "sandbox":
                break
            # Only the check needs the sandbox, so the agent's work is not done again.
            work.lose()
            yield from self._restarts.recover(error)
        commits, held = self._landing.commits, self._landing.held
        if error:
            commits = commits if held else ()
            iteration = replace(iteration, signal=None, error=error)
        if not error or held:
            iteration = replace(iteration, tests=self._landing.tests)
        if saved.leftovers:
            self.landed = () if error else commits
            iteration = yield from self._hold(Accepted(iteration, accepted.start, saved), refusal)
            error = iteration.error
            if held and self._landing.held:  # The later branch is named, and may have new copies.
                commits = self._landing.commits[:-1]
        known = {commit for one in self.done for commit in one.commits}
        commits = tuple(commit for commit in commits if commit not in known)
        goes_on = not self._is_final(iteration) and (not error or may_be_mended(error))
        fault = None
        try:
            # A sandbox that made way for the check's is not set up again only to be closed.
            if goes_on or self._spec.borrowed or not work.state.lost:
                yield from self._landing.return_from_check()
        except Failed as failed:
            # What has landed stands, whatever became of the workspace since.
            fault = failed
            if not goes_on:
                yield self._context.warn(failed.failure.message)
        if not error:
            work.clean = work.good
        yield self._end(replace(iteration, commits=commits))
        if fault and goes_on:
            raise fault

    def _end_with_question(self, draft: Accepted, refusal: Failure | None) -> Script[None]:
        context = self._context
        if refusal:
            yield context.warn(f"The draft's last changes are only saved. {refusal.message}")
        iteration = yield from keep_draft(
            context, self._work, self._landing, draft, stops=INTERRUPTIONS
        )
        known = {commit for one in self.done for commit in one.commits}
        commits = tuple(commit for commit in iteration.commits if commit not in known)
        yield self._end(replace(iteration, commits=commits))

    def _end(self, iteration: Iteration) -> IterationEnded:
        self.done.append(iteration)
        self.started, self.landed = None, ()
        return IterationEnded(iteration, self._work.good)
