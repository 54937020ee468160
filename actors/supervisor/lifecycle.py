"""The one life cycle, from set-up to outcome. Every kind of run goes through `Lifecycle.live`."""

from functools import partial

from sandreel.actors.landing.guards import unsafe_base
from sandreel.actors.machine import Snapshot
from sandreel.actors.script import Failed, ask
from sandreel.actors.supervisor.artifacts import Artifacts
from sandreel.actors.supervisor.attempt import Attempts
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.landing import Landing, may_be_mended
from sandreel.actors.supervisor.left_out import ignored_warning
from sandreel.actors.supervisor.leftovers import says_done
from sandreel.actors.supervisor.loop import Loop
from sandreel.actors.supervisor.programs import require_programs
from sandreel.actors.supervisor.rerun import Rerun
from sandreel.actors.supervisor.restarts import Restarts
from sandreel.actors.supervisor.shells import Shells
from sandreel.actors.supervisor.warm_sandbox import EXEC_LOST, hold
from sandreel.actors.supervisor.work import Work
from sandreel.events.life import RecoveryRequested, RunEnded
from sandreel.events.outcome import Outcome, report_of
from sandreel.events.values import Checkpoint, Failure, Status
from sandreel.events.workspace import TeardownRequested


class Lifecycle:
    def __init__(self, context: Context) -> None:
        self._context, self._spec, self._rules = context, context.spec, context.rules
        restarts = self._restarts = Restarts(context)
        work = self._work = Work(context, restarts)
        self.shells = Shells(context)
        attempts = self._attempts = Attempts(context, work, restarts)
        landing = self._landing = Landing(context, work)
        artifacts = self._artifacts = Artifacts(context, work, attempts)
        self._loop = Loop(context, restarts, work, attempts, landing, artifacts)
        self._iterations = self._loop.done
        self._landed_at_close: tuple[str, ...] = ()
        self.rerun = Rerun(context, work, self._iterations) if self._spec.rerun else None

    def snapshot(self) -> Snapshot:
        work, started = self._work, self._loop.started
        return ({"iteration": started.iteration, "attempt": started.attempt} if started else {}) | {
            "iterations_done": len(self._iterations),
            "restarts": self._restarts.count,
            "agent": self._restarts.agent_spec.name if self._spec.agents else None,
            "last_good_commit": work.good.head,
            "commits_landed": len(work.own),
            "may_hold_unsaved_work": work.state.unsaved,
        }

    def live(self) -> Script[None]:
        failure = None
        try:
            yield from self._set_up()
            if self._spec.mode == "hold":
                self._landed_at_close = yield from hold(
                    self._context, self._work, self._landing, self.shells
                )
            elif self.rerun:
                yield from self.rerun.repeat()
            else:
                # A resume may bring a new check, whose own fault must not count against the work.
                if pending := self._spec.progress.pending:
                    yield from require_programs(self._context, self._work)
                yield from self._take_over()
                if not pending and not self._is_over():
                    yield from require_programs(self._context, self._work)
                while not self._is_over():
                    yield from self._loop.next_iteration()
            if self._spec.git.publishes and (self._spec.mode != "hold" or self._landed_at_close):
                yield from self._landing.publish(report_of(self._outcome(None, None)))
        except Failed as failed:
            failure = failed.failure
        if self.rerun:
            yield from self.rerun.finish()
        yield from self._wind_up(failure)

    def _set_up(self) -> Script[None]:
        spec, work, progress = self._spec, self._work, self._spec.progress
        self._context.raise_if_halted()
        if refusal := unsafe_base(spec):
            raise Failed(refusal)
        ignored = progress.pending.work.ignored if progress.pending else work.ignored
        yield from work.set_up()
        if spec.hooks or spec.borrowed or spec.git.in_place:
            save = partial(work.save, "start", baseline=not spec.borrowed)
            # A local workspace may hold what `exec` did, so no hook runs again before this.
            all_saved = work.remote or work.state.littered
            work.mark_good((yield from work.insist(save) if all_saved else save()))
        if spec.borrowed and work.remote and work.replacements:
            yield self._context.warn(f"The warm sandbox was lost, and is replaced. {EXEC_LOST}")
        work.clean = work.good
        start = progress.checkpoint or spec.start
        if progress.pending:
            work.latest = progress.pending.work  # The result names it even if restoring fails.
            start = Checkpoint(progress.pending.work.head, progress.pending.work.snapshot)
        if start:
            work.ignored = ignored
            work.good = yield from work.insist(partial(work.restore, start, ignored=ignored))
        if progress.interrupted:
            work.interrupted = yield from work.insist(partial(work.restore, progress.interrupted))
        if spec.continues and not self._iterations:
            yield from work.insist(self._attempts.load_conversation)

    def _take_over(self) -> Script[None]:
        """Finish an iteration whose agent was done before a crash, without paying for it again."""
        progress = self._spec.progress
        # A remote workspace is gone, and a warm sandbox's may have been reset or lent again since.
        as_it_was_left = not (self._work.remote or self._spec.borrowed)
        if progress.pending:
            yield from self._loop.conclude(progress.pending)
        elif (unsaved := progress.unsaved) and as_it_was_left:
            found = yield from ask(RecoveryRequested(unsaved.run_id))
            if found.checkpoint:
                yield from self._work.insist(partial(self._work.restore, found.checkpoint))
                label = f"iteration-{unsaved.iteration.number}"
                yield from self._loop.conclude((yield from self._loop.accept(unsaved, label)))

    def _is_over(self) -> bool:
        """Whether the iterations so far end the run well. Raises if they end it badly."""
        done, rules = self._iterations, self._rules
        if not done:
            return False
        last, used_up = done[-1], len(done) >= rules.max_iterations
        out_of_context = last.error if last.error and last.error.kind == "context" else None
        if last.error and (used_up or not (may_be_mended(last.error) or out_of_context)):
            raise Failed(last.error)
        if last.signal or used_up:
            return True
        stalled = done[-rules.max_stalled :] if rules.max_stalled else []
        if len(stalled) == rules.max_stalled > 0 and not any(one.changed for one in stalled):
            message = (
                f"{len(stalled)} iterations in a row changed no file and made no commit; "
                "raise `max_stalled` if that is expected."
            )
            data = {"iterations": len(stalled)}
            raise Failed(out_of_context or Failure("no_progress", message, data=data))
        return False

    def _wind_up(self, failure: Failure | None) -> Script[None]:
        context, work = self._context, self._work
        yield from self.shells.close()
        if work.ignored and not (self._spec.for_shell or self.rerun):
            yield context.warn(ignored_warning(work.ignored))
        if work.clean:
            yield from self._artifacts.keep_conversation()
            yield from self._artifacts.collect(insist=not failure)
        if failure and self._spec.borrowed and work.clean and not work.state.unsaved:
            # The next run in this sandbox must not land what this one failed with.
            work.good, work.interrupted = work.clean, None
            try:
                if not work.gone:
                    yield from work.restore(work.good)
            except Failed:
                if not work.gone:
                    work.may_change()
        workspace = None
        try:
            closed = yield from ask(TeardownRequested(work.state.unsaved))
            workspace = closed.workspace
        except Failed as failed:
            yield context.warn(failed.failure.message)
        for message in () if failure else context.undelivered:  # Else a resume delivers it.
            yield context.warn(f"A message from {message.sender} has not reached the agent.")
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
        all_landed = not failure or failure.of_publishing
        saved_ref = unlanded.ref if unlanded else None if all_landed else work.earlier_ref
        if work.latest and work.latest.ignored and (unlanded or not saved_ref):
            saved_ref = work.latest.ignored.ref
        commits = [commit for one in done for commit in (*one.commits, one.held) if commit]
        asked = bool(done) and not failure and done[-1].signal_asked
        return Outcome(
            run_id=spec.run_id,
            name=spec.name,
            status=status,
            completion_signal=signal,
            iterations=tuple(done),
            commits=tuple(dict.fromkeys((*commits, *self._loop.landed, *self._landed_at_close))),
            branch=self._landing.kept_branch or spec.git.branch,
            saved_ref=saved_ref,
            text=self._attempts.text,
            output=None if failure else self._attempts.output,
            usage=self._context.usage,
            warnings=tuple(self._context.warnings),
            error=failure,
            unlanded=Checkpoint(unlanded.head, unlanded.snapshot) if unlanded else None,
            workspace=workspace,
            conversation=self._artifacts.conversation,
            collected=self._artifacts.collected,
            handover=work.hand_over(),
            signal_missing=asked and not says_done(spec, done[-1]),
            landed_head=work.landed if spec.borrowed else None,
            pull_request=self._landing.pull_request,
            summary=self._attempts.last_words if spec.git.pull_request else "",
            messages=self._context.messages,
        )
