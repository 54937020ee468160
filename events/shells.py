"""A person's shell in the agent's sandbox. What they type and see there is not logged."""

from sandreel.events.base import Decision, Fact, Request
from sandreel.events.spec import Person
from sandreel.events.values import SavedWork


class ShellRequested(Fact, frozen=True):
    """Someone wants to enter the sandbox, with `sandreel shell`."""

    command: str
    argv: tuple[str, ...]
    by: Person
    terminal: bool = False


class ShellRefused(Decision, frozen=True):
    """The run is ending, so nobody may enter any more."""

    command: str


class ShellSaveRequested(Request["ShellWorkSaved"], frozen=True):
    """A shell may have changed the workspace, which is about to be reset or removed."""

    label: str


class ShellWorkSaved(Fact, frozen=True):
    """The workspace as that shell left it. None of it lands, and no resume starts from it."""

    work: SavedWork
