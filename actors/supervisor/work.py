"""The run's work: saving it, going back to a good state, and knowing what has not landed.

The workspace is reset or removed only while `unsaved` is false.
"""

from sandreel.actors.machine import Await, Script
from sandreel.actors.supervisor.context import Context, Failed
from sandreel.actors.supervisor.restarts import Restarts
from sandreel.events.values import Checkpoint, Failure, SavedWork
from sandreel.events.workspace import (
    RestoreRequested,
    SaveRequested,
    SetupFinished,
    SetupRequested,
    WorkSaved,
    WorkspaceRestored,
)


class Work:
    def __init__(self, context: Context, restarts: Restarts) -> None:
        self._context, self._restarts = context, restarts
        spec = context.spec
        self.good = Checkpoint(spec.git.base)
        """The end of the last good iteration."""
        self.landed = None if spec.git.ahead else spec.git.base
        """The last head that is known to be in the branch."""
        self.own = (*spec.landed, *spec.progress.commits)
        """The commits that have landed from this workspace."""
        self.latest: SavedWork | None = None
        self.earlier_ref = spec.progress.saved_ref
        self.unsaved = False
        self._good_files: str | None = None

    def set_up(self, again: bool = False) -> Script[None]:
        """An engine that is away for a moment is a fault like any other, and is waited for."""
        while True:
            yield SetupRequested(again)
            failure = (yield Await(SetupFinished)).failure
            if not failure:
                return
            yield from self._restarts.recover(failure)
            again = True

    def save(
        self, label: str, *, leftovers: str | None = None, baseline: bool = False
    ) -> Script[SavedWork]:
        spec = self._context.spec
        request = SaveRequested(
            f"{spec.run_id}/{label}" if spec.borrowed else label, leftovers, baseline
        )
        try:
            saved = yield from self._context.ask(request, WorkSaved)
        except Failed as failed:
            if failed.failure.kind != "sandbox":
                raise
            # The workspace outlives its sandbox.
            yield from self.set_up(again=True)
            saved = yield from self._context.ask(request, WorkSaved)
        self.latest = saved.work
        # What set-up made can be made again, so it is no loss if it cannot come back.
        self.unsaved = saved.work.stranded is not None and not baseline
        if self.unsaved:
            raise Failed(Failure("unsaved", f"Nothing has landed. {saved.work.stranded}"))
        if saved.work.extra and not baseline:
            yield self._context.warn(
                "Commits on another branch, a tag or a stash of the agent's do not land; "
                f"`git log --graph {saved.work.ref}` shows them."
            )
        return saved.work

    def restore(self, checkpoint: Checkpoint, onto: str | None = None) -> Script[Checkpoint]:
        assert not self.unsaved
        request = RestoreRequested(checkpoint, onto)
        return (yield from self._context.ask(request, WorkspaceRestored)).checkpoint

    def mark_good(self, work: SavedWork) -> None:
        self.good, self._good_files = Checkpoint(work.head, work.snapshot), work.files

    def differs(self, work: SavedWork) -> bool:
        """Whether this is anything other than the last good state."""
        files = work.files != self._good_files if self._good_files else work.dirty
        return files or work.head != self.good.head

    @property
    def unlanded(self) -> SavedWork | None:
        work = self.latest
        if work and (work.dirty or work.extra or set(work.commits).difference(self.own)):
            return work
        return None
