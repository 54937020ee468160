"""The run's side of `sandreel shell`. Keys and output go between the socket and the sandbox.

Whatever the other end does, it cannot hold the run up: once a shell is to stop, nothing more is
sent to it but the last message, which has a deadline.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import trio

from sandreel.actors.concurrency import helpers
from sandreel.actors.effects import failure_of
from sandreel.actors.polling import TICK, until
from sandreel.actors.runtime import Bus
from sandreel.actors.sandbox import shell_link as wire
from sandreel.actors.sandbox.protocol import Command, Terminal
from sandreel.actors.sandbox.site import Site
from sandreel.events.commands import CommandExited, Invocation
from sandreel.events.shells import ShellRequested

LAST_MESSAGE_SECONDS = 5.0


class _Client:
    def __init__(self, link: wire.Link, request: wire.Enter) -> None:
        self.link, self.request = link, request
        self._send_keys, self.keys = trio.open_memory_channel[bytes](16)
        self._send_size, self.resizes = trio.open_memory_channel[tuple[int, int]](16)
        self.gone, self.done = trio.Event(), trio.Event()

    async def listen(self) -> None:
        while message := await self.link.receive():
            match message:
                case wire.Typed(b""):
                    self._send_keys.close()
                case wire.Typed(data):
                    await self._send_keys.send(data)
                case wire.Resized(size):
                    await self._send_size.send(size)
        self.gone.set()

    async def watch(self) -> None:
        """While a command leaves its input unread, only a failed send shows a client's end."""
        await trio.sleep(1)
        while await self.link.send(wire.Printed(b"")):
            await trio.sleep(1)
        self.gone.set()


class ShellServer:
    def __init__(self, nursery: trio.Nursery, bus: Bus, site: Site) -> None:
        self._nursery, self._bus, self._site = nursery, bus, site
        self._clients: dict[str, _Client] = {}
        self._numbers = count(1)
        nursery.start_soon(self._look_for_clients, bus.path.parent)

    async def _look_for_clients(self, folder: Path) -> None:
        def sockets() -> list[str]:
            with suppress(OSError):
                return [name for name in os.listdir(folder) if name.endswith(wire.SUFFIX)]
            return []

        while True:
            for name in await until(sockets):
                with suppress(OSError):
                    await self._connect(folder / name)

    async def _connect(self, socket: Path) -> None:
        try:
            with wire.short_path(socket) as address:
                stream = await trio.open_unix_socket(address)
        finally:
            socket.unlink(missing_ok=True)
        self._nursery.start_soon(self._serve, stream)

    async def _serve(self, stream: trio.SocketStream) -> None:
        async with stream, helpers() as nursery:
            link = wire.Link(stream)
            if not isinstance(request := await link.receive(), wire.Enter):
                return
            client = _Client(link, request)
            nursery.start_soon(client.listen)
            nursery.start_soon(client.watch)
            if not self._site.is_ready:
                await link.send(wire.Waiting())
            while not self._site.is_ready:
                await trio.sleep(TICK / 5)
            if client.gone.is_set():
                return
            name = f"shell-{next(self._numbers)}"
            self._clients[name] = client
            asked = ShellRequested(name, request.argv, request.by, request.size is not None)
            self._bus.post("user", asked)
            await client.done.wait()  # One that is refused ends with the run.

    async def run(
        self, name: str, invocation: Invocation, env: Mapping[str, str], stop: trio.Event
    ) -> CommandExited:
        client, site = self._clients.pop(name), self._site
        link, size, sending = client.link, client.request.size, set[trio.CancelScope]()
        stopped_by_run = False

        async def send(message: wire.AnyMessage) -> None:
            if not stop.is_set():
                with trio.CancelScope() as scope:
                    sending.add(scope)
                    await link.send(message)
                sending.remove(scope)

        async def show(stderr: bool, data: bytes) -> None:
            await send(wire.Printed(data, stderr))

        async def end_on(event: trio.Event) -> None:
            nonlocal stopped_by_run
            await event.wait()
            stopped_by_run = not client.gone.is_set()
            stop.set()
            for scope in sending:
                scope.cancel()

        command = Command(
            invocation.argv,
            {**env, **client.request.env},
            terminal=Terminal(size, client.keys, client.resizes) if size else None,
            stdin_stream=None if size else client.keys,
        )
        site.shell_edits.enter()
        try:
            async with helpers() as nursery:
                nursery.start_soon(end_on, stop)
                nursery.start_soon(end_on, client.gone)
                await send(wire.Entered())
                ended = await site.box.run(command, partial(show, False), partial(show, True), stop)
            exited = CommandExited(name, ended.code, ended.out_of_memory, role="shell")
        except Exception as error:
            exited = CommandExited(name, None, lost=failure_of(error).message, role="shell")
        finally:
            site.shell_edits.leave()
            site.undisturbed = False
        why = "The run is ending, and has closed the shell." if stopped_by_run else exited.lost
        async with helpers() as nursery:
            nursery.start_soon(_give_up_after, stop, nursery.cancel_scope)
            await link.send(wire.Left(exited.exit_code, why))
        client.done.set()
        return exited


async def _give_up_after(stop: trio.Event, scope: trio.CancelScope) -> None:
    """A slow reader, such as a pager, has all the time that it wants until the run ends."""
    await stop.wait()
    scope.deadline = trio.current_time() + LAST_MESSAGE_SECONDS
