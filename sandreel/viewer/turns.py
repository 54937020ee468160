"""The model's turns, each with what it used.

They are the exchanges that the Gateway metered. Where it saw none, they are what the CLI's stream
reports: one for each request, or else for each rise of its running total.
"""

from typing import Any

import msgspec

from sandreel.actors.agent.meter import Meter, call_of
from sandreel.actors.agent.protocol import Metered, ModelCall, Spent
from sandreel.events import agent, gateway, life, rerun
from sandreel.events.base import Event
from sandreel.events.spec import Prices
from sandreel.events.values import PriceTier, Usage
from sandreel.replay.model.fold import difference


class Turn(msgspec.Struct, gc=False):
    """`number` counts from 1 in each iteration, as `rerun --until` does.

    A request that offers no tools, as for a title, has none. `call` is None until usage is known.
    """

    model: str | None
    iteration: int
    number: int | None = None
    call: ModelCall | None = None
    problem: str | None = None


class Turns:
    def __init__(self) -> None:
        self._prices: dict[str, tuple[PriceTier, ...]] = {}
        self._own_prices: Prices | None = None
        self._asked: dict[int, tuple[gateway.ExchangeRequested, Turn]] = {}
        self._reported: dict[str, Turn] = {}
        self._total = Usage()
        self._gated = False
        self._iteration = self._count = 0

    def see(self, event: Event) -> Turn | None:
        """The turn that this event begins, if any."""
        match event:
            case life.RunStarted(spec=spec):
                self._own_prices = spec.rules.prices
            case life.IterationStarted(iteration=iteration) if iteration != self._iteration:
                self._iteration, self._count = iteration, 0
            case agent.AgentRequested():
                self._reported, self._total, self._gated = {}, Usage(), False
            case agent.PriceFound(model, tiers):
                self._prices[model] = tiers
            case gateway.ExchangeRequested(model=str()):
                self._gated = True
                self._asked[event.exchange] = event, Turn(event.model, self._iteration)
                return self._asked[event.exchange][1]
            case rerun.AnswerServed() if event.exchange in self._asked:
                self._asked[event.exchange][1].number = event.turn
            case gateway.ExchangeRefused() if event.exchange in self._asked:
                self._asked.pop(event.exchange)[1].problem = "refused by the Gateway"
            case gateway.ExchangeEnded() if event.exchange in self._asked:
                self._end(*self._asked.pop(event.exchange), event)
        return None

    def _end(
        self, asked: gateway.ExchangeRequested, turn: Turn, ended: gateway.ExchangeEnded
    ) -> None:
        turn.call = call_of(asked, ended.metered) if ended.metered else None
        if ended.status != 200:
            turn.problem = f"status {ended.status}" if ended.status else "no answer"
        elif ended.error:
            turn.problem = "cut short"
        elif asked.own_tools and turn.number is None:
            turn.number = self._next()

    def take(self, report: Metered, model: str | None) -> Turn | None:
        """The turn that this report of the CLI's tells of for the first time, if any."""
        model = report.model or model
        if self._gated:
            return None
        if isinstance(report, Spent):
            added, self._total = difference(report.usage, self._total), report.usage
            # After reports of single requests, a total only adds them up.
            if self._reported or not any(added.amounts):
                return None
            return Turn(model, self._iteration, self._next(), ModelCall("total", model, added))
        call = msgspec.structs.replace(report, model=model)
        if known := self._reported.get(report.id):
            known.call = call
            return None
        self._reported[report.id] = Turn(model, self._iteration, self._next(), call)
        return self._reported[report.id]

    def _next(self) -> int:
        self._count += 1
        return self._count

    def shown(self, turn: Turn) -> dict[str, Any]:
        """It is priced only now, since the log may have the price after the turn."""
        meter = Meter(self._prices)
        if turn.call:
            meter.take(turn.call)
        usage = meter.by(self._own_prices) if turn.call else Usage()
        return {"number": turn.number, "model": turn.model, "problem": turn.problem, "usage": usage}
