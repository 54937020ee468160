"""The Fleet's shell: it hands the machine's decisions to the calls that wait for them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from sandreel.actors.queue.shell import QueueShell
from sandreel.actors.runtime import Bus
from sandreel.events.base import Event, Record
from sandreel.events.fleet import CallAdmitted, CallRefused, FleetHalted, ResultReleased
from sandreel.events.life import FleetBudgetNoticed, StopRequested
from sandreel.events.queue import OrderGiven

Answer = CallAdmitted | CallRefused | ResultReleased


class Ticket:
    """One call's line to the machine."""

    def __init__(self, key: str, spends: bool) -> None:
        self.key, self.spends = key, spends
        self.send, self.answers = trio.open_memory_channel[Answer](math.inf)
        self.over = trio.Event()
        self.run: Bus | None = None


class FleetShell:
    def __init__(self, bus: Bus, allowance: Callable[[str], FleetBudgetNoticed]) -> None:
        self.queue = QueueShell(bus)
        self.bus, self.allowance = bus, allowance
        self.halt: FleetHalted | None = None
        self.body = trio.CancelScope()
        """The script's block, cancelled when the fleet is stopped."""
        self._tickets: dict[str, Ticket] = {}
        self._names: Counter[str] = Counter()
        self._to_hand, self._handed = trio.open_memory_channel[Answer](math.inf)

    def key_for(self, name: str) -> str:
        self._names[name] += 1
        count = self._names[name]
        return name if count == 1 else self.key_for(f"{name}#{count}")

    @contextmanager
    def ticket(self, key: str, spends: bool) -> Iterator[Ticket]:
        ticket = self._tickets[key] = Ticket(key, spends)
        try:
            yield ticket
        finally:
            del self._tickets[key]
            ticket.over.set()

    def follow(self, ticket: Ticket, run: Bus) -> None:
        ticket.run = run
        self._pass_halt_on(ticket)

    def _pass_halt_on(self, ticket: Ticket) -> None:
        if self.halt and ticket.run and (ticket.spends or not self.halt.gentle):
            ticket.run.post("fleet", StopRequested(self.halt.failure, self.halt.gentle))

    def carry_out(self, record: Record[Event]) -> None:
        event = record.event
        if isinstance(event, Answer):
            self._to_hand.send_nowait(event)
        elif isinstance(event, OrderGiven):
            self.queue.carry_out(record)
        elif isinstance(event, FleetHalted):
            self.halt = event
            for ticket in self._tickets.values():
                self._pass_halt_on(ticket)
            if event.failure.kind != "budget":
                self.body.cancel()

    async def hand_over(self) -> None:
        async for answer in self._handed:
            await self.bus.durable()
            if ticket := self._tickets.get(answer.key):
                ticket.send.send_nowait(answer)
                if isinstance(answer, ResultReleased):
                    # trio shuffles the tasks that wake together, so they are woken one by one.
                    await ticket.over.wait()

    async def idle(self) -> None:
        while self._tickets:
            await next(iter(self._tickets.values())).over.wait()
