"""The Sandbox machine: the order of set-up, and starting, timing out and killing commands."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeAlias

from sandreel.actors.machine import MOST_NAMES, Machine, Snapshot
from sandreel.actors.script import Await, Failed, Player, Steps, T, ask
from sandreel.actors.watch import Watch, brief
from sandreel.events.agent import PromptExpanded
from sandreel.events.base import Decision, PauseNoticed, Record, TimerFired
from sandreel.events.checks import (
    CheckSandboxClosed,
    CheckSandboxRequested,
    CheckSandboxStarted,
    CheckSetupFinished,
    CheckSetupRequested,
    CheckTeardownRequested,
    CheckWorkspaceCreated,
    CheckWorkspaceRequested,
    ProgramsRequested,
    SurveyRequested,
)
from sandreel.events.commands import (
    CommandExited,
    CommandKilled,
    CommandOutput,
    CommandRequested,
    CommandStarted,
    CommandTimedOut,
    Invocation,
    KillRequested,
    LimitReached,
)
from sandreel.events.gateway import LearningEnded, LearningTeardownRequested
from sandreel.events.life import AbortRequested, ExecRequested, StepFailed, WarningRaised
from sandreel.events.queue import Order, OrderReceived
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure
from sandreel.events.workspace import (
    RescueRequested,
    SandboxRequested,
    SandboxStarted,
    SetupFinished,
    SetupRequested,
    WorkRescued,
    WorkspaceCreated,
    WorkspaceJob,
    WorkspaceRequested,
)

Replies: TypeAlias = (
    WorkRescued | WorkspaceCreated | SandboxStarted | CheckWorkspaceCreated | CheckSandboxStarted
)
SandboxInput: TypeAlias = (
    Replies
    | SetupRequested
    | CheckSetupRequested
    | CheckTeardownRequested
    | CheckSandboxClosed
    | ProgramsRequested
    | SurveyRequested
    | ExecRequested
    | StepFailed
    | AbortRequested
    | CommandRequested
    | KillRequested
    | CommandOutput
    | CommandExited
    | PromptExpanded
    | WorkspaceJob
    | OrderReceived
    | PauseNoticed
    | TimerFired
)
Script: TypeAlias = Steps[SandboxInput, T]


class SandboxMachine(Machine[SandboxInput]):
    actor = "sandbox"

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._player = Player(self, Replies)
        self._now = 0.0
        self._running: dict[str, Invocation] = {}
        """Commands that run and have not been killed."""
        self._deadlines: dict[str, float] = {}
        self._printed = 0
        self._hook: Watch | None = None
        self._hooks_run = 0
        self._any_abort: Failure | None = None
        self._hard_abort: Failure | None = None
        self._called_off: Failure | None = None
        """The queue no longer needs the check that is being set up."""
        self._refused: Failure | None = None
        """Why no sandbox can ever start. The Supervisor and the Landing may both ask again."""
        self._for_check = False
        """Whether it is the check's sandbox that is being set up."""
        self._was_set_up = self._learns = False
        """Whether the hooks that now run in a sandbox may reach any host."""

    @property
    def _abort(self) -> Failure | None:
        """After a gentle abort, work that is paid for is still checked."""
        if self._for_check and not self._learns:
            return self._hard_abort or self._called_off
        return self._any_abort

    def step(self, record: Record[SandboxInput]) -> Sequence[Decision]:
        self._now = record.clock
        if self._hook:
            self._hook.see(record.event)
        if isinstance(record.event, CommandOutput):  # Nearly all of a log, and it moves no timer.
            return self._count(record.event)
        decisions = self._decide(record.event)
        self.deadline = min(self._deadlines.values(), default=None)
        return decisions

    def snapshot(self) -> Snapshot:
        awaited, running = self._player.awaited, list(islice(self._running, MOST_NAMES))
        phase = "running commands" if running else "idle"
        if self._hook:
            phase = "running a hook"
        elif awaited:
            starts = isinstance(awaited.request, SandboxRequested | CheckSandboxRequested)
            phase = "starting the sandbox" if starts else "making the workspace"
        return {
            "phase": phase,
            "waits_for": self._player.waits_for or (["CommandExited"] if running else []),
            "running": running,
            "hooks_run": self._hooks_run,
            "bytes_printed": self._printed,
        }

    def _decide(self, event: SandboxInput) -> list[Decision]:
        match event:
            case SetupRequested():
                self._for_check = False
                return self._player.start(event, self._set_up(event.again, event.bare))
            case CheckSetupRequested():
                self._for_check, self._called_off = True, None
                return self._player.start(event, self._set_up_check(event))
            case CommandRequested():
                return [self._start(event.command, event.invocation)]
            case KillRequested():
                return self._kill(event.command, event.reason)
            case AbortRequested():
                self._any_abort = event.failure
                self._hard_abort = self._hard_abort if event.gentle else event.failure
                if self._hook and self._abort:
                    return self._kill(self._hook.command, event.failure.kind)
                return []
            case OrderReceived(Order("call_off" | "landed")) if self._for_check:
                self._called_off = Failure("cancelled", "The check was no longer needed.")
                running = self._hook and self._running.get(self._hook.command)
                # A hook on the host is left to finish, since what it changes stays.
                if self._hook and running and not running.on_host:
                    return self._kill(self._hook.command, "cancelled")
            case PauseNoticed():
                self._put_off_timeouts(event.seconds)
            case TimerFired():
                return self._time_out(event.deadline)
            case CommandExited():
                self._running.pop(event.command, None)
                self._deadlines.pop(event.command, None)
        return self._player.offer(event)

    def _start(self, command: str, invocation: Invocation) -> CommandStarted:
        self._running[command] = invocation
        if invocation.timeout is not None:
            self._deadlines[command] = self._now + invocation.timeout
        return CommandStarted(command, invocation)

    def _kill(self, command: str, reason: str) -> list[Decision]:
        if command not in self._running:
            return []
        self._deadlines.pop(command, None)
        return [CommandKilled(command, reason, self._running.pop(command).role)]

    def _put_off_timeouts(self, seconds: float) -> None:
        for command, deadline in self._deadlines.items():
            latest = self._now + (self._running[command].timeout or 0)
            self._deadlines[command] = min(deadline + seconds, latest)

    def _time_out(self, now: float) -> list[Decision]:
        decisions: list[Decision] = []
        for command, deadline in list(self._deadlines.items()):
            if deadline <= now:
                del self._deadlines[command]
                invocation = self._running.pop(command)
                decisions.append(CommandTimedOut(command, invocation.timeout or 0, invocation.role))
                if self._hook:
                    self._hook.see(decisions[-1])
        return decisions

    def _count(self, output: CommandOutput) -> list[Decision]:
        limit, before = self._spec.rules.limits.run_output, self._printed
        self._printed += output.size
        if not before <= limit < self._printed:
            return []
        message = f"The run printed more than {limit} bytes; raise `limits.run_output` to allow it."
        return [
            LimitReached(Failure("limit", message, data={"limit": "run_output", "bytes": limit}))
        ]

    def _set_up(self, again: bool, bare: bool) -> Script[None]:
        failure = None
        try:
            if self._refused:
                raise Failed(self._refused)
            if not again and not self._spec.borrowed:
                for crashed in self._spec.parent.workspaces if self._spec.parent else ():
                    yield from ask(RescueRequested(crashed))
                yield from ask(WorkspaceRequested())
                if base := self._spec.gateway.learn_from:
                    yield from self._learn_from(base)
                yield from self._run_hooks("host")
            if again or not self._spec.borrowed:
                yield from ask(SandboxRequested())
                if not bare and not (again and self._abort):  # Else it is only for saving the work.
                    # No agent has been in the workspace before its first set-up has succeeded.
                    self._learns = self._spec.gateway.learn and not self._was_set_up
                    yield from self._run_hooks("sandbox")
        except Failed as failed:
            failure = failed.failure
            self._refused = failure if failure.final else None
        yield from self._end_learning(failure)
        self._was_set_up = self._was_set_up or not failure
        yield SetupFinished(failure)

    def _learn_from(self, base: str) -> Script[None]:
        """Set up the user's own commit as a check would, only to see which hosts that needs."""
        self._for_check = self._learns = True
        failure = yield from self._make_check_sandbox(CheckSetupRequested(base, base))
        yield from self._end_learning(failure)
        self._for_check = False
        if failure and not self._abort:
            message = "Set-up's hosts could not be learned from your own commit."
            yield WarningRaised(f"{message} {failure.message}")
        with suppress(Failed):  # The run's own teardown tries again.
            yield from ask(LearningTeardownRequested())

    def _end_learning(self, failure: Failure | None) -> Script[None]:
        if self._learns:
            self._learns = False
            yield LearningEnded(complete=not failure)

    def _set_up_check(self, request: CheckSetupRequested) -> Script[None]:
        yield CheckSetupFinished((yield from self._make_check_sandbox(request)))

    def _make_check_sandbox(self, request: CheckSetupRequested) -> Script[Failure | None]:
        """Host hooks run on the base. The work's files come later, inside the sandbox."""
        try:
            created = yield from ask(CheckWorkspaceRequested(request.base))
            self._raise_if_aborted()
            if not created.host_hooks_done:
                yield from self._run_hooks("host")
            yield from ask(CheckSandboxRequested(request.commit))
            yield from self._run_hooks("sandbox")
        except Failed as failed:
            return failed.failure
        return None

    def _raise_if_aborted(self) -> None:
        if self._abort:
            raise Failed(self._abort)

    def _run_hooks(self, where: str) -> Script[None]:
        for hook in self._spec.hooks if self._for_check else self._spec.own_hooks:
            if hook.where != where or self._abort:
                continue
            self._hooks_run += 1
            watch = self._hook = Watch(f"hook-{self._hooks_run}")
            invocation = Invocation(
                argv=("sh", "-c", hook.command),
                role="hook",
                timeout=hook.timeout,
                on_host=where == "host",
                root=hook.root,
                keep_children=True,
                in_check_sandbox=self._for_check,
                keyless=self._for_check and where == "sandbox",
                learns=self._learns and where == "sandbox",
            )
            yield self._start(watch.command, invocation)
            while not watch.exited:
                yield Await(CommandExited)
            self._hook = None
            if watch.exited.lost:
                # A restart replaces the sandbox, and would skip the host's remaining hooks.
                raise Failed(Failure("hook" if where == "host" else "sandbox", watch.exited.lost))
            if watch.problem and not self._abort:
                message = f"The hook `{brief(hook.command)}` {watch.problem}"
                if not hook.optional:
                    raise Failed(Failure("hook", message, data={"where": where, **watch.data}))
                yield WarningRaised(message)
        self._raise_if_aborted()
