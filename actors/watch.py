"""Follow one command through its events, to say afterwards how it went."""

from sandreel.events.base import Event
from sandreel.events.commands import CommandExited, CommandOutput, CommandTimedOut

TAIL = 4000
_SIGNALS = {1: "HUP", 2: "INT", 3: "QUIT", 6: "ABRT", 9: "KILL", 11: "SEGV", 13: "PIPE", 15: "TERM"}


def describe_exit(exited: CommandExited) -> str:
    code = exited.exit_code
    if exited.out_of_memory and code != 0:
        return "ran out of memory"
    if code is None:
        return "ended with an unknown status"
    if code - 128 in _SIGNALS:
        return f"was killed by SIG{_SIGNALS[code - 128]} (exit code {code})"
    return f"exited with code {code}"


class Watch:
    def __init__(self, command: str, *, stdout: bool = True, keep: int = TAIL) -> None:
        self.command = command
        self.tail = ""
        self.timed_out: CommandTimedOut | None = None
        self.exited: CommandExited | None = None
        self._stdout, self._keep = stdout, keep

    def see(self, event: Event) -> None:
        if self.exited or getattr(event, "command", None) != self.command:
            return
        match event:
            case CommandOutput() if self._stdout or event.stream == "stderr":
                self.add(event)
            case CommandTimedOut():
                self.timed_out = event
            case CommandExited():
                self.exited = event

    def add(self, output: CommandOutput) -> None:
        self.tail = (self.tail + output.readable[-self._keep :])[-self._keep :]

    @property
    def data(self) -> dict[str, float | None]:
        """The values that `problem` is decided on."""
        if self.timed_out:
            return {"timeout": self.timed_out.timeout}
        return {"exit_code": self.exited.exit_code if self.exited else None}

    @property
    def problem(self) -> str | None:
        """What went wrong, as the rest of a sentence about the command, with its last output."""
        if self.timed_out:
            what = f"did not end within {self.timed_out.timeout:g} s"
        elif self.exited and self.exited.exit_code != 0:
            what = describe_exit(self.exited)
        else:
            return None
        return f"{what}:\n{self.tail.strip()}" if self.tail.strip() else f"{what}."


def brief(text: str, length: int = 200) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
