"""Which requests to the model may pass. Each gets one decision, at once or later."""

from sandreel.actors.gateway import file_links
from sandreel.actors.gateway.dialects import dialect_of, is_free
from sandreel.actors.gateway.spending import Spending
from sandreel.events.base import Decision
from sandreel.events.commands import Invocation
from sandreel.events.gateway import (
    ExchangeAllowed,
    ExchangeCut,
    ExchangeEnded,
    ExchangeRefused,
    ExchangeRequested,
)
from sandreel.events.life import WarningRaised
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure

# Every CLI gives up at once on this status, and shows the message.
FINAL = 400


class Exchanges:
    def __init__(self, spec: RunSpec, running: dict[str, Invocation]) -> None:
        self._gateway, self._running = spec.gateway, running
        self._warned = self._unrecorded = False
        self.spending = Spending(spec)
        self.halt: Failure | None = None
        self._waiting: dict[int, ExchangeRequested] = {}
        self._in_flight: dict[int, ExchangeRequested] = {}

    @property
    def counts(self) -> tuple[int, int]:
        """How many requests are in flight, and how many wait."""
        return len(self._in_flight), len(self._waiting)

    def request(self, asked: ExchangeRequested) -> list[Decision]:
        if refused := self._objection(asked):
            if refused.reason != "hosted_tools" or self._warned:
                return [refused]
            self._warned = True
            return [refused, WarningRaised(refused.message)]
        if is_free(asked.path):
            return [self._allow(asked)]
        self._waiting[asked.exchange] = asked
        return self.admit()

    def admit(self) -> list[Decision]:
        """Decide on the requests that wait, in order, as far as that can be done now."""
        spending, decisions = self.spending, list[Decision]()
        for number, asked in list(self._waiting.items()):
            if spending.needs_prices and asked.model and asked.model not in spending.prices:
                break  # The Agent has asked for it.
            paid = [one for one in self._in_flight.values() if not is_free(one.path)]
            if failure := self.halt or spending.objection(asked):
                decisions.append(
                    ExchangeRefused(number, failure.kind, FINAL, failure.message, failure)
                )
            elif paid and not spending.has_room_for([*paid, asked]):
                break
            else:
                decisions.append(self._allow(asked))
            del self._waiting[number]
        return decisions

    def ended(self, ended: ExchangeEnded) -> list[Decision]:
        self._waiting.pop(ended.exchange, None)
        if (asked := self._in_flight.pop(ended.exchange, None)) and ended.metered:
            self.spending.count(asked, ended.metered)
        decisions = self.admit()
        if ended.unrecorded and not self._unrecorded:
            self._unrecorded = True
            message = f"The model's answers are no longer recorded: {ended.unrecorded}."
            decisions.append(WarningRaised(message))
        return decisions

    def agent_exited(self) -> list[Decision]:
        waiting, self._waiting = self._waiting.values(), {}
        refused = filter(None, map(self._objection, waiting))
        return [*refused, *map(ExchangeCut, self._in_flight)]

    def _allow(self, asked: ExchangeRequested) -> ExchangeAllowed:
        self._in_flight[asked.exchange] = asked
        withheld = asked.hosted_tools if self._gateway.confined else ()
        return ExchangeAllowed(asked.exchange, dialect_of(asked.method, asked.path), withheld)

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
        # Without its only tool, the model would make the search's results up. A link is no such
        # tool: it stays in the conversation, which is sent without tools when it is summarised.
        hosted = [name for name in asked.hosted_tools if name != file_links.NAME]
        if self._gateway.confined and hosted and not asked.own_tools:
            message = (
                f"The Gateway withheld the provider's {hosted[0]} tool, which can "
                "reach any host. To allow it, set the sandbox's `network` to true."
            )
            return ExchangeRefused(number, "hosted_tools", FINAL, message)
        return None
