"""The run's work: saving it, going back to a good state, and knowing what has not landed.

- The workspace is reset or removed only while `unsaved` is false.
- A local workspace outlives its sandbox. A remote one is lost with it, and the next sandbox has a
  fresh clone of the base, which is set up again and then put back to `good`.
- Hooks may overwrite files. They run again only once the work is saved, and then it is put back.
"""

from collections.abc import Callable
from itertools import count
from typing import TypeVar

from msgspec.structs import replace

from sandreel.actors.machine import Await, Script
from sandreel.actors.supervisor.context import Context, Failed, Reply
from sandreel.actors.supervisor.restarts import Restarts
from sandreel.events.base import Decision
from sandreel.events.outcome import Handover
from sandreel.events.values import Checkpoint, Failure, IgnoredFiles, SavedWork
from sandreel.events.workspace import (
    RestoreRequested,
    SaveRequested,
    SetupFinished,
    SetupRequested,
    WorkSaved,
    WorkspaceRestored,
)

T = TypeVar("T")


class Work:
    def __init__(self, context: Context, restarts: Restarts) -> None:
        self._context, self._restarts = context, restarts
        spec = context.spec
        self.remote = spec.sandbox.remote
        self.good = Checkpoint(spec.git.base)
        """The end of the last good iteration."""
        self.interrupted: Checkpoint | None = None
        """The work of an attempt since then, which the provider cut short."""
        self.clean: Checkpoint | None = None
        """The last state with nothing unlanded of this run's. None until the sandbox is ready."""
        self.landed = None if spec.git.ahead else spec.git.base
        """The last head that is known to be in the branch."""
        self.own = (*spec.landed, *spec.progress.commits)
        """The commits that have landed from this workspace."""
        self.latest: SavedWork | None = None
        self.ignored = spec.progress.last.ignored if spec.progress.last else None
        """The agent's ignored files as they were last saved. A new workspace is given them."""
        self.earlier_ref = spec.progress.saved_ref
        self.unsaved = False
        self.lost = False
        """The sandbox is known to be lost, and no other is ready yet."""
        self.littered = False
        """Hooks have run again in a local workspace, and `good` has yet to be put back."""
        self.replacements = 0
        self._good_files: str | None = None
        self._set_up_failure: Failure | None = None
        self.take_over(spec.handover)

    @property
    def gone(self) -> bool:
        """Whether the workspace went with its sandbox."""
        return self.lost and self.remote

    @property
    def starting_point(self) -> Checkpoint:
        """Where the next attempt begins."""
        return self.interrupted or self.good

    def take_over(self, handover: Handover | None) -> None:
        if handover:
            self.good, self.littered = handover.checkpoint, handover.littered
            if handover.lost:
                self.lose()

    def hand_over(self) -> Handover | None:
        """A local workspace speaks for itself, as long as its sandbox has never been left lost."""
        spec = self._context.spec
        needed = spec.borrowed and (self.remote or self.lost or spec.handover)
        return Handover(self.good, self.lost, self.littered) if needed else None

    def lose(self) -> None:
        self.lost = True
        self.unsaved = self.unsaved and not self.remote

    def ask(self, request: Decision, reply: type[Reply]) -> Script[Reply]:
        """For a request that needs the sandbox."""
        try:
            return (yield from self._context.ask(request, reply))
        except Failed as failed:
            if failed.failure.kind == "sandbox":
                self.lose()
            raise

    def set_up(self, again: bool = False, *, bare: bool = False) -> Script[None]:
        """An engine that is away for a moment is a fault like any other, and is waited for."""
        if self._set_up_failure and self._set_up_failure.final:
            raise Failed(self._set_up_failure)
        while True:
            yield SetupRequested(again, bare)
            failure = self._set_up_failure = (yield Await(SetupFinished)).failure
            if not failure:
                if again and not self.remote:
                    # A halt leaves the hooks out too, and then it is good for nothing but saving.
                    self.lost = bare or self._context.halt is not None
                return
            yield from self._restarts.recover(failure)
            again = True

    def replace_if_lost(self) -> Script[None]:
        if not self.lost:
            return
        context = self._context
        context.raise_if_halted()
        self.replacements += 1
        self.littered = bool(context.spec.hooks) and not self.remote
        yield from self.set_up(again=True)
        context.raise_if_halted()  # If so, the hooks were left out.
        if self.remote and context.spec.hooks:
            label = self._label(f"start-{self.replacements + 1}")
            yield from self.ask(SaveRequested(label, baseline=True), WorkSaved)
        moved_on = self.starting_point != Checkpoint(context.spec.git.base)
        ignored = self.ignored if self.remote else None
        if ignored or ((self.remote or context.spec.hooks) and moved_on):
            yield from self.restore(self.starting_point, ignored=ignored)
        self.lost = False

    def insist(self, step: Callable[[], Script[T]]) -> Script[T]:
        """Do a step that can be done again in a new sandbox, for as long as restarts last."""
        while True:
            try:
                yield from self.replace_if_lost()
                return (yield from step())
            except Failed as failed:
                if failed.failure.kind != "sandbox":
                    raise
                self.lose()
                yield from self._restarts.recover(failed.failure)

    def save(self, label: str, *, baseline: bool = False) -> Script[SavedWork]:
        return self.save_as(SaveRequested(label, baseline=baseline))

    def save_as(self, request: SaveRequested) -> Script[SavedWork]:
        request, baseline = replace(request, label=self._label(request.label)), request.baseline
        for losses in count():
            try:
                saved = yield from self.ask(request, WorkSaved)
                break
            except Failed as failed:
                if failed.failure.kind != "sandbox" or failed.failure.final or self.remote:
                    raise
                if losses:  # The first is free: even a run that will not restart is saved.
                    yield from self._restarts.recover(failed.failure)
                yield from self.set_up(again=True, bare=bool(self._context.spec.hooks))
        self.latest = saved.work
        if not baseline:
            self.ignored = saved.work.ignored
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

    def _label(self, label: str) -> str:
        spec = self._context.spec
        return f"{spec.run_id}/{label}" if spec.borrowed else label

    def restore(
        self, checkpoint: Checkpoint, onto: str | None = None, ignored: IgnoredFiles | None = None
    ) -> Script[Checkpoint]:
        assert not self.unsaved
        request = RestoreRequested(checkpoint, onto, ignored.commit if ignored else None)
        restored = yield from self.ask(request, WorkspaceRestored)
        self.littered = False
        return restored.checkpoint

    def mark_good(self, work: SavedWork) -> None:
        self.good, self._good_files = Checkpoint(work.head, work.snapshot), work.files
        self.interrupted = None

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
