"""Commands in the sandbox: hooks, shell expressions, the agent, checks.

Each event says what its command is for, in `role`, so that it can be understood by itself.
"""

from typing import Literal, TypeAlias

import msgspec

from sandreel.events.base import Decision, Fact
from sandreel.events.values import Failure, Value

Role: TypeAlias = Literal["agent", "hook", "expression", "check", "commit", "exec", "shell"]
Stream: TypeAlias = Literal["stdout", "stderr"]


class Invocation(Value, frozen=True, kw_only=True, omit_defaults=True):
    """What to run. With `agent`, it gets that agent's credentials and the expanded prompt.

    With `in_check_sandbox` it runs there, and not in the agent's. One that is `keyless` gets no
    model's key, though `.env` has it. While a hook that `learns` runs, the Gateway
    allows any host.
    """

    argv: tuple[str, ...]
    role: Role = "agent"
    env: dict[str, str] = msgspec.field(default_factory=dict)
    timeout: float | None = None
    agent: int | None = None
    terminal: bool = False
    on_host: bool = False
    root: bool = False
    keep_children: bool = False
    in_check_sandbox: bool = False
    keyless: bool = False
    learns: bool = False


class CommandRequested(Decision, frozen=True):
    """An actor asks the Sandbox for a command. `command` names it in later events."""

    command: str
    invocation: Invocation


class CommandStarted(Decision, frozen=True):
    """The Sandbox starts a command."""

    command: str
    invocation: Invocation


class CommandOutput(Fact, frozen=True, omit_defaults=True):
    """One read: `text` if it is UTF-8, else `base64`. With neither, the read was held back."""

    command: str
    stream: Stream
    text: str = ""
    base64: bytes = b""
    role: Role = "agent"

    @classmethod
    def of(cls, command: str, stream: Stream, data: bytes, role: Role = "agent") -> "CommandOutput":
        try:
            return cls(command, stream, text=data.decode(), role=role)
        except UnicodeDecodeError:
            return cls(command, stream, base64=data, role=role)

    @property
    def data(self) -> bytes:
        return self.base64 or self.text.encode()

    @property
    def size(self) -> int:
        return len(self.text) if self.text and self.text.isascii() else len(self.data)

    @property
    def readable(self) -> str:
        return self.text or self.base64.decode(errors="replace")


class KillRequested(Decision, frozen=True):
    """An actor no longer wants its command."""

    command: str
    reason: str
    role: Role = "agent"


class CommandKilled(Decision, frozen=True):
    """The command's whole tree gets TERM, and KILL after 5 s."""

    command: str
    reason: str
    role: Role = "agent"


class CommandTimedOut(Decision, frozen=True):
    """The command used up its time, and its whole tree is killed."""

    command: str
    timeout: float
    role: Role = "agent"


class CommandExited(Fact, frozen=True):
    """The command and its children are gone. `lost` says why there is no sandbox any more."""

    command: str
    exit_code: int | None
    out_of_memory: bool = False
    lost: str | None = None
    role: Role = "agent"


class LimitReached(Decision, frozen=True):
    """The run printed more than its limit allows."""

    failure: Failure
