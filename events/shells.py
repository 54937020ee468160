"""A person's shell in the agent's sandbox. What they type and see there is not logged."""

from sandreel.events.base import Decision, Fact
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


class ShellWorkSaved(Fact, frozen=True):
    """What a shell had changed was saved before a reset or the teardown, or there was a `problem`.

    None of it lands, and no resume starts from it.
    """

    work: SavedWork | None
    problem: str | None = None
