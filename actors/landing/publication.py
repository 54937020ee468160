"""Push a finished run's branch, and see that it has one pull request.

- Each try begins by looking at the remote, so nothing that a crash left done is done twice.
- A push only adds commits. Those of others are merged in, and the merge is checked.
- What is pushed was inspected and checked, changes no CI, and brings back nothing taken out.
- A pull request that was merged or closed gets no push and no successor.
- Whatever fails, the work is on the local branch, and a resume comes back here without an agent.
"""

from msgspec.structs import replace

from sandreel.actors.landing import description, guards
from sandreel.actors.landing.check import Check
from sandreel.actors.landing.context import Context
from sandreel.actors.landing.inputs import Script
from sandreel.actors.script import Failed, ask
from sandreel.events import landing
from sandreel.events.checks import DefinitionRequested
from sandreel.events.life import WarningRaised
from sandreel.events.paths import naming
from sandreel.events.pull_requests import (
    FoundPullRequest,
    PublishFinished,
    PublishRequested,
    PullRequestRequested,
    PushRaced,
    PushRequested,
    RemoteRequested,
    RemoteSurveyed,
)
from sandreel.events.values import Failure, OpenedPullRequest

MOST_RACES = 10
PHASE = "opening the pull request"


class _Raced(Exception):
    pass


