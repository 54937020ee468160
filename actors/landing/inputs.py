"""The events that the Landing takes."""

from typing import TypeAlias

from sandreel.actors.script import Steps, T
from sandreel.events import checks, commands, landing, life, pull_requests, queue, workspace

Replies: TypeAlias = (
    landing.ReversalsFound
    | landing.AncestryFound
    | landing.CandidateBuilt
    | landing.WorkCarried
    | landing.WorkConflicted
    | landing.ChangesInspected
    | landing.MoveBlocked
    | landing.BranchMoved
    | landing.BranchRaced
    | landing.WorkKept
    | pull_requests.RemoteSurveyed
    | pull_requests.BranchPushed
    | pull_requests.PushRaced
    | pull_requests.PullRequestOpened
    | checks.DefinitionCompared
    | checks.OverlayBuilt
    | checks.SetupSurveyed
    | checks.CheckSetupFinished
)
"""To requests that only it makes. One that it does not wait for is refused."""
LandingInput: TypeAlias = (
    Replies
    | landing.LandingRequested
    | pull_requests.PublishRequested
    | queue.OrderReceived
    | life.IterationEnded
    | checks.CheckSandboxClosed  # The Sandbox asks for one too, when set-up learns its hosts.
    | life.StopRequested
    | life.AbortRequested
    | life.StepFailed
    | life.RunLeft
    | checks.SandboxGivenUp
    | workspace.SetupFinished
    | workspace.WorkspaceRefreshed
    | workspace.WorkspaceRestored
    | commands.CommandOutput
    | commands.CommandTimedOut
    | commands.CommandExited
)
Script: TypeAlias = Steps[LandingInput, T]
