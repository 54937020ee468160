"""The Gateway machine: it follows which commands run, and decides on what they ask for.

ConnectionRequested ─▶ LookupRequested, HostResolved ─▶ ConnectionAllowed, ConnectionClosed
         └──────────────────────────────────┴─────────▶ ConnectionRefused
ExchangeRequested ───▶ ExchangeAllowed, ExchangeEnded
         └───────────▶ ExchangeRefused
"""

import math
from collections.abc import Sequence
from typing import TypeAlias, assert_never

from sandreel.actors.gateway.connections import START_UP, Connections
from sandreel.actors.gateway.exchanges import Exchanges
from sandreel.actors.machine import MOST_NAMES, Machine, Snapshot
from sandreel.events.agent import AgentFinished, PriceFound
from sandreel.events.base import Decision, Record
from sandreel.events.commands import CommandExited, CommandStarted, Invocation
from sandreel.events.gateway import (
    ConnectionRequested,
    ExchangeEnded,
    ExchangeRequested,
    HostResolved,
    LearningEnded,
)
from sandreel.events.life import AbortRequested, FleetBudgetNoticed
from sandreel.events.rerun import PauseRequested
from sandreel.events.spec import RunSpec

GatewayInput: TypeAlias = (
    CommandStarted
    | CommandExited
    | ConnectionRequested
    | HostResolved
    | LearningEnded
    | ExchangeRequested
    | ExchangeEnded
    | FleetBudgetNoticed
    | PriceFound
    | AgentFinished
    | AbortRequested
    | PauseRequested
)


class GatewayMachine(Machine[GatewayInput]):
    actor = "gateway"

    def __init__(self, spec: RunSpec) -> None:
        self._running: dict[str, Invocation] = {}
        self._connections = Connections(spec.gateway, spec.progress, self._running)
        if spec.forked_from and not spec.forked_from.trusted:  # A stranger wrote its expressions.
            self._connections.agent_has_started = True
        self._connections.rerun = spec.rerun
        self._exchanges = Exchanges(spec, self._running)

    def snapshot(self) -> Snapshot:
        in_flight, waiting = self._exchanges.counts
        return {
            "phase": "serving" if self._running else "idle",
            "waits_for": ["ExchangeEnded"] if in_flight else [],
            "running": list(self._running)[:MOST_NAMES],
            "requests_in_flight": in_flight,
            "requests_waiting": waiting,
        }

    def step(self, record: Record[GatewayInput]) -> Sequence[Decision]:
        event, connections = record.event, self._connections
        connections.now = record.clock
        match event:
            case CommandStarted():
                if not event.invocation.on_host:
                    self._running[event.command] = event.invocation
                if event.invocation.agent is not None:
                    connections.agent_has_started, connections.start_up_ends = True, math.inf
            case CommandExited():
                invocation = self._running.pop(event.command, None)
                if invocation and invocation.agent is not None:
                    return self._exchanges.agent_exited()
            case ConnectionRequested():
                return connections.request(event)
            case HostResolved():
                return connections.resolved(event)
            case LearningEnded():
                return connections.end_learning(event.complete)
            case ExchangeRequested():
                return self._exchanges.request(event)
            case ExchangeEnded():
                connections.start_up_ends = min(connections.start_up_ends, record.clock + START_UP)
                return self._exchanges.ended(event)
            case FleetBudgetNoticed():
                self._exchanges.spending.fleets = event
            case PriceFound():
                self._exchanges.spending.learn(event.model, event.tiers)
                return self._exchanges.admit()
            case AgentFinished():
                self._exchanges.spending.agent_finished(event.usage)
            case AbortRequested():
                self._exchanges.halt = event.failure
                return self._exchanges.admit()
            case PauseRequested():
                pass  # Its shell, which plays the record, also knows of the user's shell.
            case _:
                assert_never(event)
        return []
