"""The workspace and its sandbox."""

from typing import TypeAlias

from sandreel.events.base import Decision, Fact, Prose, Request
from sandreel.events.outcome import ConversationState, KeptConversation
from sandreel.events.values import Checkpoint, Failure, SavedWork


class SetupRequested(Request["SetupFinished"], frozen=True):
    """The run needs a sandbox: its first, or (`again`) one in place of a lost one.

    A `bare` one gets no hooks, and is only for saving the work.
    """

    again: bool = False
    bare: bool = False


class RescueRequested(Request["WorkRescued"], frozen=True):
    """A crashed run's workspace is to be saved, from a sandbox with no network or secrets."""

    run_id: str


class WorkRescued(Fact, frozen=True):
    """The crashed run's work is under `ref`, null if there was none, or `problem` kept it back."""

    run_id: str
    ref: str | None
    problem: str | None


class WorkspaceRequested(Request["WorkspaceCreated"], frozen=True):
    """The private clone is to be made, and the `copy` files put in."""


class WorkspaceCreated(Fact, frozen=True):
    """The private clone is ready."""

    path: str


class SandboxRequested(Request["SandboxStarted"], frozen=True):
    """A sandbox is to be started around the workspace."""


class SandboxWaiting(Fact, frozen=True):
    """The sandbox has yet to start, such as for lack of room in a cluster."""

    reason: str


class SandboxStarted(Fact, frozen=True):
    """The sandbox runs."""

    name: str


class SetupFinished(Decision, frozen=True):
    """Workspace, sandbox and hooks are done, or one of them failed."""

    failure: Failure | None


class RefreshRequested(Request["WorkspaceRefreshed"], frozen=True):
    """The user's branches are to be brought up to date in the clone."""


class WorkspaceRefreshed(Fact, frozen=True):
    """They are. `tip` is that of the branch to land on, if it is among them.

    `target` is where the user's own branch stands, which may be another.
    """

    tip: str | None = None
    target: str | None = None


class SaveRequested(Request["WorkSaved"], frozen=True):
    """The work is to be pinned under a ref. `leftovers` is the message for uncommitted changes.

    Their commit becomes HEAD, unless it is to `hold` or the workspace has git hooks. With `take_up`
    it also has what earlier runs held back there. `after_hooks`: HEAD is that commit, made again
    through the hooks.
    """

    label: str
    leftovers: Prose | None = None
    baseline: bool = False
    hold: bool = False
    take_up: bool = False
    after_hooks: bool = False


class WorkSaved(Fact, frozen=True):
    """The work is in the user's repository."""

    work: SavedWork


class RestoreRequested(Request["WorkspaceRestored"], frozen=True):
    """The workspace is to be put in this state. With `onto`, its changes move onto that commit.

    `ignored` is a commit of the ignored files that the agent wrote in an earlier workspace.
    """

    checkpoint: Checkpoint
    onto: str | None = None
    ignored: str | None = None


class WorkspaceRestored(Fact, frozen=True):
    """The state that the workspace is now in."""

    checkpoint: Checkpoint


class ConversationLoadRequested(Request["ConversationCopied"], frozen=True):
    """An earlier run's conversation files are to be put in the sandbox.

    They are those of `kept`, or else of the conversation that the run `continues`.
    """

    kept: KeptConversation | None = None


class ConversationKeepRequested(Request["ConversationCopied"], frozen=True):
    """The agent's conversation files are to be kept with the run."""

    conversation: ConversationState


class ConversationCopied(Fact, frozen=True):
    """The conversation files went in, or came out."""


class CollectRequested(Request["FilesCollected"], frozen=True):
    """The `collect` files are to be copied out."""


class FilesCollected(Fact, frozen=True):
    """The copies, and what was left out."""

    paths: tuple[str, ...]
    skipped: tuple[str, ...]


class TeardownRequested(Request["SandboxClosed"], frozen=True):
    """The sandbox is to be closed, and the workspace removed unless it holds unsaved work."""

    keep_workspace: bool


class SandboxClosed(Fact, frozen=True):
    """The sandbox is gone. `workspace` is the folder, if it was kept."""

    workspace: str | None


WorkspaceJob: TypeAlias = (
    RefreshRequested
    | SaveRequested
    | RestoreRequested
    | ConversationLoadRequested
    | ConversationKeepRequested
    | CollectRequested
    | TeardownRequested
)
"""Requests that leave the Sandbox machine nothing to decide: its shell carries them out."""
