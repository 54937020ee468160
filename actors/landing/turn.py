"""One turn at a branch: build the candidate, guard it, check it, and move the branch to it."""

from msgspec.structs import replace

from sandreel.actors.landing.check import Check
from sandreel.actors.landing.context import Context, Held
from sandreel.actors.machine import Script
from sandreel.actors.supervisor.context import Failed
from sandreel.events.landing import (
    BranchMoved,
    BranchRaced,
    CandidateBuilt,
    CandidateRequested,
    KeepRequested,
    LandingFinished,
    LandingRequested,
    MoveRequested,
    QueueLeft,
    WorkKept,
)
from sandreel.events.life import WarningRaised
from sandreel.events.spec import chain_of
from sandreel.events.values import Failure

MOST_RACES = 100


class Turn:
    def __init__(self, context: Context, check: Check, request: LandingRequested) -> None:
        self._context, self._check, self._request = context, check, request
        self._checked: str | None = None
        self._kept_branch: str | None = None

    def take(self) -> Script[None]:
        held = None
        try:
            failure = yield from self._in_queue()
        except Held as reason:
            failure = held = reason.failure
        except Failed as failed:
            failure = failed.failure
            if failure.kind in ("conflict", "protected_path"):
                held = self._request.hold or failure
            if failure.kind == "secret":  # `git push --all` would publish a branch.
                work = self._request.work
                where = f"The work is at {work.head[:10]}, kept by {work.ref} and on no branch."
                failure = Failure("secret", f"{failure.message} {where}")
        yield QueueLeft()
        if held:
            try:
                failure = yield from self._keep(self._request.work.head, held)
            except Failed as failed:
                failure = failed.failure
        yield LandingFinished(failure, self._checked, self._kept_branch)

    def _in_queue(self) -> Script[Failure | None]:
        context, request = self._context, self._request
        branch, head = request.branch, None if request.check_only else request.work.head
        for _ in range(MOST_RACES):
            context.raise_if_stopped()
            wanted = CandidateRequested(branch, head, request.past)
            built = yield from context.ask(wanted, CandidateBuilt)
            if request.hold:
                raise Held(request.hold)
            if built.warning:
                yield WarningRaised(built.warning)
            if context.rules.check and (request.final or built.commit != built.tip):
                self._checked = built.commit
                failure = yield from self._check.run(request, built.tip, built.commit)
                if failure:
                    return failure
            if head is None:
                return None
            context.raise_if_stopped()
            move = MoveRequested(branch, built.tip, built.commit)
            if isinstance((yield from context.ask(move, BranchMoved, BranchRaced)), BranchMoved):
                return None
        raise Held(Failure("conflict", f"Something else kept moving {branch}."))

    def _keep(self, head: str, failure: Failure) -> Script[Failure]:
        spec = self._context.spec
        has_it = spec.git.base_branch if head == spec.git.base else None
        request = KeepRequested(has_it or f"sandreel/{chain_of(spec.run_id)}", head)
        branch = self._kept_branch = (yield from self._context.ask(request, WorkKept)).branch
        has_remedy = "`git " in failure.message
        remedy = "" if has_remedy else f": to go on, run `git merge {branch}` on {spec.git.branch}"
        message = f"{failure.message} The work is on the branch {branch}{remedy}."
        # Of all that landing can say, only a failed check would else get another iteration.
        return replace(failure, message=message, final=failure.kind == "check")
