"""Which requests to the model may pass. Each gets one decision, at once or later."""

from sandreel.actors.gateway.dialects import dialect_of
from sandreel.events.base import Decision
from sandreel.events.commands import Invocation
from sandreel.events.gateway import (
    ExchangeAllowed,
    ExchangeEnded,
    ExchangeRefused,
    ExchangeRequested,
)
from sandreel.events.life import WarningRaised
from sandreel.events.spec import RunSpec

# Every CLI gives up at once on this status, and shows the message.
FINAL = 400


class Exchanges:
    def __init__(self, spec: RunSpec, running: dict[str, Invocation]) -> None:
        self._gateway, self._running = spec.gateway, running
        self._warned = False

    def request(self, asked: ExchangeRequested) -> list[Decision]:
        if refused := self._objection(asked):
            if refused.reason != "hosted_tools" or self._warned:
                return [refused]
            self._warned = True
            return [refused, WarningRaised(refused.message)]
        withheld = asked.hosted_tools if self._gateway.confined else ()
        return [ExchangeAllowed(asked.exchange, dialect_of(asked.method, asked.path), withheld)]

    def ended(self, ended: ExchangeEnded) -> list[Decision]:
        return []

    def _objection(self, asked: ExchangeRequested) -> ExchangeRefused | None:
        route, number = self._gateway.routes[asked.route], asked.exchange
        if all(one.agent != route.agent for one in self._running.values()):
            message = "The Gateway passes a request only while its agent runs."
            return ExchangeRefused(number, "no_agent", 403, message)
        if not dialect_of(asked.method, asked.path):
            message = f"The Gateway passes only requests to the model, not {asked.path}."
            return ExchangeRefused(number, "path", 403, message)
        if not asked.readable:
            message = "The Gateway passes only a request whose body is a plain JSON object."
            return ExchangeRefused(number, "unreadable", FINAL, message)
        # Without its only tool, the model would make the search's results up.
        if self._gateway.confined and asked.hosted_tools and not asked.own_tools:
            message = (
                f"The Gateway withheld the provider's {asked.hosted_tools[0]} tool, which can "
                "reach any host. To allow it, set the sandbox's `network` to true."
            )
            return ExchangeRefused(number, "hosted_tools", FINAL, message)
        return None
