"""One container's life, and its main process: a root shell that signals commands for us.

The shell reads requests from an attached stdin. When that connection drops, however we ended, it
exits, and the container stops and removes itself. It uses builtins only, so it works at the process
limit, and the agent, who is not root, cannot signal it.

An engine cannot kill an exec, so each command's processes carry a tag: their limit on resident
memory, set to terabytes. Linux ignores that limit, but it is inherited, it survives `setsid` and an
emptied environment, and it can be read without the right to trace.
"""

import itertools
import secrets
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio

from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.engine import STDOUT, Attachment, Engine, Refused

ANSWER_SECONDS = 20.0
REMOVE_SECONDS = 10.0
LOST = "The sandbox was lost: its container has stopped, or the engine does not answer."

# The account goes first, so that it wins over one of the image's with the same uid.
MAIN = """
exec 2>/dev/null
if [ "$1" != 0 ]; then
    others=$(while IFS= read -r line || [ "$line" ]; do printf '%s\\n' "$line"; done </etc/passwd)
    printf '%s\\n' "sandreel:x:$1:$2::$3:/bin/sh" "$others" >/etc/passwd
    echo "sandreel:x:$2:" >>/etc/group
    while read -r what groups; do [ "$what" = Groups: ] && break; done </proc/$$/status
    for id in $groups; do [ "$id" = 0 ] || echo "sandreel$id:x:$id:sandreel" >>/etc/group; done
fi
echo 0 0
while read -r signal one other; do
    found=0 killed=0
    for process in /proc/[0-9]*; do
        while read -r _ what _ _ tag _; do
            [ "$what" = resident ] || continue
            case $tag in "$one" | "$other") found=1; kill -"$signal" "${process#/proc/}" ;; esac
            break
        done <"$process/limits"
    done
    for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
        while read -r what count; do [ "$what" = oom_kill ] && killed=$count; done <"$file"
    done
    echo "$found $killed"
done
"""


class Container:
    def __init__(self, engine: Engine, name: str, line: Attachment) -> None:
        self.engine, self.name, self._line = engine, name, line
        self.memory_kills = 0
        """How many processes had been killed for want of memory at the latest answer."""
        self.lost = False
        self._turn = trio.Lock()
        self._tags = itertools.count(1 << 32, 2)

    def new_tag(self) -> int:
        """In KiB, as `ulimit` takes it. The number after it is free for the command's wrapper."""
        return next(self._tags)

    async def signal(self, name: str, *tags: int) -> bool:
        """Signal the processes with one or two tags, and say whether there were any."""
        async with self._turn:
            if not self.lost:
                # Shielded, or the next caller would take the answer for its own.
                with trio.move_on_after(ANSWER_SECONDS, shield=True):
                    await self._line.send(f"{name} {tags[0] << 10} {tags[-1] << 10}\n".encode())
                    return await self.answer()
                self.lost = True
        raise SandboxError(LOST)

    async def kill(self, *tags: int) -> None:
        with trio.move_on_after(6 * ANSWER_SECONDS):
            while await self.signal("KILL", *tags):
                await trio.sleep(0.002)
            return
        raise SandboxError("A process in the sandbox outlives KILL.")

    async def answer(self) -> bool:
        said, complaint = b"", b""
        while not said.endswith(b"\n") and (frames := await self._line.receive()):
            said += b"".join(data for channel, data in frames if channel == STDOUT)
            complaint += b"".join(data for channel, data in frames if channel != STDOUT)
        match said.split():
            case [found, kills] if kills.isdigit() and said.endswith(b"\n"):
                self.memory_kills = int(kills)
                return found == b"1"
        self.lost = True
        reason = (said + complaint).decode(errors="replace").strip()
        raise SandboxError(f"The image cannot run /bin/sh: {reason}." if reason else LOST)


@asynccontextmanager
async def running(engine: Engine, config: Mapping[str, Any]) -> AsyncIterator[Container]:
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
            container.lost = True
            raise SandboxError(LOST)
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
