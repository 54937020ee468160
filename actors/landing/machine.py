"""The Landing machine: it takes one request at a time, and gives one verdict on each."""

from collections.abc import Sequence
from typing import TypeAlias, get_args

from sandreel.actors.landing.check import Check
from sandreel.actors.landing.context import Context
from sandreel.actors.landing.turn import Turn
from sandreel.actors.machine import Machine, Player
from sandreel.events import checks, commands, landing, life, workspace
from sandreel.events.base import Decision, Record
from sandreel.events.spec import RunSpec

LandingInput: TypeAlias = (
    landing.LandingRequested
    | landing.ReversalsFound
    | landing.AncestryFound
    | landing.CandidateBuilt
    | landing.WorkCarried
    | landing.WorkConflicted
    | landing.ChangesInspected
    | landing.MoveBlocked
    | landing.BranchMoved
    | landing.BranchRaced
    | landing.WorkKept
    | life.StopRequested
    | life.AbortRequested
    | life.StepFailed
    | life.RunLeft
    | checks.DefinitionCompared
    | checks.OverlayBuilt
    | checks.SetupSurveyed
    | checks.SandboxGivenUp
    | checks.CheckSetupFinished
    | checks.CheckSandboxClosed
    | workspace.SetupFinished
    | workspace.WorkspaceRefreshed
    | workspace.WorkspaceRestored
    | commands.CommandOutput
    | commands.CommandTimedOut
    | commands.CommandExited
)


class LandingMachine(Machine[LandingInput]):
    actor = "landing"
    takes = get_args(LandingInput)

    def __init__(self, spec: RunSpec) -> None:
        self._context = Context(spec)
        self._check = Check(self._context)
        self._player = Player()

    def step(self, record: Record[LandingInput]) -> Sequence[Decision]:
        context = self._context
        match event := record.event:
            case commands.CommandOutput():  # Nearly all of a log.
                pass
            case landing.LandingRequested():
                return self._player.start(Turn(context, self._check, event).take())
            case (
                workspace.WorkspaceRefreshed(str(tip))
                | landing.AncestryFound(str(tip))
                | life.RunLeft(landed_head=str(tip))
            ):
                context.former[tip] = None
            case life.AbortRequested(gentle=False):
                context.stop = context.stop or event.failure
            case life.StopRequested(gentle=False) if context.spec.mode != "interactive":
                # The Supervisor's abort may come too late for the next step. Only the Supervisor
                # knows whether Ctrl-C in an interactive session is meant for the landing.
                context.stop = context.stop or event.failure
        return self._player.offer(event)
