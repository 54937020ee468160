"""The Supervisor machine: it keeps watch for reasons to halt, and steps the life cycle."""

from collections.abc import Sequence

from sandreel.actors.budget import out_of_time, overspent, unkept
from sandreel.actors.machine import Machine, Snapshot, usage_snapshot
from sandreel.actors.script import Player
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Replies, SupervisorInput
from sandreel.actors.supervisor.lifecycle import Lifecycle
from sandreel.events import (
    agent,
    checks,
    commands,
    landing,
    life,
    pull_requests,
    shells,
    tasks,
    workspace,
)
from sandreel.events.base import Decision, Record, TimerFired
from sandreel.events.outcome import Message
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure

_PHASES: dict[type, str] = {
    workspace.SetupRequested: "setting up",
    checks.ProgramsRequested: "looking for the check's programs",
    life.RecoveryRequested: "taking over from the crashed run",
    workspace.ConversationLoadRequested: "loading the conversation",
    workspace.RefreshRequested: "refreshing the workspace",
    agent.ExpansionRequested: "waiting for the prompt",
    agent.AgentRequested: "waiting for the agent",
    life.ValidationRequested: "validating the output",
    workspace.SaveRequested: "saving the work",
    workspace.RestoreRequested: "restoring the workspace",
    landing.LandingRequested: "landing",
    pull_requests.PublishRequested: "opening the pull request",
    workspace.ConversationKeepRequested: "keeping the conversation",
    workspace.CollectRequested: "collecting files",
    workspace.TeardownRequested: "winding up",
}


class SupervisorMachine(Machine[SupervisorInput]):
    actor = "supervisor"

    def __init__(self, spec: RunSpec) -> None:
        self._context = Context(spec)
        self._lifecycle = Lifecycle(self._context)
        self._player = Player(self, Replies)
        self._budget = spec.rules.budget
        seconds = self._budget.seconds
        self._out_of_time_at = None if seconds is None else seconds - spec.progress.seconds
        self._session_over = self._ended = False

    def step(self, record: Record[SupervisorInput]) -> Sequence[Decision]:
        if self._ended:
            return []
        event, context = record.event, self._context
        if type(event) is commands.CommandOutput and not self._player.awaits(event):
            return []  # Nearly all of a log is another actor's output.
        context.clock, context.unix_time = record.clock, record.time.timestamp()
        decisions = self._observe(event)
        if self._lifecycle.rerun:
            self._lifecycle.rerun.judge.see(event)
        if isinstance(event, life.RunStarted):
            decisions += self._player.start(event, self._lifecycle.live())
        else:
            decisions += self._player.offer(event)
        self._ended = any(isinstance(decision, life.RunEnded) for decision in decisions)
        timers = [time for time in (context.wake_at, self._out_of_time_at) if time is not None]
        self.deadline = None if self._ended else min(timers, default=None)
        return decisions

    def snapshot(self) -> Snapshot:
        context, awaited = self._context, self._player.awaited
        phase = context.phase if awaited else "ended"
        if awaited and awaited.request is not None:
            phase = _PHASES.get(type(awaited.request), "waiting for a reply")
        return {
            "phase": phase,
            "waits_for": self._player.waits_for,
            **(self._lifecycle.snapshot() if awaited else {}),
            "usage": usage_snapshot(context.usage),
            "stopping": context.halt and context.halt.kind,
        }

    def _observe(self, event: SupervisorInput) -> list[Decision]:
        context = self._context
        match event:
            case life.StopRequested():
                return self._halt(event.failure, event.gentle or self._session_over)
            case agent.AgentFinished() if event.usage.unpriced and context.usd_left is not None:
                return self._halt(unkept("run"), gentle=True)
            case agent.AgentFinished(failure=None):
                # Ctrl-C is how people leave an interface, and one too many is no change of mind.
                self._session_over = context.spec.mode == "interactive"
            case commands.LimitReached():
                return self._halt(event.failure)
            case life.RunStarted():
                return self._halt(overspent(self._budget, context.usage, "run"), gentle=True)
            case agent.UsageReported():
                context.usage = event.total
                return self._halt(overspent(self._budget, context.usage, "run"), gentle=True)
            case TimerFired() if event.deadline == self._out_of_time_at:
                self._out_of_time_at = None
                return self._halt(out_of_time(self._budget, "run"))
            case TimerFired():
                context.wake_at = None
            case life.WarningRaised():
                context.note(event.message)
            case shells.ShellRequested():
                return [self._lifecycle.shells.admit(event)]
            case shells.ShellWorkSaved():
                return [self._lifecycle.shells.saved(event)]
            case commands.CommandExited(role="shell"):
                self._lifecycle.shells.exited(event.command)
            case tasks.MessageReceived(message):
                return self._receive(message)
            case life.FleetBudgetNoticed():
                context.fleet_budget = event
            case life.QuotaNoticed():
                context.quotas[event.account] = event.until
            case workspace.WorkRescued(problem=str(problem)):
                return [context.warn(f"The workspace of {event.run_id} was kept. {problem}")]
            case workspace.WorkRescued(ref=str(ref)):
                return [context.warn(f"All that the crashed run had made is saved under {ref}.")]
        return []

    def _receive(self, message: Message) -> list[Decision]:
        """One that comes between two turns waits for the next. A crash may bring it twice."""
        context, awaited = self._context, self._player.awaited
        if any(known.id == message.id for known in context.messages):
            return []
        context.messages += (message,)
        at_work = awaited is not None and isinstance(awaited.request, agent.AgentRequested)
        return [tasks.InterruptRequested()] if at_work and not context.halt else []

    def _halt(self, failure: Failure | None, gentle: bool = False) -> list[Decision]:
        context = self._context
        if not failure or context.hard_halt or (context.halt and gentle):
            return []
        context.halt, context.gentle = failure, gentle
        return [life.AbortRequested(failure, gentle)]
