"""What the Landing's scripts share: the settings, the reason to stop, and ways to ask."""

from typing import TypeVar

from sandreel.actors.machine import Await, Script
from sandreel.actors.supervisor.context import Failed
from sandreel.actors.watch import Watch
from sandreel.events.base import Decision, Event
from sandreel.events.commands import (
    CommandExited,
    CommandOutput,
    CommandRequested,
    CommandTimedOut,
    Invocation,
    KillRequested,
)
from sandreel.events.life import AbortRequested, StepFailed
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure

Reply = TypeVar("Reply", bound=Event)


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
        self.former = dict.fromkeys(spec.former)
        """Commits that the branch has had, and that may have got into the workspace."""

    def raise_if_stopped(self) -> None:
        if self.stop:
            raise Failed(self.stop)

    def ask(self, request: Decision, *replies: type[Reply]) -> Script[Reply]:
        """Every request gets exactly one reply, also after a stop."""
        yield request
        reply: Reply | StepFailed = yield Await(StepFailed, *replies)
        if isinstance(reply, StepFailed):
            raise Failed(reply.failure)
        return reply

    def run_command(self, watch: Watch, invocation: Invocation) -> Script[CommandExited]:
        yield CommandRequested(watch.command, invocation)
        killed = False
        while not watch.exited:
            watch.see((yield Await(CommandOutput, CommandTimedOut, CommandExited, AbortRequested)))
            if self.stop and not (killed or watch.exited):
                killed = True
                yield KillRequested(watch.command, "cancelled", invocation.role)
        return watch.exited
