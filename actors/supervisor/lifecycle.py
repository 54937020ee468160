"""The one life cycle, from set-up to outcome. Every kind of run goes through `Lifecycle.live`."""

from functools import partial
from itertools import count

from msgspec.structs import replace

from sandreel.actors.machine import Script
from sandreel.actors.supervisor.attempt import Attempts
from sandreel.actors.supervisor.context import Context, Failed
from sandreel.actors.supervisor.holding import EXEC_LOST, hold
from sandreel.actors.supervisor.keeping import Keeping
from sandreel.actors.supervisor.landing import BLOCKED, Landing
from sandreel.actors.supervisor.restarts import Restarts
from sandreel.actors.supervisor.work import Work
from sandreel.events.life import (
    AttemptSucceeded,
    IterationEnded,
    IterationStarted,
    RecoveryRequested,
    RunEnded,
    WorkAccepted,
    WorkRecovered,
)
from sandreel.events.outcome import Accepted, Iteration, Outcome, Unsaved
from sandreel.events.values import Checkpoint, Failure, Status, Usage
from sandreel.events.workspace import (
    SandboxClosed,
    TeardownRequested,
)

INTERRUPTIONS = ("cancelled", "log")
"""These end a run without ending its iteration, which a resume takes up again."""


class Lifecycle:
    def __init__(self, context: Context) -> None:
        self._context, self._spec, self._rules = context, context.spec, context.rules
        self._restarts = Restarts(context)
        self._work = Work(context, self._restarts)
        self._attempts = Attempts(context, self._work, self._restarts)
        self._landing = Landing(context, self._work)
        self._keeping = Keeping(context, self._work, self._attempts)
        self._iterations = list(self._spec.progress.iterations)
        self._clean: Checkpoint | None = None
        """The last state with nothing unlanded of this run's. None until the sandbox is ready."""
        self._landed_at_close: tuple[str, ...] = ()

    def live(self) -> Script[None]:
        failure = None
        try:
            yield from self._set_up()
            if self._spec.mode == "hold":
                self._landed_at_close = yield from hold(self._context, self._work, self._landing)
            else:
                yield from self._take_over()
                while not self._is_over():
                    yield from self._iterate()
        except Failed as failed:
            failure = failed.failure
        yield from self._wind_up(failure)

    def _set_up(self) -> Script[None]:
        spec, work, progress = self._spec, self._work, self._spec.progress
        self._context.raise_if_halted()
        yield from work.set_up()
        if spec.hooks or spec.borrowed or spec.git.strategy == "in_place":
            save = partial(work.save, "start", baseline=not spec.borrowed)
            work.mark_good((yield from work.insist(save)))
        if spec.borrowed and work.remote and work.replacements:
            yield self._context.warn(f"The warm sandbox was lost, and is replaced. {EXEC_LOST}")
        self._clean = work.good
        start = progress.checkpoint or spec.start
        if progress.pending:
            start = Checkpoint(progress.pending.work.head, progress.pending.work.snapshot)
        if start:
            work.good = yield from work.insist(partial(work.restore, start))
        if spec.continues and not self._iterations:
            yield from work.insist(self._attempts.load_conversation)

    def _take_over(self) -> Script[None]:
        """Finish an iteration whose agent was done before a crash, without paying for it again."""
        progress = self._spec.progress
        # A remote workspace is gone, and a warm sandbox's may have been reset or lent again since.
        as_it_was_left = not (self._work.remote or self._spec.borrowed)
        if progress.pending:
            yield from self._conclude(progress.pending)
        elif (unsaved := progress.unsaved) and as_it_was_left:
            found = yield from self._context.ask(RecoveryRequested(unsaved.run_id), WorkRecovered)
            if found.checkpoint:
                yield from self._work.insist(partial(self._work.restore, found.checkpoint))
                label = f"iteration-{unsaved.iteration.number}"
                yield from self._conclude((yield from self._accept(unsaved, label)))

    def _is_over(self) -> bool:
        """Whether the iterations so far end the run well. Raises if they end it badly."""
        done, rules = self._iterations, self._rules
        if not done:
            return False
        last, used_up = done[-1], len(done) >= rules.max_iterations
        if last.error and (last.error.kind != "check" or used_up):
            raise Failed(last.error)
        if last.signal or used_up:
            return True
        stalled = done[-rules.max_stalled :] if rules.max_stalled else []
        if len(stalled) == rules.max_stalled > 0 and not any(one.changed for one in stalled):
            message = (
                f"{len(stalled)} iterations in a row changed no file and made no commit; "
                "raise `max_stalled` if that is expected."
            )
            raise Failed(Failure("no_progress", message))
        return False

    def _iterate(self) -> Script[None]:
        context, attempts = self._context, self._attempts
        number = len(self._iterations) + 1
        attempts.usage = Usage()
        for attempt in count(1):
            context.raise_if_halted()
            yield IterationStarted(number, attempt)
            label = f"iteration-{number}" + (f"-attempt-{attempt}" if attempt > 1 else "")
            try:
                signal = yield from attempts.attempt(number, self._feedback())
            except Failed as fault:
                yield from self._recover(fault.failure, number, label)
                continue
            iteration = replace(self._iteration(number), signal=signal)
            holder = self._spec.owner if self._spec.borrowed else None
            unsaved = Unsaved(iteration, self._work.good.head, holder or self._spec.run_id)
            yield AttemptSucceeded(unsaved)
            try:
                accepted = yield from self._accept(unsaved, label)
            except Failed as fault:
                if not self._work.gone:
                    raise
                yield from self._recover(fault.failure, number, label)
                continue
            yield from self._conclude(accepted)
            return

    def _is_final(self, iteration: Iteration) -> bool:
        return iteration.signal is not None or iteration.number == self._rules.max_iterations

    def _accept(self, unsaved: Unsaved, label: str) -> Script[Accepted]:
        iteration, leftovers = unsaved.iteration, None
        if self._is_final(iteration) and self._rules.commit_leftovers:
            leftovers = (
                f"Commit what the agent left uncommitted\n\nSandreel-Run: {self._spec.run_id}"
            )
        try:
            saved = yield from self._work.save(label, leftovers=leftovers)
        except Failed as failed:
            if failed.failure.kind not in INTERRUPTIONS and not self._work.gone:
                yield self._end(replace(iteration, signal=None, error=failed.failure))
            raise
        iteration = replace(iteration, changed=self._work.differs(saved))
        accepted = Accepted(iteration, unsaved.start, saved)
        yield WorkAccepted(accepted)
        if self._work.remote:  # At the end of the run, the sandbox may be another.
            yield from self._keeping.keep_conversation()
        return accepted

    def _iteration(self, number: int) -> Iteration:
        agent = self._restarts.agent_spec.name
        return Iteration(number=number, agent=agent, usage=self._attempts.usage)

    def _feedback(self) -> str | None:
        forked = self._spec.forked_from
        error = forked.failed_check if forked else None
        if self._iterations:
            error = self._iterations[-1].error
        if error is None:
            return None
        return (
            "The work so far has not landed, because it does not pass the check. "
            f"Fix that first, and commit the fix.\n\n{error.message}"
        )

    def _recover(self, failure: Failure, number: int, label: str) -> Script[None]:
        """Save a failed attempt, and get ready for the next or raise why there is none."""
        context, work, own = self._context, self._work, None
        try:
            own = yield from self._save_failed_attempt(failure, label)
            yield from self._restarts.recover(failure)
            if own:
                work.earlier_ref = own
                yield context.warn(f"The work of a failed attempt is saved under {own}.")
                yield from work.insist(partial(work.restore, work.good))
        except Failed as failed:
            if failed.failure.kind not in INTERRUPTIONS:
                yield self._end(replace(self._iteration(number), error=failed.failure))
            elif own:
                yield context.warn(f"The interrupted iteration's work is saved under {own}.")
            raise

    def _save_failed_attempt(self, failure: Failure, label: str) -> Script[str | None]:
        """Return its ref, if it did anything."""
        context, work = self._context, self._work
        if not work.gone:
            work.unsaved = True
            try:
                saved = yield from work.save(label)
                return saved.ref if work.differs(saved) or saved.extra else None
            except Failed as failed:
                if not work.gone:
                    yield context.warn(f"The work could not all be saved. {failed.failure.message}")
                    raise Failed(context.hard_halt or failure) from None
        self._attempts.conversation = None
        yield context.warn(f"The sandbox was lost, and with it the work of {label}.")
        return None

    def _conclude(self, accepted: Accepted) -> Script[None]:
        iteration, saved, work = accepted.iteration, accepted.work, self._work
        work.latest = saved
        work.mark_good(saved)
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
        known = {commit for done in self._iterations for commit in done.commits}
        commits = tuple(commit for commit in saved.commits if commit not in known)
        if error:
            commits = commits if error.kind in BLOCKED else ()
            iteration = replace(iteration, signal=None, error=error)
        goes_on = not self._is_final(iteration) and (not error or error.kind == "check")
        fault = None
        try:
            yield from self._landing.return_from_check()
        except Failed as failed:
            # What has landed stands, whatever became of the workspace since.
            fault = failed
            if not goes_on:
                yield self._context.warn(failed.failure.message)
        if not error:
            self._clean = work.good
        yield self._end(replace(iteration, commits=commits))
        if fault and goes_on:
            raise fault

    def _end(self, iteration: Iteration) -> IterationEnded:
        self._iterations.append(iteration)
        return IterationEnded(iteration, self._work.good)

    def _wind_up(self, failure: Failure | None) -> Script[None]:
        context, work = self._context, self._work
        if self._clean:
            yield from self._keeping.keep_conversation()
            yield from self._keeping.collect(insist=not failure)
        if failure and self._spec.borrowed and self._clean and not work.unsaved:
            # The next run in this sandbox must not land what this one failed with.
            work.good = self._clean
            try:
                if not work.gone:
                    yield from work.restore(work.good)
            except Failed:
                work.unsaved = not work.gone
        workspace = None
        try:
            closed = yield from context.ask(TeardownRequested(work.unsaved), SandboxClosed)
            workspace = closed.workspace
        except Failed as failed:
            yield context.warn(failed.failure.message)
        if not failure and context.halt and context.halt.kind == "budget":
            yield context.warn(context.halt.message)
        yield RunEnded(self._outcome(failure, workspace))

    def _outcome(self, failure: Failure | None, workspace: str | None) -> Outcome:
        spec, work, done = self._spec, self._work, self._iterations
        signal = done[-1].signal if done and not failure else None
        status: Status = "completed" if signal else "finished"
        if failure:
            status = "cancelled" if failure.kind == "cancelled" else "failed"
        if not failure and len(done) == len(spec.progress.iterations):
            work.latest = spec.progress.last or work.latest  # It was resumed only to be wound up.
        unlanded = work.latest if spec.git.branch is None else work.unlanded
        return Outcome(
            run_id=spec.run_id,
            name=spec.name,
            status=status,
            completion_signal=signal,
            iterations=tuple(done),
            commits=(*(commit for one in done for commit in one.commits), *self._landed_at_close),
            branch=self._landing.kept_branch or spec.git.branch,
            saved_ref=unlanded.ref if unlanded else work.earlier_ref if failure else None,
            text=self._attempts.text,
            output=None if failure else self._attempts.output,
            usage=self._context.usage,
            warnings=tuple(self._context.warnings),
            error=failure,
            unlanded=Checkpoint(unlanded.head, unlanded.snapshot) if unlanded else None,
            workspace=workspace,
            conversation=self._keeping.conversation,
            collected=self._keeping.collected,
            handover=work.hand_over(),
        )
