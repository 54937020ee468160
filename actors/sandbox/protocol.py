"""What a sandbox must do. The built-in ones and a user's own meet the same two protocols."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Protocol

import msgspec
import trio

Sink = Callable[[bytes], Awaitable[None]]

WORKDIR = "/workspace"
"""Where an isolated sandbox shows the workspace."""

KILL_AFTER = 5.0
"""Seconds between TERM and KILL."""


class Mount(msgspec.Struct, frozen=True):
    """A host file or folder, shown at an absolute path in the sandbox."""

    host: str
    sandbox: str
    readonly: bool = True


@dataclass(frozen=True)
class Plan:
    """What to open a sandbox around. The folders and mounts mean nothing to a remote one."""

    owner: str
    """The id of the run that owns the sandbox."""
    repository: Path
    """The root of the user's checkout. It names the default image and is not to be mounted."""
    workspace: Path
    """The host folder in which commands start."""
    state: Path
    """A host folder for the sandbox's own use (HOME, temp). It outlives the sandbox."""
    mounts: tuple[Mount, ...] = ()
    """What git needs. A writable one is the agent's, like the workspace."""
    hidden: tuple[str, ...] = ()
    """Folders of the workspace, relative to it, to cover with empty ones."""
    programs: tuple[str, ...] = ()
    """The agents' executables, by name."""
    offline: bool = False
    """No network and none of the user's own mounts, devices or ports: for rescuing work."""
    publish_ports: bool = True
    """False for the check's sandbox, which runs beside the one that has them."""
    waiting: Callable[[str], object] = id
    """Logs why the sandbox has yet to start."""
    no_room: Callable[[str], object] = id
    """Is told too, if the reason is that some other sandbox must end first."""
    gateway: Callable[[trio.abc.Stream], Awaitable[None]] | None = None
    """Serves one connection to the Gateway, and leaves it to the caller to close the stream.

    Given this, a built-in sandbox's box has a `gateway_port`, on the loopback of its commands.
    """


@dataclass(frozen=True)
class Terminal:
    """A pseudo-terminal for a command. Sizes are (columns, rows)."""

    size: tuple[int, int]
    keys: trio.abc.ReceiveChannel[bytes]
    resizes: trio.abc.ReceiveChannel[tuple[int, int]]


@dataclass(frozen=True)
class Command:
    """A program to run in the workspace's root."""

    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the sandbox's own few variables. It holds secrets: never put it in an argv."""
    stdin: bytes | Path = b""
    """Written while the output is read, and then closed. A path names a file of any size."""
    root: bool = False
    keep_children: bool = False
    """What the command leaves running lives until the sandbox closes."""
    terminal: Terminal | None = None
    """Takes the place of stdin. All output then goes to the stdout sink."""
    stdin_stream: trio.abc.ReceiveChannel[bytes] | None = None
    """Takes the place of stdin, for input that is still coming when the command starts."""

    @property
    def input_size(self) -> int:
        return self.stdin.stat().st_size if isinstance(self.stdin, Path) else len(self.stdin)

    def input_pieces(self, size: int = 1 << 18) -> Iterator[bytes]:
        with self.stdin.open("rb") if isinstance(self.stdin, Path) else BytesIO(self.stdin) as file:
            while piece := file.read(size):
                yield piece


@dataclass(frozen=True)
class Exit:
    """How a command ended. Death by signal N is 128 + N; an unknown status is None, never 0."""

    code: int | None
    out_of_memory: bool = False
    left_running: bool = False
    """Something that it started with `keep_children` may still be listening on a host's port."""


class Box(Protocol):
    """An open sandbox. Commands may run in it side by side."""

    async def run(self, command: Command, stdout: Sink, stderr: Sink, stop: trio.Event) -> Exit:
        """Run a command, and return once it and all that it started are gone.

        Output goes to the sinks as it is read; a slow sink slows the command and loses nothing.
        Once the command itself has exited, its pipes are drained and its children are killed.
        When `stop` is set, the whole tree gets TERM, and KILL after `KILL_AFTER` seconds.
        When cancelled, it gets KILL at once. A missing program is exit code 127 or 126.
        Raises `SandboxError` if the sandbox is lost.

        Every command sees `HOME`, `PATH`, and `SANDREEL_SCRATCH`: a writable folder outside the
        workspace that lasts as long as the workspace does.
        """


class Sandbox(Protocol):
    """A kind of sandbox with its settings. One value may be opened many times at once."""

    @property
    def name(self) -> str:
        """A short name, for the log and for messages."""

    @property
    def isolated(self) -> bool:
        """Whether commands see `WORKDIR` and `Plan.mounts`, and not the host's own paths."""

    @property
    def remote(self) -> bool:
        """Whether it shares no disk with us. Its `WORKDIR` then starts empty, and dies with it."""

    @property
    def env(self) -> Mapping[str, str]:
        """Variables declared with the sandbox. Sandreel masks them and adds them to commands."""

    async def check(self, repository: Path, programs: tuple[str, ...]) -> None:
        """Raise `UsageError`, with the remedy, if this could not be opened or lacks a program."""

    def open(self, plan: Plan) -> AbstractAsyncContextManager[Box]:
        """Start the sandbox, or raise `SandboxError`.

        On leaving, cancelled or not, nothing of it runs and its files belong to the user.
        """
