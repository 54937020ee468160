"""The hard cap: whether the budget allows one more request to the model.

A request passes only while something is left, so the last one may overshoot. A second one passes
beside it only if all that are in flight could run to their longest and still fit.
"""

from sandreel.actors.agent.meter import Meter, call_of, list_cost
from sandreel.actors.budget import overspent, priced
from sandreel.events.gateway import ExchangeRequested, TokenCount
from sandreel.events.life import FleetBudgetNoticed
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure, PriceTier, Usage

LONGEST_ANSWER = 128_000
"""Tokens, for a request that sets no limit of its own."""


class Spending:
    def __init__(self, spec: RunSpec) -> None:
        self._own, self._own_prices = spec.rules.budget, spec.rules.prices
        self.fleets = FleetBudgetNoticed()
        self.prices: dict[str, tuple[PriceTier, ...]] = {}
        self._before, self._meter = spec.progress.usage, Meter(self.prices)

    def count(self, asked: ExchangeRequested, metered: TokenCount) -> None:
        self._meter.take(call_of(asked, metered))

    def agent_finished(self, usage: Usage) -> None:
        """Its usage takes the place of our count, since an agent may not have come through us."""
        self._before, self._meter = self._before + usage, Meter(self.prices)

    def learn(self, model: str, tiers: tuple[PriceTier, ...]) -> None:
        self.prices[model] = tiers
        self._meter.reprice()

    @property
    def needs_prices(self) -> bool:
        in_dollars = self._own.usd is not None or self.fleets.allowance.usd is not None
        return in_dollars and not self._own_prices

    @property
    def _spent(self) -> Usage:
        return self._before + self._meter.by(self._own_prices)

    def objection(self, asked: ExchangeRequested) -> Failure | None:
        if self.needs_prices and not self.prices.get(asked.model or ""):
            message = (
                f"No price is known for the model {asked.model}, so it was not called under a "
                "budget in dollars; give `prices`, or a budget in tokens."
            )
            return Failure("budget", message, data={"unpriced": True})
        if spent := overspent(self._own, self._spent, "run"):
            return spent
        if spent := overspent(self.fleets.allowance, self._spent, "fleet"):
            return Failure("budget", "The fleet has spent its budget.", data=spent.data)
        return None

    def has_room_for(self, requests: list[ExchangeRequested]) -> bool:
        """The fleet's other runs have requests in flight too, so each counts on its share only."""
        most = sum(map(self._most, requests), Usage())
        shares = (self._own, 1), (self.fleets.allowance, self.fleets.runs)
        return not any(overspent(cap, sum([most] * n, self._spent), "run") for cap, n in shares)

    def _most(self, asked: ExchangeRequested) -> Usage:
        """No token is shorter than a byte, and writing to the cache is the dearest input."""
        usage = Usage(0, 0, asked.size, asked.longest_answer or LONGEST_ANSWER)
        if tiers := self.prices.get(asked.model or ""):
            cost = list_cost(call_of(asked, TokenCount(usage, asked.size)), tiers)
            usage += Usage(cost_usd=cost)
        return priced(usage, self._own_prices)
