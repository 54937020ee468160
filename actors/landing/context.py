"""What the Landing's scripts share: the settings, the reason to stop, and running a command."""

from sandreel.actors.landing.inputs import Script
from sandreel.actors.landing.seat import CalledOff, Seat
from sandreel.actors.script import Await, Failed, T
from sandreel.actors.watch import Watch
from sandreel.events.commands import (
    CommandExited,
    CommandOutput,
    CommandRequested,
    CommandTimedOut,
    Invocation,
    KillRequested,
)
from sandreel.events.life import AbortRequested, StopRequested
from sandreel.events.queue import OrderReceived
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure

_OF_A_COMMAND = (CommandOutput, CommandTimedOut, CommandExited)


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
        self.seat = Seat(spec)
        self.iterations = len(spec.progress.iterations)
        """How many have ended."""

    @property
    def _is_called_off(self) -> bool:
        return self.seat.may_check and self.seat.called_off

    def raise_if_stopped(self) -> None:
        if self.stop:
            raise Failed(self.stop)
        if self._is_called_off:
            raise CalledOff

    def wait_for_check(self, commit: str | None = None) -> Script[str | None]:
        """Wait until `max_checks` allows one, or return a run whose check passed on `commit`."""
        self.raise_if_stopped()
        phase, self.phase = self.phase, "waiting for other checks to end"
        yield self.seat.ask_for_check(self.spec.git.branch, commit)
        order = yield from self.seat.next_order()
        self.phase, self.seat.may_check = phase, order.kind == "check"
        if order.kind == "released":
            yield self.seat.leave()
            raise Failed(self.stop or Failure("cancelled", "Stopped."))
        return order.by

    def as_a_check(self, script: Script[T]) -> Script[T]:
        """Play a script that runs the check's command, within the fleet's `max_checks`."""
        if self.seat.may_check:
            return (yield from script)
        yield from self.wait_for_check()
        return (yield from self.then_leave(script))

    def then_leave(self, script: Script[T]) -> Script[T]:
        try:
            result = yield from script
        except (Held, Failed):
            yield self.seat.leave()
            raise
        yield self.seat.leave()
        return result

    def wait_for_slot(self) -> Script[None]:
        """An agent is to work again, and so counts against the fleet's `max_parallel` again."""
        if self.seat.has_waited and not self.stop:
            self.phase = "waiting for a slot in its fleet"
            yield self.seat.ask_for_slot()
            while not (self.seat.has_order or self.stop):
                yield Await(OrderReceived, AbortRequested, StopRequested)

    def run_command(self, watch: Watch, invocation: Invocation) -> Script[CommandExited]:
        yield CommandRequested(watch.command, invocation)
        killed = False
        while not watch.exited:
            watch.see((yield Await(*_OF_A_COMMAND, AbortRequested, OrderReceived)))
            if (self.stop or self._is_called_off) and not (killed or watch.exited):
                killed = True
                yield KillRequested(watch.command, "cancelled", invocation.role)
        return watch.exited
