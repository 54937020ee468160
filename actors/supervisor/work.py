"""The run's work: saving it, going back to a good state, and knowing what has not landed.

- Only this module changes the workspace's state, and only by the table in `workspace_state`.
- A local workspace outlives its sandbox. A remote one is lost with it, and the next sandbox has a
  fresh clone of the base, which is set up again and then put back to `good`.
- Hooks may overwrite files. They run again only once the work is saved, and then it is put back.
"""

from collections.abc import Callable
from itertools import count

from msgspec.structs import replace

from sandreel.actors.script import Asking, Failed, Reply, T, ask
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.restarts import Restarts
from sandreel.actors.supervisor.workspace_state import State, Step
from sandreel.events.base import Request
from sandreel.events.outcome import Handover
from sandreel.events.values import Checkpoint, Failure, IgnoredFiles, SavedWork
from sandreel.events.workspace import (
    RestoreRequested,
    SaveRequested,
    SetupRequested,
)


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
        earlier = spec.progress.last or spec.forked_from
        self.ignored = earlier.ignored if earlier else None
        """The agent's ignored files as they were last saved. A new workspace is given them."""
        self.earlier_ref = spec.progress.saved_ref
        self.replacements = 0
        self._good_files: str | None = None
        self._state = State.SAVED
        if spec.handover and spec.handover.littered:
            self._state = State.LITTERED
        self.take_over(spec.handover)

    @property
    def state(self) -> State:
        return self._state

    def _do(self, step: Step) -> None:
        self._state = self._state.after(step)

    @property
    def gone(self) -> bool:
        """Whether the workspace went with its sandbox."""
        return self._state is State.GONE

    @property
    def starting_point(self) -> Checkpoint:
        """Where the next attempt begins."""
        return self.interrupted or self.good

    def take_over(self, handover: Handover | None) -> None:
        if handover:
            self.good = handover.checkpoint
            if handover.lost:
                self.lose()

    def hand_over(self) -> Handover | None:
        """A local workspace speaks for itself, as long as its sandbox has never been left lost."""
        spec, state = self._context.spec, self._state
        needed = spec.borrowed and (self.remote or state.lost or spec.handover)
        return Handover(self.good, state.lost, state.littered) if needed else None

    def lose(self) -> None:
        self._do(Step.LOSE_WORKSPACE if self.remote else Step.LOSE_SANDBOX)

    def may_change(self) -> None:
        """From now until it is saved, the workspace may hold work that is nowhere else."""
        self._do(Step.CHANGE)

    def ask(self, request: Request[Reply]) -> Asking[Reply]:
        """For a request that needs the sandbox."""
        try:
            return (yield from ask(request))
        except Failed as failed:
            if failed.failure.kind == "sandbox":
                self.lose()
            raise

    def set_up(self, again: bool = False, *, bare: bool = False) -> Script[None]:
        """An engine that is away for a moment is a fault like any other, and is waited for."""
        if again and not (bare or self.remote) and self._context.spec.hooks:
            self._do(Step.RERUN_HOOKS)
        while True:
            finished = yield from ask(SetupRequested(again, bare))
            failure = finished.failure
            if not failure:
                if again and not self.remote:
                    # A halt leaves the hooks out too, and then it is good for nothing but saving.
                    unfit = bare or self._context.halt is not None
                    self._do(Step.LOSE_SANDBOX if unfit else Step.START_SANDBOX)
                return
            yield from self._restarts.recover(failure)
            again = True

    def replace_if_lost(self) -> Script[None]:
        if not self._state.lost:
            return
        context = self._context
        context.raise_if_halted()
        self.replacements += 1
        yield from self.set_up(again=True)
        context.raise_if_halted()  # If so, the hooks were left out.
        if self.remote and context.spec.hooks:
            label = self._label(f"start-{self.replacements + 1}")
            yield from self.ask(SaveRequested(label, baseline=True))
        moved_on = self.starting_point != Checkpoint(context.spec.git.base)
        ignored = self.ignored if self.remote else None
        if ignored or ((self.remote or context.spec.hooks) and moved_on):
            yield from self.restore(self.starting_point, ignored=ignored)
        self._do(Step.START_SANDBOX)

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
                saved = yield from self.ask(request)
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
        if saved.work.stranded is not None and not baseline:
            self._do(Step.CHANGE)
            raise Failed(Failure("unsaved", f"Nothing has landed. {saved.work.stranded}"))
        self._do(Step.SAVE)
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
        reset = self._state.after(Step.RESET)  # Refused before anything is asked for.
        request = RestoreRequested(checkpoint, onto, ignored.commit if ignored else None)
        restored = yield from self.ask(request)
        self._state = reset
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
