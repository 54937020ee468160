"""The check: a sandbox of its own, in which no agent has been, and what defines it."""

from sandreel.events.base import Decision, Fact, Request
from sandreel.events.values import ChangedTests, Failure


class ProgramsRequested(Request["ProgramsSought"], frozen=True):
    """The programs that the check calls are to be looked for, before an agent is paid."""

    names: tuple[str, ...]


class ProgramsSought(Fact, frozen=True):
    """Those of them that the sandbox lacks."""

    missing: tuple[str, ...]


class CheckSetupRequested(Request["CheckSetupFinished"], frozen=True):
    """A new workspace and sandbox are wanted, at `commit`. Host hooks run on `base`."""

    base: str
    commit: str


class CheckWorkspaceRequested(Request["CheckWorkspaceCreated"], frozen=True):
    """A second clone is to be made at `base`, and the `copy` files put in."""

    base: str


class CheckWorkspaceCreated(Fact, frozen=True):
    """The clone is ready.

    `host_hooks_done`: a host hook of the run has left a process running, so the clone was given
    the files that those hooks made, and they do not run again.
    """

    host_hooks_done: bool = False


class CheckSandboxRequested(Request["CheckSandboxStarted"], frozen=True):
    """A sandbox is to be started around that clone, and `commit` checked out in it."""

    commit: str


class SandboxGivenUp(Fact, frozen=True):
    """The agent's sandbox was ended, since it held ports or room that the check's needs."""


class CheckSandboxStarted(Fact, frozen=True):
    """The check's sandbox runs."""


class CheckSetupFinished(Decision, frozen=True):
    """The check's workspace, sandbox and hooks are done, or one of them failed."""

    failure: Failure | None


class CheckTeardownRequested(Request["CheckSandboxClosed"], frozen=True):
    """The check's sandbox and workspace are to go. With `collect`, those files are taken first."""

    collect: bool = False


class CheckSandboxClosed(Fact, frozen=True):
    """They are gone."""


class DefinitionRequested(Request["DefinitionCompared"], frozen=True):
    """What defines the check in `commit` is to be compared with what did before the work.

    `tip` is where the branch stands, and `own` are the commits that have landed from this
    workspace already.
    """

    commit: str
    tip: str
    own: tuple[str, ...]


class DefinitionCompared(Fact, frozen=True):
    """`changed` are the files of the definition that the work changed.

    `restored` is then a commit with the work's other files and the earlier definition.
    """

    changed: tuple[str, ...] = ()
    restored: str | None = None
    tests: ChangedTests = ChangedTests()


class OverlayRequested(Request["OverlayBuilt"], frozen=True):
    """A commit is wanted that has the files of `commit`, and over them those of `files`."""

    commit: str
    files: str


class OverlayBuilt(Fact, frozen=True):
    """That commit, which is only to be checked."""

    commit: str


class SurveyRequested(Request["SetupSurveyed"], frozen=True):
    """The check has failed, and the agent's sandbox is to be searched for what it has installed."""

    manifests: tuple[str, ...]


class SetupSurveyed(Fact, frozen=True):
    """The workspace's ignored folders, which `manifests` it has, and what `exec` ran.

    `installed` is a checksum of the folders in which packages go, which tells when some are added.
    """

    ignored: tuple[str, ...] = ()
    manifests: tuple[str, ...] = ()
    execs: tuple[str, ...] = ()
    installed: str = ""
