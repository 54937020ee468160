"""The check: run the user's command as CI would, and decide what a pass or a failure means.

- It runs in a new sandbox each time, in which no agent has been, on exactly the candidate.
- A pass counts only if the check also passes as it was defined before the work.
- A failure goes to the agent, unless no agent could mend it. Then the work is held.
- No commit is checked twice, unless the check was flaky on it or the agent has installed more.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from sandreel.actors.landing.check_runs import CheckRuns
from sandreel.actors.landing.context import Context, Held
from sandreel.actors.landing.inputs import Script
from sandreel.actors.landing.missing_setup import MANIFESTS, advice
from sandreel.actors.script import ask
from sandreel.actors.watch import brief
from sandreel.events.checks import (
    DefinitionCompared,
    DefinitionRequested,
    OverlayRequested,
    SetupSurveyed,
    SurveyRequested,
)
from sandreel.events.landing import CheckFinished, LandingRequested
from sandreel.events.life import WarningRaised
from sandreel.events.values import Failure

MOST_NAMED = 10


def _named(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - MOST_NAMED} more" if len(paths) > MOST_NAMED else ""
    return ", ".join(paths[:MOST_NAMED]) + more


def _held(reason: str, message: str, **data: object) -> Held:
    return Held(Failure("check", message, final=True, data={"reason": reason, **data}))


class Check:
    def __init__(self, context: Context) -> None:
        self._context, self._runs = context, CheckRuns(context)
        self._verdicts: dict[str, Failure | None] = {}
        self._installed: dict[str, str] = {}
        """For a commit that failed in the agent's sandbox too, what was installed there."""
        self._asked: DefinitionRequested | None = None
        self._compared = DefinitionCompared()
        self._tried: dict[str, Failure | None] = {}
        """What came of checks that the queue ordered, until they get their verdict."""

    def begin(self) -> None:
        """A new request, for which the Supervisor needs to hear of the definition again."""
        self._asked, self._tried = None, {}

    def compare(
        self, request: LandingRequested, tip: str | None, commit: str
    ) -> Script[DefinitionCompared]:
        tip = tip or self._context.spec.git.base
        asked = DefinitionRequested(commit, tip, request.past.own if request.past else ())
        if asked != self._asked:
            self._compared = DefinitionCompared() if commit == tip else (yield from ask(asked))
            self._asked = asked
        return self._compared

    def _base(self, tip: str | None) -> str:
        """A branch that is only being landed is the run's base, and host hooks must not see it."""
        spec = self._context.spec
        return tip if tip and spec.only_checks else spec.git.base

    def passes(self, commit: str, tip: str | None) -> Script[bool]:
        """Check the candidate that was compared last. A failure may be that of a run ahead."""
        if commit in self._verdicts:
            return self._verdicts[commit] is None
        for one in filter(None, (commit, self._compared.restored)):
            if one not in self._tried:
                clean = self._runs.clean(self._base(tip), one, collect=one == commit)
                self._tried[one] = yield from clean
            if self._tried[one]:
                return False
        return True

    def passed(self, commit: str, by: str | None) -> Script[None]:
        """The verdict on a commit that holds the work, from this run's check or from another's."""
        recalled = self.has_passed(commit)
        self._verdicts[commit] = None
        yield CheckFinished(commit, None, recalled, None if by == self._context.spec.run_id else by)
        yield from self._name_tests(self._compared)

    def _clean(self, base: str, commit: str, *, collect: bool = False) -> Script[Failure | None]:
        if commit in self._tried:
            return self._tried.pop(commit)
        return (yield from self._runs.clean(base, commit, collect=collect))

    def has_passed(self, commit: str) -> bool:
        return commit in self._verdicts and not self._verdicts[commit]

    @property
    def runs(self) -> CheckRuns:
        """For a check whose failure no agent is there to mend."""
        return self._runs

    def run(
        self, request: LandingRequested, tip: str | None, commit: str
    ) -> Script[Failure | None]:
        """Return a failure that the agent may mend, or raise `Held` for one that it may not."""
        context = self._context
        yield from self.compare(request, tip, commit)
        failure = self._verdicts.get(commit)
        if commit in self._verdicts and not (yield from self._has_installed_more(commit)):
            yield CheckFinished(commit, failure, recalled=True)
            return failure
        judge = self._judge(request, self._base(tip), commit, failure)
        if context.seat.may_check:
            return (yield from judge)
        if by := (yield from context.wait_for_check(commit if commit == tip else None)):
            yield from context.then_leave(self.passed(commit, by))
            return None
        return (yield from context.then_leave(judge))

    def _judge(
        self, request: LandingRequested, base: str, commit: str, failure: Failure | None
    ) -> Script[Failure | None]:
        compared = self._compared
        try:
            if failure := failure or (yield from self._clean(base, commit, collect=True)):
                failure = yield from self._explain(failure, request, base, commit)
            elif compared.restored:
                yield from self._as_defined_before(base, compared.restored, compared.changed)
        except Held as held:
            yield CheckFinished(commit, held.failure)
            yield from self._name_tests(compared)
            raise
        self._verdicts[commit] = failure
        if failure and failure.data.get("reason") == "flaky":
            del self._verdicts[commit]
        yield CheckFinished(commit, failure)
        if not failure:
            yield from self._name_tests(compared)
        return failure

    def _has_installed_more(self, commit: str) -> Script[bool]:
        """An agent that is told of a missing package may install it, and commit nothing."""
        if commit not in self._installed:
            return False
        survey = yield from self._runs.survey(SurveyRequested(MANIFESTS))
        return survey.installed not in ("", self._installed[commit])

    def _name_tests(self, compared: DefinitionCompared) -> Script[None]:
        tests = compared.tests
        for verb, paths in (("changed", tests.changed), ("deleted", tests.deleted)):
            if paths:
                yield WarningRaised(f"The work {verb} existing tests: {_named(paths)}.")

    def _as_defined_before(
        self, base: str, restored: str, changed: tuple[str, ...]
    ) -> Script[None]:
        if failure := (yield from self._clean(base, restored)):
            raise _held(
                "definition",
                f"The work changes what defines the check ({_named(changed)}), and passes only "
                f"with that change, so it needs review. As defined before: {failure.message}\n",
                paths=list(changed),
            )

    def _explain(
        self, failure: Failure, request: LandingRequested, base: str, commit: str
    ) -> Script[Failure]:
        """Tell a fault of the work from one of the set-up, for which no agent is to be paid."""
        context, runs = self._context, self._runs
        if failure.kind == "hook":
            is_host = failure.data.get("where") == "host"
            if is_host or commit == base or (yield from runs.set_up_only(base)):
                raise _held(
                    "hook",
                    "The check's own sandbox cannot be set up, even without the work. Hooks run "
                    f"again for each check, so they must be safe to repeat. {failure.message}\n",
                )
            message = f"The check's sandbox cannot be set up with the work. {failure.message}"
            return Failure("check", message, data={"reason": "hook"})
        if context.spec.only_checks or failure.data.get("reason") == "timeout":
            return failure
        passes = yield from runs.passes_beside_the_agent(commit)
        survey = yield from runs.survey(SurveyRequested(MANIFESTS))
        if not passes:
            self._installed[commit] = survey.installed
            return failure
        self._installed.pop(commit, None)

        # The difference may lie in files that git ignores, or in mere chance.
        again, reason = commit, "flaky"
        note = "It passed when it was run again, so it is flaky."
        if (ignored := request.work.ignored) and ignored.count:
            built = yield from ask(OverlayRequested(commit, ignored.commit))
            again, reason = built.commit, "ignored"
            note = f"It passes only with files that git ignores: {_named(ignored.paths)}."
        if not (yield from runs.clean(base, again)):
            return replace(failure, message=f"{failure.message}\n{note}", data={"reason": reason})
        raise self._lacks_set_up(failure, survey)

    def _lacks_set_up(self, failure: Failure, survey: SetupSurveyed) -> Held:
        spec = self._context.spec
        hooks = tuple(hook.command for hook in spec.hooks)
        return _held(
            "setup",
            f"The check `{brief(spec.rules.check or '')}` passes in the agent's sandbox but not in "
            f"a new one, so a set-up hook is missing. {advice(survey, hooks)}\n{failure.message}\n",
        )
