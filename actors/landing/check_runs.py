"""Run the check's command once: in a sandbox of its own, or for comparison in the agent's."""

from contextlib import suppress

from sandreel.actors.landing.context import Context
from sandreel.actors.landing.inputs import Script
from sandreel.actors.script import Await, Failed, ask
from sandreel.actors.watch import Watch, brief
from sandreel.events.checks import (
    CheckSetupFinished,
    CheckSetupRequested,
    CheckTeardownRequested,
    SandboxGivenUp,
    SetupSurveyed,
    SurveyRequested,
)
from sandreel.events.commands import Invocation
from sandreel.events.life import WarningRaised
from sandreel.events.values import Checkpoint, Failure
from sandreel.events.workspace import (
    RestoreRequested,
    SetupRequested,
)

CHECK_OUTPUT = 16_000


class CheckRuns:
    """A failure of the check or of a hook is returned. Any other is raised."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._count = 0
        self._given_up = False
        """The last set-up cost the agent's sandbox what its hooks had started."""

    def clean(self, base: str, commit: str, *, collect: bool = False) -> Script[Failure | None]:
        return self._context.as_a_check(self._clean(base, commit, collect))

    def _clean(self, base: str, commit: str, collect: bool) -> Script[Failure | None]:
        collect = collect and bool(self._context.spec.collect)
        try:
            failure = yield from self._set_up(base, commit)
            collect = collect and not failure
            failure = failure or (yield from self._command(in_check_sandbox=True))
        except Failed:
            yield from self._tear_down(collect=False)
            raise
        yield from self._tear_down(collect)
        return failure

    def set_up_only(self, base: str) -> Script[Failure | None]:
        try:
            failure = yield from self._set_up(base, base)
        except Failed:
            yield from self._tear_down(collect=False)
            raise
        yield from self._tear_down(collect=False)
        return failure

    def passes_beside_the_agent(self, commit: str) -> Script[bool]:
        """If that sandbox is lost, the answer is no, and the Supervisor finds out for itself."""
        context = self._context
        if self._given_up and context.spec.sandbox.remote:
            return False
        context.raise_if_stopped()
        with suppress(Failed):
            if self._given_up:
                set_up = yield from ask(SetupRequested(again=True))
                if set_up.failure:
                    return False
            yield from ask(RestoreRequested(Checkpoint(commit)))
            return not (yield from self._command(in_check_sandbox=False))
        context.raise_if_stopped()
        return False

    def survey(self, request: SurveyRequested) -> Script[SetupSurveyed]:
        with suppress(Failed):  # The verdict can do without it.
            return (yield from ask(request))
        return SetupSurveyed()

    def _set_up(self, base: str, commit: str) -> Script[Failure | None]:
        self._context.raise_if_stopped()
        yield CheckSetupRequested(base, commit)
        self._given_up = False
        while not isinstance(
            reply := (yield Await(CheckSetupFinished, SandboxGivenUp)), CheckSetupFinished
        ):
            self._given_up = True
        self._context.raise_if_stopped()
        failure = reply.failure
        if failure and failure.kind != "hook":
            raise Failed(failure)
        return failure

    def _tear_down(self, collect: bool) -> Script[None]:
        try:
            yield from ask(CheckTeardownRequested(collect))
        except Failed as failed:  # The verdict stands, and the run's own teardown tries again.
            yield WarningRaised(f"After the check: {failed.failure.message}")

    def _command(self, *, in_check_sandbox: bool) -> Script[Failure | None]:
        context, check = self._context, self._context.rules.check
        assert check
        context.raise_if_stopped()
        self._count += 1
        watch = Watch(f"check-{self._count}", keep=CHECK_OUTPUT)
        invocation = Invocation(
            argv=("sh", "-c", check),
            role="check",
            timeout=context.rules.check_timeout,
            in_check_sandbox=in_check_sandbox,
            keyless=True,
        )
        exited = yield from context.run_command(watch, invocation)
        context.raise_if_stopped()
        if exited.lost:
            raise Failed(Failure("sandbox", exited.lost))
        if not watch.problem:
            return None
        data = {"reason": "timeout", **watch.data} if watch.timed_out else watch.data
        return Failure("check", f"The check `{brief(check)}` {watch.problem}", data=data)
