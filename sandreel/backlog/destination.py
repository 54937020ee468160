"""Where a task's work goes: what merging it here and opening a pull request have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from sandreel.api.fleets.fleet import Fleet
from sandreel.api.settings.strategies import Strategy
from sandreel.backlog.comments import Thread
from sandreel.backlog.standing import Listed

Outlook = Literal["same", "clean", "conflict"]
UNCHANGED = "The agent changed nothing. If nothing was needed, close it yourself."


@dataclass(frozen=True)
class Delivered:
    """The work is merged, or else in review in this pull request."""

    pull_request: str | None = None


class Destination(ABC):
    def __init__(self, fleet: Fleet, target: str) -> None:
        self._fleet, self._repository, self.target = fleet, fleet._repository, target

    @property
    @abstractmethod
    def target_ref(self) -> str: ...

    @abstractmethod
    def strategy(self, branch: str) -> Strategy:
        """For a run that works on this branch."""

    @abstractmethod
    async def deliver(self, task: Listed) -> Delivered | None:
        """None if its branch conflicts with the target, in its text or in the check."""

    async def look_up(self, task: Listed, *, again: bool = False) -> Listed:
        """What has become of work that was delivered before."""
        return task

    async def state_of(self, task: Listed) -> str | None:
        """That of its latest pull request."""
        return None

    async def pushed(self, branch: str) -> str | None:
        """Where any other clone would find this branch."""
        return None

    async def thread(self, task: Listed, *, fresh: bool = False) -> Thread | None:
        """Where its work is being discussed, if it is."""
        return None

    async def tip(self, branch: str) -> str | None:
        """Where the next run on this branch would begin, if the branch exists."""
        return await self._repository.tip(branch)

    async def share_draft(self, task: Listed) -> None:  # noqa: B027
        """Let another clone go on with it. It makes calls of the fleet, so it is no step."""

    async def drop_if_merged(self, branch: str) -> bool:
        """Says whether it holds unmerged work. An empty one would start a later try in the past."""
        tip = await self._repository.tip(branch)
        if tip and not await self._repository.is_ancestor(tip, self.target_ref):
            return True
        await self.drop(branch, tip)
        return False

    async def drop(self, branch: str, tip: str | None = None) -> None:
        if tip := tip or await self._repository.tip(branch):
            await self._repository.delete_branch(branch, tip)

    async def _merged_tree(self, ours: str, theirs: str) -> str | None:
        """None if they conflict."""
        merged = await self._repository.run("merge-tree", "--write-tree", ours, theirs, accept=(1,))
        return None if merged.code else merged.text

    async def _outlook(self, tip: str | None) -> tuple[Outlook, str, str]:
        """A failed run fails the fleet, so a conflict is looked for and not run into.

        Also gives the target's commit, and the tree that a clean merge with that would have.
        """
        # Read once: another task may land meanwhile, and its work would pass for this one's.
        target = await self._repository.git("rev-parse", self.target_ref)
        if tip is None:
            return "same", target, ""
        if (tree := await self._merged_tree(target, tip)) is None:
            return "conflict", target, ""
        before = await self._repository.git("rev-parse", f"{target}^{{tree}}")
        return "same" if tree == before else "clean", target, tree
