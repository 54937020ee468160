"""The events that the Supervisor takes."""

from typing import TypeAlias

from sandreel.actors.script import Steps, T
from sandreel.events import (
    agent,
    checks,
    commands,
    gateway,
    landing,
    life,
    pull_requests,
    rerun,
    shells,
    tasks,
    workspace,
)
from sandreel.events.base import TimerFired

Replies: TypeAlias = (
    life.OutputValidated
    | life.WorkRecovered
    | workspace.WorkspaceRefreshed
    | workspace.WorkSaved
    | workspace.ConversationCopied
    | workspace.FilesCollected
    | workspace.SandboxClosed
    | agent.PromptExpanded
    | agent.ExpansionFailed
    | agent.AgentFinished
    | landing.LandingFinished
    | pull_requests.PublishFinished
    | checks.ProgramsSought
    | rerun.PauseEnded
)
"""To requests that only it makes. One that it does not wait for is refused."""
SupervisorInput: TypeAlias = (
    Replies
    | life.RunStarted
    | life.StopRequested
    | life.StepFailed
    | life.WarningRaised
    | life.QuotaNoticed
    | life.FleetBudgetNoticed
    | life.ExecRequested
    | life.ExecCancelled
    | life.RunLeft
    | shells.ShellRequested
    | shells.ShellWorkSaved
    | life.CloseRequested
    | workspace.WorkRescued
    | workspace.SetupFinished
    | workspace.WorkspaceRestored
    | agent.UsageReported
    | commands.CommandOutput
    | commands.CommandTimedOut
    | commands.CommandExited
    | commands.LimitReached
    | checks.DefinitionCompared
    | checks.SandboxGivenUp
    | tasks.MessageReceived
    | rerun.AnswerServed
    | rerun.ResultDiffered
    | rerun.AnswerMissing
    | rerun.AnswerWithheld
    | gateway.ConnectionRefused
    | TimerFired
)
Script: TypeAlias = Steps[SupervisorInput, T]
