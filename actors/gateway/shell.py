"""The Gateway's shell: it serves a run's connections, and ends them when the run ends."""

from functools import partial
from typing import TYPE_CHECKING

import trio

from sandreel.actors.effects import answer
from sandreel.actors.gateway import memory
from sandreel.actors.gateway.questions import ACTOR, Questions
from sandreel.actors.job import Job
from sandreel.actors.runtime import Bus
from sandreel.actors.sandbox.site import Site
from sandreel.events.base import Event, Record
from sandreel.events.gateway import HostsLearned
from sandreel.events.rerun import PauseRequested

if TYPE_CHECKING:
    from sandreel.actors.gateway.server import Server

MOST_CONNECTIONS = 512
"""At once, so that one sandbox cannot use up the descriptors that all runs share."""


class GatewayShell:
    def __init__(self, nursery: trio.Nursery, bus: Bus, job: Job, site: Site) -> None:
        self._nursery, self._bus, self._job = nursery, bus, job
        self._questions = Questions(partial(bus.post, ACTOR), bus.secrets)
        self._server: Server | None = None
        self._serving = 0
        if job.script:
            from sandreel.actors.gateway.playback.player import Player

            site.player = Player(job.script, job.spec, site, bus, self._questions.tell)
        self._player = site.player
        site.gateways.append(self._accept)
        nursery.start_soon(self._leave_at_the_end, site)

    def carry_out(self, record: Record[Event]) -> None:
        self._questions.hear(record.event)
        if self._player:
            self._player.hear(record.event)
            if isinstance(record.event, PauseRequested):
                self._nursery.start_soon(answer, self._bus, ACTOR, record, self._player.pause)
        # A shell's sandbox goes on after a hook fails, and so may not have learned all.
        if isinstance(record.event, HostsLearned) and not self._job.spec.for_shell:
            memory.remember(self._job.repository.root, self._job.spec, record.event.hosts)

    async def _leave_at_the_end(self, site: Site) -> None:
        try:
            await trio.sleep_forever()
        finally:
            site.gateways.remove(self._accept)
            if self._server:
                with trio.CancelScope(shield=True):
                    await self._server.close()

    async def _accept(self, stream: trio.abc.Stream, in_check_sandbox: bool) -> None:
        """The work is a task of the run's, since a warm sandbox's own tasks outlive the run."""
        if self._serving >= MOST_CONNECTIONS or self._nursery.cancel_scope.cancel_called:
            return
        scope, done = trio.CancelScope(), trio.Event()
        self._serving += 1
        self._nursery.start_soon(self._serve, stream, in_check_sandbox, scope, done)
        try:
            await done.wait()
        finally:
            self._serving -= 1
            scope.cancel()
            with trio.CancelScope(shield=True):
                await done.wait()

    async def _serve(
        self, stream: trio.abc.Stream, in_check: bool, scope: trio.CancelScope, done: trio.Event
    ) -> None:
        # Here, so that a run which makes no connection does not load an HTTP client.
        from sandreel.actors.gateway.exchange_log import ExchangeLog
        from sandreel.actors.gateway.server import Server

        try:
            job = self._job
            self._server = self._server or Server(
                self._questions,
                ExchangeLog(self._bus, job, self._questions.tell),
                job.routes,
                proxies=job.spec.gateway.confined,
                player=self._player,
            )
            with scope:
                await self._server.serve(stream, in_check)
        finally:
            done.set()
