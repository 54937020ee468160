"""The check: run the user's command on exactly the commit that the branch would move to."""

from sandreel.actors.landing.context import Context
from sandreel.actors.machine import Script
from sandreel.actors.supervisor.context import Failed
from sandreel.actors.watch import Watch, brief
from sandreel.events.commands import Invocation
from sandreel.events.landing import CheckFinished
from sandreel.events.values import Checkpoint, Failure
from sandreel.events.workspace import RestoreRequested, WorkspaceRestored

CHECK_OUTPUT = 16_000


class Check:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._count = 0

    def run(self, command: str, tip: str | None, commit: str) -> Script[Failure | None]:
        """Return a failure that the agent may mend, or raise `Held` for one that it may not."""
        context = self._context
        yield from context.ask(RestoreRequested(Checkpoint(commit)), WorkspaceRestored)
        context.raise_if_stopped()
        self._count += 1
        watch = Watch(f"check-{self._count}", keep=CHECK_OUTPUT)
        invocation = Invocation(argv=("sh", "-c", command), timeout=context.rules.check_timeout)
        exited = yield from context.run_command(watch, invocation)
        context.raise_if_stopped()
        if exited.lost:
            raise Failed(Failure("sandbox", exited.lost))
        failure = None
        if watch.problem:
            failure = Failure("check", f"The check `{brief(command)}` {watch.problem}")
        yield CheckFinished(commit, failure)
        return failure
