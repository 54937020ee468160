"""What all of the Supervisor's scripts share: the time, the usage, and the reason to halt."""

from msgspec.structs import replace

from sandreel.actors.budget import left_of
from sandreel.actors.script import Await, Failed
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.watch import Watch
from sandreel.events.base import TimerFired
from sandreel.events.commands import (
    CommandExited,
    CommandOutput,
    CommandRequested,
    CommandTimedOut,
    Invocation,
    KillRequested,
    LimitReached,
)
from sandreel.events.life import (
    ExecCancelled,
    FleetBudgetNoticed,
    StopRequested,
    WarningRaised,
)
from sandreel.events.outcome import Message
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure

MOST_WARNINGS = 200
HALTING = (StopRequested, LimitReached, TimerFired)


class Context:
    def __init__(self, spec: RunSpec) -> None:
        self.spec, self.rules = spec, spec.rules
        self.clock = 0.0
        self.unix_time = 0.0
        self.usage = spec.progress.usage
        self.warnings = dict.fromkeys(spec.progress.warnings + spec.warnings)
        self.messages = spec.progress.messages
        self.quotas: dict[str, float] = {}
        self.fleet_budget: FleetBudgetNoticed | None = None
        self.wake_at: float | None = None
        self.halt: Failure | None = None
        self.gentle = False
        self.phase = "setting up"
        """What it does while no request is open, for the debugger."""

    @property
    def hard_halt(self) -> Failure | None:
        """A gentle halt still lets what was paid for land."""
        return None if self.gentle else self.halt

    @property
    def undelivered(self) -> list[Message]:
        return [message for message in self.messages if not message.delivered]

    @property
    def usd_left(self) -> float | None:
        """Of the run's budget, or of its fleet's when last noticed, whichever is less."""
        budgets = [self.rules.budget, *([self.fleet_budget.allowance] if self.fleet_budget else [])]
        left = (left_of(budget, self.usage).usd for budget in budgets)
        return min((usd for usd in left if usd is not None), default=None)

    def with_its_budget(self, failure: Failure) -> Failure:
        """A CLI that stops itself does not know whose dollars it was told of. A resume must."""
        if failure.kind != "budget" or failure.data.keys() & {"limit", "unpriced"}:
            return failure
        own = left_of(self.rules.budget, self.usage).usd == self.usd_left
        return replace(failure, data={"owner": "run" if own else "fleet", "limit": "usd"})

    def raise_if_halted(self) -> None:
        if self.halt:
            raise Failed(self.halt)

    def note(self, warning: str) -> None:
        if len(self.warnings) < MOST_WARNINGS:
            self.warnings[warning] = None

    def warn(self, message: str) -> WarningRaised:
        self.note(message)
        return WarningRaised(message)

    def sleep(self, seconds: float, phase: str) -> Script[None]:
        self.wake_at, self.phase = self.clock + seconds, phase
        while self.wake_at is not None and not self.halt:
            yield Await(*HALTING)
        self.wake_at = None
        self.raise_if_halted()

    def run_command(self, watch: Watch, invocation: Invocation) -> Script[CommandExited]:
        yield CommandRequested(watch.command, invocation)
        killed = False
        while not watch.exited:
            event = yield Await(
                CommandOutput, CommandTimedOut, CommandExited, ExecCancelled, *HALTING
            )
            watch.see(event)
            if not killed and (self.hard_halt or event == ExecCancelled(watch.command)):
                killed = True
                yield KillRequested(watch.command, "cancelled", invocation.role)
        return watch.exited
