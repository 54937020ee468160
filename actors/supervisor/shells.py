"""The shells that people open in the sandbox.

A shell never holds a run up: the run closes it at its end. What a person changes in the workspace
is saved with the agent's work, or else by itself before the workspace is reset or removed.
"""

from sandreel.actors.script import Await, ask
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.events.base import Decision
from sandreel.events.commands import CommandExited, CommandRequested, Invocation, KillRequested
from sandreel.events.shells import ShellRefused, ShellRequested, ShellSaveRequested
from sandreel.events.values import SavedWork


class Shells:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._open: dict[str, None] = {}
        self._closed = False
        self._entered = self._saved_after = self._saves = 0

    def admit(self, request: ShellRequested) -> Decision:
        if self._closed:
            return ShellRefused(request.command)
        self._open[request.command] = None
        self._entered += 1
        invocation = Invocation(
            argv=request.argv, role="shell", terminal=request.terminal, keyless=True
        )
        return CommandRequested(request.command, invocation)

    def exited(self, command: str) -> None:
        self._open.pop(command, None)

    def close(self) -> Script[None]:
        self._closed = True
        for command in list(self._open):
            yield KillRequested(command, "the run is ending", "shell")
        while self._open:
            self._context.phase = "closing shells"
            yield Await(CommandExited)

    @property
    def finished(self) -> int:
        """How many shells a save that begins now covers. An open one may change more after it."""
        return self._saved_after if self._open else self._entered

    def mark_saved(self, finished: int) -> None:
        self._saved_after = finished

    def save(self, prefix: str, latest: SavedWork | None) -> Script[SavedWork | None]:
        """Save what a shell may have changed since `latest`. The labels begin with `prefix`."""
        # In place, the files are the user's own, and nothing resets or removes them.
        if self._saved_after == self._entered or self._context.spec.git.in_place:
            return None
        self._saves += 1
        finished = self.finished
        work = (yield from ask(ShellSaveRequested(f"{prefix}-{self._saves}"))).work
        if work.stranded is None:
            self.mark_saved(finished)
        same = latest and (latest.head, latest.files) == (work.head, work.files)
        if not same and (work.commits or work.dirty or work.extra):
            yield self._context.warn(
                f"The workspace as `sandreel shell` left it is saved under {work.ref}, "
                "and has not landed."
            )
        return work
