"""The life of a run."""

from typing import Any

from sandreel.events.base import Decision, Fact, Prose, Request
from sandreel.events.outcome import (
    Accepted,
    Handover,
    Iteration,
    KeptConversation,
    Outcome,
    Unsaved,
)
from sandreel.events.spec import Budget, RunSpec
from sandreel.events.values import Checkpoint, Failure, Status


class RunStarted(Fact, frozen=True):
    """The first line of a run's log: the format's version, Sandreel's, and all the settings.

    `revision` is that of the rules by which it was decided.
    """

    format: int
    version: str
    spec: RunSpec
    revision: int = 1


class StopRequested(Fact, frozen=True):
    """Someone wants this to end: Ctrl-C, `sandreel stop`, a cancelled task, a fleet's budget.

    A `gentle` stop starts nothing new, but lets what has been paid for land.
    """

    failure: Failure
    gentle: bool = False


class AbortRequested(Decision, frozen=True):
    """Whatever runs is to be killed. A `gentle` abort spares an agent that has given its result."""

    failure: Failure
    gentle: bool


class StepFailed(Fact, frozen=True):
    """The back end could not carry out a request, whose type `request` names."""

    failure: Failure
    request: str | None = None


class WarningRaised(Decision, frozen=True):
    """Something that the user should know of. It is also in the result."""

    message: Prose


class IterationStarted(Decision, frozen=True):
    """An iteration begins, or begins again after a fault."""

    iteration: int
    attempt: int


class ValidationRequested(Request["OutputValidated"], frozen=True):
    """The agent's tagged text is to be checked against the caller's type."""

    text: str


class OutputValidated(Fact, frozen=True):
    """The structured output as JSON, or why it was not valid."""

    value: Any
    error: str | None


class AttemptSucceeded(Decision, frozen=True):
    """The agent's part is done. After a crash, its work is taken from the rescued workspace."""

    unsaved: Unsaved


class RecoveryRequested(Request["WorkRecovered"], frozen=True):
    """What was rescued from the workspace of that run is wanted."""

    run_id: str


class WorkRecovered(Fact, frozen=True):
    """That workspace's state, or null if it could not all be rescued."""

    checkpoint: Checkpoint | None


class WorkAccepted(Decision, frozen=True):
    """An iteration ended well and its work is saved. After a crash, only its landing is redone."""

    accepted: Accepted


class IterationEnded(Decision, frozen=True):
    """An iteration is over. The next one starts from `checkpoint`."""

    iteration: Iteration
    checkpoint: Checkpoint


class WorkInterrupted(Decision, frozen=True):
    """The provider or a message cut an attempt short. The next one goes on from its work."""

    checkpoint: Checkpoint
    conversation: KeptConversation | None = None


class RestartScheduled(Decision, frozen=True):
    """After `delay` seconds the iteration starts again, with `agent`."""

    failure: Failure
    delay: float
    agent: str


class QuotaNoticed(Fact, frozen=True):
    """Another run found this account's quota spent until Unix time `until`."""

    account: str
    until: float


class FleetBudgetNoticed(Fact, frozen=True):
    """What the fleet's budget leaves for this run in all, after what its other runs have spent.

    `runs` is how many of them may have requests in flight, this one included.
    """

    allowance: Budget = Budget()
    runs: int = 1


class QuotaParked(Decision, frozen=True):
    """The run waits `delay` seconds for a quota, and spends no iteration or restart on it."""

    account: str
    until: float
    delay: float


class SandboxHeld(Decision, frozen=True):
    """The warm sandbox is ready for runs and commands."""


class ExecRequested(Fact, frozen=True):
    """The caller wants a command run in the warm sandbox."""

    command: str
    script: str
    timeout: float
    root: bool


class ExecCancelled(Fact, frozen=True):
    """The caller no longer waits for that command."""

    command: str


class RunJoined(Fact, frozen=True):
    """A run borrows the warm sandbox."""

    run_id: str


class RunLeft(Fact, frozen=True):
    """That run ended. `hash` is of the last line of its log."""

    run_id: str
    status: Status
    hash: str
    handover: Handover | None = None
    landed_head: str | None = None


class CloseRequested(Fact, frozen=True):
    """The caller is done with the warm sandbox. Its remaining commits land if `land` is true."""

    land: bool


class RunEnded(Decision, frozen=True):
    """The last line of a finished log. Nothing of the run is alive any more."""

    outcome: Outcome
