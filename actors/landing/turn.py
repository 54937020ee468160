"""One turn at a branch: build the candidate, guard it, check it, and move the branch to it.

- No branch gets a secret, or a reversal of what the agent never had in its files. That goes for
  the branch of held work too.
- The branch moves only to a commit that was inspected and checked, and never back to a commit that
  the user took out of it.
"""

from msgspec.structs import replace

from sandreel.actors.landing import guards
from sandreel.actors.landing.check import Check
from sandreel.actors.landing.context import Context, Held
from sandreel.actors.landing.inputs import Script
from sandreel.actors.script import Failed, ask
from sandreel.events import landing
from sandreel.events.life import WarningRaised
from sandreel.events.paths import naming
from sandreel.events.spec import chain_of
from sandreel.events.values import Carried, Failure

MOST_RACES = 100
QUEUED = "in the merge queue"


class Turn:
    def __init__(self, context: Context, check: Check, request: landing.LandingRequested) -> None:
        self._context, self._check, self._request = context, check, request
        self._spec, self._branch = context.spec, request.branch
        self._head = request.work.head
        """The work as a branch may have it: the agent's own commits, or copies."""
        self._commits: tuple[str, ...] | None = None
        """The copies, if there are any."""
        self._tip: str | None = None
        self._onto: str | None = None
        """The candidate of the run ahead, if the work is built on that and not on the branch."""
        self._only_looks = False
        self._may_leak = True
        self._must_reword = False
        self._carried: Carried | None = None
        self._checked: str | None = None
        self._kept_branch: str | None = None

    def take(self) -> Script[None]:
        held, self._context.phase = None, QUEUED
        self._check.begin()
        try:
            failure = yield from self._land()
        except Held as reason:
            held = reason
        except Failed as failed:
            failure = failed.failure
        yield landing.QueueLeft()
        if held:
            try:
                failure = yield from self._keep(held)
            except Failed as failed:
                failure = failed.failure
        onto = self._checked
        if self._commits is not None and not failure:
            onto = onto or self._head
            self._context.former[self._request.work.head] = None  # Its copy is there instead.
        if self._agent_goes_on(failure):
            yield from self._context.wait_for_slot()
        yield landing.LandingFinished(failure, onto, self._kept_branch, self._commits)

    def _agent_goes_on(self, failure: Failure | None) -> bool:
        if failure is None:
            return not self._request.final
        is_last = self._context.iterations + 1 >= self._context.rules.max_iterations
        return failure.kind == "check" and not (failure.final or is_last)

    def _land(self) -> Script[Failure | None]:
        context, request = self._context, self._request
        context.raise_if_stopped()
        reason = (yield from self._look_for_reversals()) or request.hold
        return (yield from self._try_to_land(reason))

    def _try_to_land(self, reason: Failure | None) -> Script[Failure | None]:
        context, request = self._context, self._request
        work = self._head, self._commits
        for _ in range(MOST_RACES):
            context.raise_if_stopped()
            self._head, self._commits = work
            self._may_leak, self._carried = True, None
            commit = yield from self._candidate(reason)
            only_warned = yield from self._guard(commit)
            if self._must_reword:
                commit = yield from self._reword(commit)
            if self._needs_check(commit) and (failure := (yield from self._run_check(commit))):
                return failure
            if request.check_only or (yield from self._move(commit, only_warned)):
                return None
        raise self._kept_moving()

    def _kept_moving(self) -> Held:
        message = f"Something else kept moving {self._branch}."
        return Held(Failure("conflict", message, data={"reason": "kept_moving"}))

    def _needs_check(self, commit: str) -> bool:
        is_due = self._request.final or commit != self._tip
        return bool(self._context.rules.check) and is_due and not self._request.draft

    def _run_check(self, commit: str) -> Script[Failure | None]:
        self._checked, self._context.phase = commit, "running the check"
        failure = yield from self._check.run(self._request, self._tip, commit)
        self._context.phase = QUEUED
        return failure

    def _warn(self, message: str) -> Script[None]:
        yield WarningRaised(message)

    def _look_for_reversals(self) -> Script[Failure | None]:
        request, last = self._request, self._spec.progress.last
        # What an earlier workspace of this run left uncommitted may have been committed since.
        resets = tuple(dict.fromkeys((*request.work.resets, *(last.resets if last else ()))))
        if request.check_only or not resets:
            return None
        search = landing.ReversalSearchRequested(self._head, resets, self._former())
        found = yield from ask(search)
        if not found.paths:
            return None
        cause = (
            f"The work would undo others' changes{naming(found.paths)}: the agent put it on top of "
            "their commits without taking their files, as `git reset --soft` does."
        )
        data = {"paths": list(found.paths[:100])}
        if not found.repaired:
            message = f"{cause} It changed the same lines. {self._where_it_is()}"
            raise Failed(Failure("reversal", message, data=data))
        self._head, self._commits = found.repaired, (found.repaired,)
        meant = f"If the agent meant to undo them, its own version is {request.work.head[:10]}."
        return Failure("reversal", f"{cause} {meant} They have been put back.", data=data)

    def _former(self) -> tuple[str, ...]:
        """Commits that the branch is known to have had."""
        past = self._request.past
        began = (self._spec.git.base, past.landed) if past else ()
        return tuple(dict.fromkeys((*began, *self._context.former)))

    def _candidate(self, reason: Failure | None) -> Script[str]:
        """The commit that the branch would move to. With a `reason`, the work is held instead."""
        request, branch = self._request, self._branch
        earlier = self._spec.progress.carried
        earlier = earlier if earlier and earlier.head == self._head else None
        head = None if request.check_only else self._head
        copy = earlier.commit if earlier else None
        wanted = landing.CandidateRequested(
            branch, head, request.past, self._former(), copy, self._onto, self._only_looks
        )
        found = yield from ask(wanted)
        tip = self._tip = found.tip
        if request.check_only:
            return tip or self._spec.git.base
        if earlier and found.has_copy:  # The branch moved just before a crash.
            self._adopt(earlier)
        elif tip and found.taken_out:
            yield from self._carry_over(tip, found.taken_out)
        if reason:
            raise Held(reason)
        if tip is None:
            if request.past:
                message = f"{branch} was deleted meanwhile, and is not made again."
                remedy = f"`git cherry-pick {request.past.landed[:10]}..{self._head[:10]}`"
                deleted = Failure("conflict", message, data={"reason": "deleted"})
                raise Held(deleted, f"take its commits with {remedy}")
            return self._head
        if self._commits is not None:
            return tip if found.has_copy else self._head
        return (yield from self._merge(tip, found))

    def _adopt(self, carried: Carried) -> None:
        self._head, self._commits, self._carried = carried.commit, tuple(carried.copies), carried

    def _reword(self, commit: str) -> Script[str]:
        """It changes no file, so what the guards have found still holds."""
        saved = self._request.work
        own = Carried(saved.head, commit, {one: one for one in saved.commits})
        work = replace(self._carried or own, commit=commit)
        reply = yield from ask(landing.RewordRequested(self._tip or self._spec.git.base, work))
        self._adopt(reply.carried)
        return self._head

    def _carry_over(self, tip: str, taken_out: tuple[str, ...]) -> Script[None]:
        """A merge would bring back what was taken out, perhaps a secret committed by mistake."""
        branch, head = self._branch, self._head
        request = landing.CarryRequested(head, tip, taken_out)
        reply = yield from ask(request)
        if isinstance(reply, landing.WorkConflicted):
            message = (
                f"{branch} no longer has {taken_out[0][:10]}, on which the work is built, and "
                f"without that the work conflicts{naming(reply.paths)}."
            )
            own = " ".join([head[:10], *(f"^{commit[:10]}" for commit in (*taken_out, tip))])
            remedy = f"a merge would bring that back, so use `git cherry-pick --no-merges {own}`"
            raise Held(_conflict(message, reply.paths), remedy)
        self._adopt(reply.carried)
        yield from self._warn(
            f"{branch} was rewritten meanwhile, so the run's own commits were copied onto it, "
            "with new ids."
        )

    def _merge(self, tip: str, found: landing.AncestryFound) -> Script[str]:
        branch, head = self._branch, self._head
        replaced = found.given_up if found.rewritten else None
        if replaced:  # A plain merge would bring the old version back.
            yield from self._warn(
                f"The agent rewrote commits that had landed; {branch} gets the new ones."
            )
        else:
            if found.given_up:
                yield from self._warn(f"The agent took back commits of {branch}, which stay there.")
            if found.common is None:
                message = f"The work shares no history with {branch}."
                raise Held(Failure("conflict", message, data={"reason": "unrelated"}))
            if found.common in (head, tip):
                return tip if found.common == head else head
        request = landing.MergeRequested(branch, tip, head, replaced)
        reply = yield from ask(request)
        if isinstance(reply, landing.WorkConflicted):
            message = f"The work conflicts with {branch}{naming(reply.paths)}."
            raise Held(_conflict(message, reply.paths))
        return reply.commit

    def _inspect(self, commit: str) -> Script[landing.ChangesInspected]:
        """Work with a secret gets no branch, since `git push --all` would publish that."""
        old = self._tip or self._spec.git.base
        found = landing.ChangesInspected()
        if commit != old:
            request = landing.InspectionRequested(self._branch, old, commit)
            found = yield from ask(request)
        if leak := guards.leak(self._spec, found):
            raise Failed(replace(leak, message=f"{leak.message} {self._where_it_is()}"))
        self._may_leak, self._must_reword = False, found.active_message
        return found

    def _guard(self, commit: str) -> Script[bool]:
        """Whether it may land only for as long as the branch is not checked out."""
        found = yield from self._inspect(commit)
        if refusal := guards.refusal(self._spec, found):
            raise Held(refusal)
        if warning := guards.warning(self._spec, found):
            yield WarningRaised(warning)
        return warning is not None

    def _move(self, commit: str, unless_checked_out: bool) -> Script[bool]:
        self._context.raise_if_stopped()
        request = landing.MoveRequested(self._branch, self._tip, commit, unless_checked_out)
        reply = yield from ask(request)
        if isinstance(reply, landing.MoveBlocked):
            raise Held(_conflict(reply.reason, reply.paths))
        return isinstance(reply, landing.BranchMoved)

    def _keep(self, held: Held) -> Script[Failure]:
        git, failure = self._spec.git, held.failure
        self._context.phase = "keeping the work on a branch"
        if self._may_leak:
            yield from self._inspect(self._head)
        has_it = git.base_branch if self._head == git.base else None
        name = has_it or f"sandreel/{chain_of(self._spec.run_id)}"
        kept = yield from ask(landing.KeepRequested(name, self._head))
        branch = self._kept_branch = kept.branch
        remedy = held.remedy or f"to continue, run `git merge {branch}` on {git.branch}"
        space = "" if failure.message.endswith("\n") else " "
        message = f"{failure.message}{space}The work is on the branch {branch}: {remedy}."
        # Of all that landing can say, only a failed check would else get another iteration.
        return replace(failure, message=message, final=failure.kind == "check")

    def _where_it_is(self) -> str:
        work = self._request.work
        return f"The work is at {work.head[:10]}, kept by {work.ref} and on no branch."


def _conflict(message: str, paths: tuple[str, ...]) -> Failure:
    return Failure("conflict", message, data={"paths": list(paths[:100])} if paths else {})
