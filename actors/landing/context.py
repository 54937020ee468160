"""What the Landing's scripts share: the settings, the reason to stop, and running a command."""

from sandreel.actors.landing.inputs import Script
from sandreel.actors.script import Await, Failed
from sandreel.actors.watch import Watch
from sandreel.events.commands import (
    CommandExited,
    CommandOutput,
    CommandRequested,
    CommandTimedOut,
    Invocation,
    KillRequested,
)
from sandreel.events.life import AbortRequested
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure


class Held(Exception):
    """The work is to be kept on a branch of its own, and the run is to end with this failure."""

    def __init__(self, failure: Failure, remedy: str | None = None) -> None:
        """`remedy` says how to take the work, if `git merge` is not the way."""
        self.failure, self.remedy = failure, remedy


class Context:
    def __init__(self, spec: RunSpec) -> None:
        self.spec, self.rules = spec, spec.rules
        self.stop: Failure | None = None
        """A gentle stop is not one, since it lets what was paid for land."""
        self.phase = "idle"
        self.former = dict.fromkeys(spec.former)
        """Commits that the branch has had, and that may have got into the workspace."""

    def raise_if_stopped(self) -> None:
        if self.stop:
            raise Failed(self.stop)

    def run_command(self, watch: Watch, invocation: Invocation) -> Script[CommandExited]:
        yield CommandRequested(watch.command, invocation)
        killed = False
        while not watch.exited:
            watch.see((yield Await(CommandOutput, CommandTimedOut, CommandExited, AbortRequested)))
            if self.stop and not (killed or watch.exited):
                killed = True
                yield KillRequested(watch.command, "cancelled", invocation.role)
        return watch.exited
