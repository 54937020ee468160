"""One container's life under Docker or Podman. Its main process is the control shell, as root.

The shell reads an attached stdin. When that connection drops, however we ended, it exits, and the
container stops and removes itself. The agent, who is not root, cannot signal it.
"""

import secrets
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import trio

from sandreel.actors.concurrency import helpers
from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends import control_shell
from sandreel.actors.sandbox.backends.control_shell import ANSWER_SECONDS, Control, Line, Resize
from sandreel.actors.sandbox.backends.docker.engine import STDOUT, Attachment, Engine, Refused
from sandreel.actors.sandbox.protocol import WORKDIR, Command

REMOVE_SECONDS = 10.0
LOST = "The sandbox was lost: its container has stopped, or the engine does not answer."

# The engines' own keys for detaching, Ctrl-P Ctrl-Q, cannot be turned off, only changed.
DETACH_KEYS = "ctrl-^,q,ctrl-],z,ctrl-^,j,ctrl-],x"

# The account goes first, so that it wins over one of the image's with the same uid.
MAIN = f"""
exec 2>/dev/null
if [ "$1" != 0 ]; then
    others=$(while IFS= read -r line || [ "$line" ]; do printf '%s\\n' "$line"; done </etc/passwd)
    printf '%s\\n' "sandreel:x:$1:$2::$3:/bin/sh" "$others" >/etc/passwd
    echo "sandreel:x:$2:" >>/etc/group
    while read -r what groups; do [ "$what" = Groups: ] && break; done </proc/$$/status
    for id in $groups; do [ "$id" = 0 ] || echo "sandreel$id:x:$id:sandreel" >>/etc/group; done
fi
lease=$4 term=$5
if [ "$lease" ]; then ({control_shell.AWAIT_EXPIRY} kill -KILL $$) >/dev/null & fi
{control_shell.SERVE}"""


class Container(Control):
    def __init__(self, engine: Engine, name: str, line: Attachment) -> None:
        super().__init__()
        self.engine, self.name, self._line = engine, name, line
        self.lost = False
        self._turn = trio.Lock()
        self._reads: set[trio.CancelScope] = set()

    def lose(self) -> None:
        """On a network that has fallen silent, nothing else would end a command's stream."""
        self.lost = True
        for read in self._reads:
            read.cancel()

    async def receive_unless_lost(self, line: Attachment) -> list[tuple[int, bytes]]:
        if not self.lost:
            with trio.CancelScope() as read:
                self._reads.add(read)
                try:
                    return await line.receive()
                finally:
                    self._reads.remove(read)
        return []

    async def start(self, argv: Sequence[str], command: Command, user: str) -> tuple[Line, Resize]:
        engine, terminal = self.engine, bool(command.terminal)
        made = await engine.call(
            "run a command in the sandbox",
            lambda: engine.client.exec_create(
                self.name,
                list(argv),
                stdin=True,
                tty=terminal,
                user=user,
                environment=dict(command.env),
                workdir=WORKDIR,
                detach_keys=DETACH_KEYS,
            ),
        )

        async def resize(columns: int, rows: int) -> None:
            with suppress(Refused):  # The command may have just ended.
                await engine.call(
                    "resize the terminal",
                    lambda: engine.client.exec_resize(made["Id"], rows, columns),
                )

        path = f"/exec/{made['Id']}/start"
        line = await engine.attach(path, {"Tty": terminal}, framed=not terminal)
        return _CommandLine(self, line), resize

    async def ask(self, request: bytes) -> bool:
        async with self._turn:
            if not self.lost:
                # Shielded, or the next caller would take the answer for its own.
                with trio.move_on_after(ANSWER_SECONDS, shield=True):
                    await self._line.send(request)
                    return await self.answer()
                self.lose()
        raise SandboxError(LOST)

    async def answer(self) -> bool:
        said, complaint = b"", b""
        while not said.endswith(b"\n") and (frames := await self._line.receive()):
            said += b"".join(data for channel, data in frames if channel == STDOUT)
            complaint += b"".join(data for channel, data in frames if channel != STDOUT)
        if (found := self.read_answer(said)) is not None:
            return found
        self.lose()
        reason = (said + complaint).decode(errors="replace").strip()
        raise SandboxError(f"The image cannot run /bin/sh: {reason}." if reason else LOST)


class _CommandLine:
    def __init__(self, container: Container, line: Attachment) -> None:
        self.send, self.aclose = line.send, line.aclose
        self.receive = partial(container.receive_unless_lost, line)


@asynccontextmanager
async def running(
    engine: Engine, config: Mapping[str, Any], remote: bool = False
) -> AsyncIterator[Container]:
    if remote:
        lease = ["/dev/sandreel-lease", str(control_shell.LEASE_SECONDS)]
        config = {**config, "Cmd": [*config["Cmd"], *lease]}
    name, client = f"sandreel-{secrets.token_hex(8)}", engine.client
    settled = threading.Event()
    line, container = None, None

    def create() -> None:
        try:
            client.create_container_from_config(config, name)  # type: ignore[no-untyped-call]
        finally:
            settled.set()

    await trio.lowlevel.checkpoint_if_cancelled()  # From here, `create` is sure to be called.
    try:
        await engine.call("create the container", create)
        line = await engine.attach(f"/containers/{name}/attach?stream=1&stdin=1&stdout=1&stderr=1")
        await engine.call("start the container", lambda: client.start(name))
        container = Container(engine, name, line)
        with trio.move_on_after(3 * ANSWER_SECONDS) as waiting:
            await container.answer()
        if waiting.cancelled_caught:
            container.lose()
            raise SandboxError(LOST)
        async with helpers() as nursery:
            if remote:
                nursery.start_soon(container.renew_lease)
            yield container
    finally:
        with trio.CancelScope(shield=True):
            answering = container is not None and not container.lost
            if line:
                await line.aclose()
            # If its making was cancelled, it may be yet to appear.
            gone = await remove(engine, name, settled, REMOVE_SECONDS * (6 if answering else 1))
    if not gone:
        raise SandboxError(f"{engine.title} did not remove the container {name}: remove it.")


async def remove(
    engine: Engine, name: str, settled: threading.Event | None = None, seconds: float = 60
) -> bool:
    """Say whether the container is known to be gone."""

    def force() -> None:
        if settled:
            settled.wait(seconds)
        engine.client.remove_container(name, v=True, force=True)

    with trio.move_on_after(seconds), suppress(SandboxError):
        while True:
            try:
                await engine.call("remove the container", force)
                return True
            except Refused as refusal:
                if refusal.status == 404:
                    return True
            await trio.sleep(0.05)  # It is removing itself.
    return False
