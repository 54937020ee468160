"""The shells that people open in the sandbox. None holds a run up: the run closes it at its end."""

from sandreel.actors.script import Await
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.events.base import Decision
from sandreel.events.commands import CommandExited, CommandRequested, Invocation, KillRequested
from sandreel.events.shells import ShellRefused, ShellRequested, ShellWorkSaved


class Shells:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._open: dict[str, None] = {}
        self._closed = False

    def admit(self, request: ShellRequested) -> Decision:
        if self._closed:
            return ShellRefused(request.command)
        self._open[request.command] = None
        invocation = Invocation(
            argv=request.argv, role="shell", terminal=request.terminal, keyless=True
        )
        return CommandRequested(request.command, invocation)

    def exited(self, command: str) -> None:
        self._open.pop(command, None)

    def saved(self, event: ShellWorkSaved) -> Decision:
        if event.work is None:
            message = f"What `sandreel shell` may have changed could not be saved. {event.problem}"
        else:
            message = (
                f"The workspace as `sandreel shell` left it is saved under {event.work.ref}, "
                "and has not landed."
            )
        return self._context.warn(message)

    def close(self) -> Script[None]:
        self._closed = True
        for command in list(self._open):
            yield KillRequested(command, "the run is ending", "shell")
        while self._open:
            self._context.phase = "closing shells"
            yield Await(CommandExited)
