"""Tasks are merged into the branch that is checked out."""

import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.git.checkout import in_the_way
from sandreel.api.fleets.fleet import Fleet
from sandreel.api.result import LandingError
from sandreel.api.settings.config import CONFIG, Config
from sandreel.api.settings.strategies import Branch
from sandreel.backlog.destination import UNCHANGED, Delivered, Destination, Outlook
from sandreel.backlog.giving_up import LeftOpen, brief
from sandreel.backlog.standing import Listed


def require_merging(config: Config) -> None:
    """A backlog would go against these settings, and change the branch that they are to spare."""
    if config.pull_request and config.branch is not None:
        raise UsageError(
            f"Each task gets a branch of its own, but {CONFIG} sets `branch`; remove it."
        )
    if config.branch is not None or config.in_place:
        setting = "in_place" if config.in_place else "branch"
        raise UsageError(
            f"Tasks are merged into the checked-out branch, but {CONFIG} sets `{setting}`; "
            "remove that, and check out the branch that is to get the work."
        )


class Merging(Destination):
    def __init__(self, fleet: Fleet, target: str) -> None:
        super().__init__(fleet, target)
        self._queued: dict[str, tuple[str, trio.Event]] = {}
        """The branches in the merge queue, each with its tip and the end of its landing."""
        self._comparing = trio.StrictFIFOLock()

    @property
    def target_ref(self) -> str:
        return f"refs/heads/{self.target}"

    def strategy(self, branch: str) -> Branch:
        return Branch(branch)

    async def deliver(self, task: Listed) -> Delivered | None:
        try:
            outlook = await self._fleet.step(f"compare {task.id}", self._compare, task.branch)
            if outlook == "same":
                raise LeftOpen(UNCHANGED)
            if outlook == "conflict":
                return None
            await self._fleet.land(task.branch, name=f"merge {task.id}")
        except LandingError as error:
            if error.result.error and error.result.error.kind in ("check", "conflict"):
                return None
            raise
        finally:
            if queued := self._queued.pop(task.branch, None):
                queued[1].set()
        return Delivered()

    async def _compare(self, branch: str) -> Outlook:
        """With the target, once the branches ahead in the queue that it conflicts with are in."""
        tip = await self._repository.tip(branch)
        while True:
            async with self._comparing:
                if (landed := await self._rival(tip) if tip else None) is None:
                    outlook, target, tree = await self._outlook(tip)
                    if tip and outlook == "clean":
                        await self._require_room_for(target, tree)
                        self._queued[branch] = tip, trio.Event()
                    return outlook
            await landed.wait()

    async def _rival(self, tip: str) -> trio.Event | None:
        for other, landed in list(self._queued.values()):
            if await self._merged_tree(other, tip) is None:
                return landed
        return None

    async def _require_room_for(self, target: str, tree: str) -> None:
        if checkout := await self._repository.checked_out_at(self.target):
            paths = await in_the_way(self._repository, checkout, target, tree)
            # A submodule's checkout is never in a merge's way.
            if edited := ", ".join(p for p in paths if not (checkout / p / ".git").exists()):
                # Raised, so that the step is not recorded and a resumed script looks again.
                raise LeftOpen(
                    f"It would overwrite what is not committed at {checkout} ({brief(edited)}); "
                    "commit or move that, and run `sandreel resume`."
                )
