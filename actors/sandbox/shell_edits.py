"""A person's shell may change the workspace at any time, also after the run has saved it.

So whoever asks for the workspace to be reset or removed, those changes are saved first.
"""

from collections.abc import Awaitable, Callable

from sandreel.actors.git.repository import Repository
from sandreel.events.values import Checkpoint, SavedWork


async def differs(repository: Repository, work: SavedWork, state: Checkpoint) -> bool:
    if work.head != state.head or work.extra:
        return True
    if state.snapshot is None:
        return work.dirty
    return bool(await repository.changes(state.snapshot, work.snapshot))


class ShellEdits:
    """Of one workspace, which the runs of a warm sandbox share."""

    def __init__(self, base: str) -> None:
        self.open = 0
        """How many shells are open."""
        self.known = Checkpoint(base)
        """How the workspace was last saved or restored."""
        self._entered = self._covered = 0

    @property
    def unsaved(self) -> bool:
        return self._covered < self._entered

    def enter(self) -> None:
        self.open, self._entered = self.open + 1, self._entered + 1

    def leave(self) -> None:
        self.open -= 1

    async def saving(self, save: Callable[[], Awaitable[SavedWork]]) -> SavedWork:
        """A save covers the shells that had ended when it began."""
        covered = self._covered if self.open else self._entered
        work = await save()
        if work.stranded is None:
            self._covered, self.known = covered, Checkpoint(work.head, work.snapshot)
        return work