class Publication:
    def __init__(self, context: Context, check: Check, request: PublishRequested) -> None:
        git = context.spec.git
        assert git.pull_request and git.branch
        self._context, self._spec, self._checks = context, context.spec, check
        self._wanted, self._branch, self._report = git.pull_request, git.branch, request.report
        self._checked = {request.checked}
        self._autorun: tuple[str, ...] = ()

    def take(self) -> Script[None]:
        self._context.phase = PHASE
        try:
            pull_request = yield from self._with_patience()
        except Failed as failed:
            yield PublishFinished(self._resumable(failed.failure))
        else:
            yield PublishFinished(None, pull_request)

    def _resumable(self, failure: Failure) -> Failure:
        if failure.kind in ("cancelled", "log"):
            return failure
        space = "" if failure.message.endswith("\n") else " "
        message = (
            f"{failure.message}{space}The work is on the branch {self._branch}, and `sandreel "
            "resume` goes on to its pull request without an agent."
        )
        return replace(failure, message=message, final=True, data={**failure.data, "publish": True})

    def _with_patience(self) -> Script[OpenedPullRequest | None]:
        policy = self._context.rules.restarts
        races, faults, delay, waited = 0, 0, 0.0, 0.0
        while races < MOST_RACES:
            try:
                return (yield from self._try(delay))
            except _Raced:
                races, delay = races + 1, 0
            except Failed as failed:
                kind, data = failed.failure.kind, failed.failure.data
                if kind == "no_room":  # For the check's sandbox, which has waited already.
                    continue
                if not (data.get("transient") or (kind == "sandbox" and not failed.failure.final)):
                    raise
                delay = max(policy.wait_after(faults), data.get("retry_after") or 0)
                faults, waited = faults + 1, waited + (data.get("retry_after") or 0)
                if faults > policy.max_restarts or waited > policy.max_quota_wait:
                    raise
                yield WarningRaised(f"{failed.failure.message} It is tried again in {delay:.0f} s.")
        message = f"Something else kept moving {self._wanted.remote}/{self._branch}."
        raise Failed(Failure("conflict", message, data={"reason": "kept_moving"}))

    def _try(self, delay: float) -> Script[OpenedPullRequest | None]:
        self._context.raise_if_stopped()
        found = yield from ask(RemoteRequested(self._branch, delay))
        existing = found.pull_request
        if existing and existing.state != "open":
            if existing.number != self._wanted.supersedes:
                return (yield from self._is_over(existing))
            existing = None
        if found.fork is None:
            message = f"The work shares no history with {self._wanted.base}."
            raise Failed(Failure("conflict", message, data={"reason": "unrelated"}))
        if not (found.changes or existing):
            yield WarningRaised("No file has changed, so no pull request was opened.")
            return None
        if not self._wanted.open:
            # Such work may be a draft that no check has seen, which reviewers are not to get.
            if not existing and found.common != found.local:
                yield from self._push(found, found.fork)
            return None
        if found.common != found.local:
            yield from self._push(found, found.fork)
        elif not self._autorun:
            self._autorun = (yield from self._inspect(found.fork, found.local)).autorun
        self._context.raise_if_stopped()
        opened = yield from ask(
            PullRequestRequested(
                self._branch,
                existing.number if existing else None,
                description.title(self._spec, found.subject),
                description.describe(self._spec, self._report, self._autorun),
            )
        )
        if isinstance(opened, PushRaced):
            raise _Raced
        return opened.pull_request

    def _is_over(self, pull: FoundPullRequest) -> Script[OpenedPullRequest]:
        if not pull.has_work:
            remedy = "Reopen it" if pull.state == "closed" else "Propose the rest on a new branch"
            message = f"{pull.url} was {pull.state} meanwhile, so nothing was pushed. {remedy}."
            raise Failed(Failure("conflict", message, data={"reason": pull.state}))
        yield WarningRaised(f"{pull.url} has been {pull.state} already.")
        return OpenedPullRequest(pull.url, pull.number)

    def _push(self, found: RemoteSurveyed, fork: str) -> Script[None]:
        if found.taken_out:
            gone = found.taken_out[0][:10]
            message = (
                f"{self._wanted.remote} no longer has {gone}, on which the work is built, and a "
                f"push would bring it back. Move the work with `git rebase --onto "
                f"{(found.pushed or fork)[:10]} {gone} {self._branch}`."
            )
            raise Failed(Failure("conflict", message, data={"reason": "taken_out"}))
        commit = found.local
        if found.pushed and found.common != found.pushed:
            commit = yield from self._merge(found.pushed, found)
        yield from self._guard(fork, found.pushed, commit)
        yield from self._check(fork, commit)
        self._context.raise_if_stopped()
        reply = yield from ask(PushRequested(self._branch, found.pushed, commit))
        if isinstance(reply, PushRaced):
            raise _Raced

    def _merge(self, theirs: str, found: RemoteSurveyed) -> Script[str]:
        paths: tuple[str, ...] = ()
        if found.common:
            reply = yield from ask(landing.MergeRequested(self._branch, theirs, found.local, None))
            if isinstance(reply, landing.CandidateBuilt):
                return reply.commit
            paths = reply.paths
        name = f"{self._wanted.remote}/{self._branch}"
        message = (
            f"Someone else has pushed to {name}, and the work conflicts with that{naming(paths)}. "
            f"Run `git merge {name}` on {self._branch}."
        )
        raise Failed(Failure("conflict", message, data={"paths": list(paths[:100])}))

    def _inspect(self, old: str, new: str) -> Script[landing.ChangesInspected]:
        if old == new:
            return landing.ChangesInspected()
        return (yield from ask(landing.InspectionRequested(self._branch, old, new)))

    def _guard(self, fork: str, pushed: str | None, commit: str) -> Script[None]:
        found = yield from self._inspect(fork, commit)
        self._autorun = found.autorun
        if pushed:  # What the remote's branch has already is not this push's doing.
            found = yield from self._inspect(pushed, commit)
        spec = self._spec
        if failure := guards.leak(spec, found) or guards.refusal_to_push(spec, found):
            raise Failed(failure)

    def _check(self, fork: str, commit: str) -> Script[None]:
        context = self._context
        if context.rules.check and not (commit in self._checked or self._checks.has_passed(commit)):
            context.phase = "running the check"
            runs, base = self._checks.runs, self._spec.git.base
            failure = yield from runs.clean(base, commit)
            # The work may have weakened the check where it did not matter until now.
            compared = None if failure else (yield from ask(DefinitionRequested(commit, fork, ())))
            if compared and compared.restored:
                failure = yield from runs.clean(base, compared.restored)
            context.phase = PHASE
            yield landing.CheckFinished(commit, failure)
            if failure:
                said = f"With the commits that others added to {self._branch}: {failure.message}\n"
                raise Failed(Failure("check", said, data={"reason": "others"}))
            self._checked.add(commit)
