"""How a connection's task asks the Gateway machine, and waits for its decision."""

import itertools
from collections.abc import Callable, Hashable

import trio

from sandreel.events import gateway
from sandreel.events.base import Event, Fact
from sandreel.events.secrets import Secrets

ACTOR = "gateway"
_ON_CONNECTIONS = gateway.LookupRequested | gateway.ConnectionAllowed | gateway.ConnectionRefused
_ON_EXCHANGES = gateway.ExchangeAllowed | gateway.ExchangeRefused


class Questions:
    def __init__(self, tell: Callable[[Fact], object], secrets: Secrets) -> None:
        self.tell, self.secrets = tell, secrets
        self.connections, self.exchanges = itertools.count(1), itertools.count(1)
        self.cuts: dict[int, trio.CancelScope] = {}
        """What ends each exchange that is under way."""
        self._open: dict[Hashable, trio.MemorySendChannel[Event]] = {}

    async def ask(
        self, fact: gateway.ConnectionRequested | gateway.HostResolved | gateway.ExchangeRequested
    ) -> Event:
        exchange = isinstance(fact, gateway.ExchangeRequested)
        key = exchange, getattr(fact, "exchange" if exchange else "connection")
        self._open[key], decided = trio.open_memory_channel[Event](1)
        try:
            self.tell(fact)
            return self.secrets.unmask_value(await decided.receive())
        finally:
            del self._open[key]

    def hear(self, event: Event) -> None:
        if isinstance(event, _ON_CONNECTIONS):
            waiting = self._open.get((False, event.connection))
        elif isinstance(event, _ON_EXCHANGES):
            waiting = self._open.get((True, event.exchange))
        else:
            if isinstance(event, gateway.ExchangeCut) and event.exchange in self.cuts:
                self.cuts[event.exchange].cancel()
            return
        if waiting:
            waiting.send_nowait(event)
