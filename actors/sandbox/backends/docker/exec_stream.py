"""One command in a container.

A wrapper shell reports in the output itself, with marks: that it is ready, that the command starts,
and how it ended. It starts the command only once we have seen it ready, and it outlives it. So:

- a cancelled command is either tagged, and can be killed, or never starts;
- the engine drops no output, as it does some seconds after an exec's first process has ended;
- we do not wait for a child that holds the pipes;
- a connection that breaks gives no status, rather than a wrong one.
"""

import secrets
from collections.abc import Iterator
from contextlib import suppress

import trio

from sandreel.actors.concurrency import Drains, helpers
from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.control_shell import ANSWER_SECONDS, Control, Line
from sandreel.actors.sandbox.backends.docker.engine import STDERR, STDOUT
from sandreel.actors.sandbox.protocol import KILL_AFTER, Command, Exit, Sink, Terminal

# Input is counted, not ended by closing: TLS and some proxies cannot close half of a connection.
WRAPPER = r"""
sandreel_mark=$1 sandreel_tag=$2 sandreel_input=$3
shift 3
tag() { if [ -e /proc/self/limits ]; then ulimit -m "$1"; else export SANDREEL_TAG="$1."; fi; }
tag $((sandreel_tag + 1)) || exit
exec 3>&2 2>/dev/null
say() { printf '\377%s%3s' "$sandreel_mark" "$1"; }
run() {
    trap : HUP INT QUIT TERM
    (exec 2>&3 3>&-; tag "$sandreel_tag"; exec "$@")
    say $?
    say end >&3
}
trap : HUP INT QUIT TERM
say rdy
read -r _ || exit
say run
case $sandreel_input in
terminal) run "$@" ;;
0) run "$@" </dev/null ;;
stream) while IFS= read -r piece && [ -n "$piece" ]; do printf "$piece"; done | run "$@" ;;
*) command -p head -c "$sandreel_input" | run "$@" ;;
esac
while read -r _; do :; done
"""

_ESCAPED = [bytes([byte]) if bytes([byte]).isalnum() else b"\\%03o" % byte for byte in range(256)]


def _as_lines(data: bytes, size: int = 1 << 12) -> Iterator[bytes]:
    """Formats for `printf`. Only the shell's own `read` is sure to take no more than its piece."""
    for start in range(0, len(data), size):
        yield b"".join(map(_ESCAPED.__getitem__, data[start : start + size])) + b"\n"


class Marks:
    """Splits a stream into output (bytes) and the three letters of each mark (str)."""

    def __init__(self, nonce: str) -> None:
        self._start, self._held = b"\xff" + nonce.encode(), b""

    def feed(self, data: bytes) -> Iterator[bytes | str]:
        data, size = self._held + data, len(self._start) + 3
        while 0 <= (at := data.find(self._start)) <= len(data) - size:
            yield data[:at]
            yield data[at + size - 3 : at + size].decode("latin-1")
            data = data[at + size :]
        if at < 0:
            at = data.rfind(b"\xff", -size)
            at = at if at >= 0 and self._start.startswith(data[at:]) else len(data)
        self._held = data[at:]
        yield data[:at]


class Execution:
    def __init__(self, container: Control, command: Command, stdout: Sink, stderr: Sink) -> None:
        self._container, self._command = container, command
        self.tag, self._nonce = container.new_tag(), secrets.token_hex(12)
        self._outputs = {STDOUT: (Marks(self._nonce), stdout), STDERR: (Marks(self._nonce), stderr)}
        self._seen: set[str] = set()
        self._code: int | None = None
        self._complaint = b""
        self._ended = trio.Event()
        self.kept: Line | None = None

    async def run(self, user: str, stop: trio.Event, drains: Drains) -> Exit:
        container, terminal = self._container, self._command.terminal
        memory_kills = container.memory_kills
        line, self._resize = await container.start(self._wrapped(), self._command, user)
        try:
            await self._open_gate(line)
            stopped = trio.Event()
            async with helpers() as nursery:
                nursery.start_soon(self._pump, line)
                nursery.start_soon(self._feed, line)
                nursery.start_soon(self._stop, stop, stopped)
                if terminal:
                    nursery.start_soon(self._follow_size, terminal)
                await self._ended.wait()
                if stop.is_set():
                    await stopped.wait()
            if self._command.keep_children and self._code is not None and not stop.is_set():
                await container.signal("0", self.tag)  # For the count of memory kills.
                self.kept = line
                drains.add(line.receive)
            else:
                await container.kill(self.tag, self.tag + 1)
        except SandboxError:
            with trio.CancelScope(shield=True):  # If the container is lost, this says why.
                await container.kill(self.tag, self.tag + 1)
            raise
        except BaseException:
            with trio.CancelScope(shield=True), suppress(SandboxError):
                await container.kill(self.tag, self.tag + 1)
            raise
        finally:
            if not self.kept:
                await line.aclose()
        return Exit(self._code, self._code != 0 and container.memory_kills > memory_kills)

    def _wrapped(self) -> list[str]:
        command = self._command
        size = "stream" if command.stdin_stream else str(command.input_size)
        size = "terminal" if command.terminal else size
        return ["/bin/sh", "-c", WRAPPER, "sh", self._nonce, str(self.tag), size, *command.argv]

    async def _open_gate(self, line: Line) -> None:
        with trio.move_on_after(6 * ANSWER_SECONDS):
            while "rdy" not in self._seen and await self._advance(line):
                pass
        if "rdy" not in self._seen:
            reason = self._complaint.decode(errors="replace").strip() or "the engine gave no reason"
            raise SandboxError(f"A command could not be started in the sandbox: {reason}.")
        if self._command.terminal:
            await self._resize(*self._command.terminal.size)
        await line.send(b"\n")

    async def _advance(self, line: Line) -> bool:
        frames = await line.receive()
        for channel, data in frames:
            marks, sink = self._outputs[channel]
            for piece in marks.feed(data):
                if isinstance(piece, str):
                    self._seen.add(piece)
                    if piece.strip().isdecimal():
                        self._code = int(piece)
                elif "run" in self._seen or (channel == STDERR and "rdy" in self._seen):
                    if piece:
                        await sink(piece)
                else:
                    self._complaint = (self._complaint + piece)[-1000:]
        return bool(frames)

    async def _pump(self, line: Line) -> None:
        while await self._advance(line):
            if self._code is not None and "end" in self._seen:
                self._ended.set()
        if "end" not in self._seen:
            self._code = None  # Some of the output may be missing.
        self._ended.set()

    async def _feed(self, line: Line) -> None:
        if terminal := self._command.terminal:
            async for keys in terminal.keys:
                await line.send(keys)
        elif stream := self._command.stdin_stream:
            async for data in stream:
                await line.send(b"".join(_as_lines(data)))
            await line.send(b"\n")
        elif self._command.input_size:
            for piece in self._command.input_pieces():
                await line.send(piece)
            # The spare byte is never read. Podman holds back a last byte that is a detach key.
            await line.send(b"\n")

    async def _follow_size(self, terminal: Terminal) -> None:
        async for size in terminal.resizes:
            await self._resize(*size)

    async def _stop(self, stop: trio.Event, stopped: trio.Event) -> None:
        container = self._container
        await stop.wait()
        with trio.move_on_after(KILL_AFTER):
            while not await container.signal("TERM", self.tag) and not self._ended.is_set():
                await trio.sleep(0.02)  # It has yet to start.
            while await container.signal("0", self.tag):
                await trio.sleep(0.1)
        await container.kill(self.tag)
        await container.signal("CONT", self.tag + 1)  # A stopped wrapper would never report.
        stopped.set()
