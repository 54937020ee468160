"""Landing: build the merged commit, check exactly that commit, and move the branch to it."""

from functools import partial

from sandreel.actors.machine import Script
from sandreel.actors.supervisor.context import Context, Failed
from sandreel.actors.supervisor.work import Work
from sandreel.actors.watch import Watch, brief
from sandreel.events.commands import Invocation
from sandreel.events.landing import (
    BranchMoved,
    BranchRaced,
    CandidateBuilt,
    CandidateRequested,
    CheckFinished,
    KeepRequested,
    MoveRequested,
    QueueLeft,
    WorkKept,
)
from sandreel.events.spec import chain_of
from sandreel.events.values import Checkpoint, Failure, Past, SavedWork

CHECK_OUTPUT = 16_000
MOST_RACES = 100
BLOCKED = ("conflict", "protected_path")


class Landing:
    def __init__(self, context: Context, work: Work) -> None:
        self._context, self._work = context, work
        self.kept_branch = context.spec.progress.kept_branch
        self._checks = 0
        self._checked: str | None = None

    def land(self, saved: SavedWork, start: str, *, final: bool) -> Script[Failure | None]:
        """Land the saved commits, or return the check's failure. Anything else is raised.

        A `final` iteration is checked even if it has nothing to land: its signal must be true.
        """
        context, work = self._context, self._work
        branch = context.spec.git.branch
        if branch is None or (saved.head == work.landed and not (final and context.rules.check)):
            return None
        self._checked = None
        try:
            failure = yield from self._through_queue(branch, saved.head, start, final)
        except Failed as failed:
            yield QueueLeft()
            if failed.failure.kind in BLOCKED:
                raise Failed((yield from self._keep(saved.head, failed.failure))) from None
            if failed.failure.kind == "secret":  # `git push --all` would publish a branch.
                where = f"The work is at {saved.head[:10]}, kept by {saved.ref} and on no branch."
                raise Failed(Failure("secret", f"{failed.failure.message} {where}")) from None
            raise
        yield QueueLeft()
        if not failure:
            work.landed = saved.head
            work.own += saved.commits
        return failure

    def return_from_check(self) -> Script[None]:
        """Go on from the commit that was checked, with the agent's uncommitted changes on top."""
        if self._checked:
            onto, self._checked = self._checked, None
            work = self._work
            landed = work.landed == work.good.head
            work.good = yield from work.insist(partial(work.restore, work.good, onto))
            if landed:
                work.landed = work.good.head

    def _through_queue(
        self, branch: str, head: str, start: str, final: bool
    ) -> Script[Failure | None]:
        context, git, own = self._context, self._context.spec.git, self._work.own
        request = CandidateRequested(branch, None, None)
        if head != self._work.landed:
            past = Past(own[-1] if own else git.base, own, start) if own or not git.ahead else None
            request = CandidateRequested(branch, head, past)
        for _ in range(MOST_RACES):
            self._raise_if_stopped()
            built = yield from context.ask(request, CandidateBuilt)
            if built.warning:
                yield context.warn(built.warning)
            if context.rules.check and (final or built.commit != built.tip):
                failure = yield from self._check(context.rules.check, built.commit)
                if failure:
                    return failure
            if request.head is None:
                return None
            self._raise_if_stopped()
            move = MoveRequested(branch, built.tip, built.commit)
            if isinstance((yield from context.ask(move, BranchMoved, BranchRaced)), BranchMoved):
                return None
        raise Failed(Failure("conflict", f"Something else kept moving {branch}."))

    def _raise_if_stopped(self) -> None:
        if self._context.hard_halt:
            raise Failed(self._context.hard_halt)

    def _check(self, check: str, commit: str) -> Script[Failure | None]:
        context = self._context
        self._checked = commit
        yield from self._work.restore(Checkpoint(commit))
        self._raise_if_stopped()
        self._checks += 1
        watch = Watch(f"check-{self._checks}", keep=CHECK_OUTPUT)
        invocation = Invocation(argv=("sh", "-c", check), timeout=context.rules.check_timeout)
        exited = yield from context.run_command(watch, invocation)
        self._raise_if_stopped()
        if exited.lost:
            raise Failed(Failure("sandbox", exited.lost))
        failure = None
        if watch.problem:
            failure = Failure("check", f"The check `{brief(check)}` {watch.problem}")
        yield CheckFinished(commit, failure)
        return failure

    def _keep(self, head: str, failure: Failure) -> Script[Failure]:
        spec = self._context.spec
        has_it = spec.git.base_branch if head == spec.git.base else None
        request = KeepRequested(has_it or f"sandreel/{chain_of(spec.run_id)}", head)
        branch = self.kept_branch = (yield from self._context.ask(request, WorkKept)).branch
        has_remedy = "`git " in failure.message
        remedy = "" if has_remedy else f": to go on, run `git merge {branch}` on {spec.git.branch}"
        return Failure(
            failure.kind, f"{failure.message} The work is on the branch {branch}{remedy}."
        )
