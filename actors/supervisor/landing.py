"""The Supervisor's side of landing: send one request, get one verdict, and note what has landed."""

from functools import partial

from sandreel.actors.script import Await, Failed
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.work import Work
from sandreel.events.checks import DefinitionCompared, SandboxGivenUp
from sandreel.events.landing import LandingFinished, LandingRequested
from sandreel.events.pull_requests import PublishFinished, PublishRequested
from sandreel.events.values import ChangedTests, Failure, OpenedPullRequest, Past, Report, SavedWork


def may_be_mended(failure: Failure) -> bool:
    """Whether the agent gets another iteration for it, if one is left."""
    return failure.kind == "check" and not failure.final


class Landing:
    def __init__(self, context: Context, work: Work) -> None:
        self._context, self._work = context, work
        self.kept_branch = context.spec.progress.kept_branch
        self.held = False
        """Whether the last request put the work on `kept_branch`."""
        self.tests = ChangedTests()
        """Those that the work changed, as of the last request."""
        self.commits: tuple[str, ...] = ()
        """Those of the last request: the saved ones, or their copies."""
        self._onto: str | None = None
        self.pull_request: OpenedPullRequest | None = None

    def land(
        self, saved: SavedWork, start: str, *, final: bool, draft: bool = False
    ) -> Script[Failure | None]:
        """Land the saved commits, or return the check's failure. Anything else is raised.

        A `final` iteration is checked even if it has nothing to land: its signal must be true.
        """
        context, work = self._context, self._work
        self.tests = ChangedTests()
        self.commits = saved.commits
        branch, nothing_new = context.spec.git.branch, saved.head == work.landed
        if branch is None or (nothing_new and not (final and context.rules.check)):
            return None
        past = None if nothing_new else self._past(start)
        request = LandingRequested(branch, saved, past, final, nothing_new, draft=draft)
        verdict = yield from self._ask(request)
        self._onto = verdict.onto
        if verdict.failure and not may_be_mended(verdict.failure):
            raise Failed(verdict.failure)
        if not verdict.failure:
            work.landed = saved.head
            work.own += tuple(dict.fromkeys((*saved.commits, *self.commits)))
        return verdict.failure

    def hold(self, saved: SavedWork, start: str, reason: Failure) -> Script[Failure]:
        """Keep the saved commits on a branch of their own, unless they hold a secret.

        Returns `reason` with the branch and the command that takes it, or why there is no branch.
        """
        branch = self._context.spec.git.branch
        assert branch
        request = LandingRequested(branch, saved, self._past(start), hold=reason)
        failure = (yield from self._ask(request)).failure
        assert failure
        return failure

    def publish(self, report: Report) -> Script[None]:
        """Have the branch pushed and proposed, now that all has landed on it."""
        request = PublishRequested(self._work.good.head, report)
        yield request
        while True:
            verdict = yield Await(
                PublishFinished, DefinitionCompared, SandboxGivenUp, request=request
            )
            if isinstance(verdict, PublishFinished):
                break
            if isinstance(verdict, SandboxGivenUp):
                self._work.lose()
        if verdict.failure:
            raise Failed(verdict.failure)
        self.pull_request = verdict.pull_request

    def return_from_check(self) -> Script[None]:
        """Go on from the commit that was checked or copied, with the uncommitted changes on top."""
        if self._onto:
            onto, self._onto = self._onto, None
            work = self._work
            landed = work.landed == work.good.head
            work.good = yield from work.insist(partial(work.restore, work.good, onto))
            if landed:
                work.landed = work.good.head

    def _past(self, start: str) -> Past | None:
        git, own = self._context.spec.git, self._work.own
        return Past(own[-1] if own else git.base, own, start) if own or not git.ahead else None

    def _ask(self, request: LandingRequested) -> Script[LandingFinished]:
        verdict = yield from self._verdict(request)
        while verdict.failure and verdict.failure.kind == "no_room":
            # The runs behind it in the queue may hold that room, so they go first.
            verdict = yield from self._verdict(request)
        self.commits = request.work.commits if verdict.commits is None else verdict.commits
        self.held = verdict.kept_branch is not None
        self.kept_branch = verdict.kept_branch or self.kept_branch
        return verdict

    def _verdict(self, request: LandingRequested) -> Script[LandingFinished]:
        yield request
        while True:
            match (
                yield Await(LandingFinished, DefinitionCompared, SandboxGivenUp, request=request)
            ):
                case DefinitionCompared(tests=tests):
                    self.tests = tests
                case SandboxGivenUp():
                    self._work.lose()
                case LandingFinished() as verdict:
                    return verdict
