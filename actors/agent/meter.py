"""What one agent process has used, and what that cost.

A cost is the first of these that there is: by the user's prices, the CLI's own figure, an estimate
from the model's list price.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from sandreel.actors.agent.protocol import Metered, ModelCall, Spent
from sandreel.actors.budget import priced
from sandreel.events.gateway import ExchangeRequested, TokenCount
from sandreel.events.spec import Prices
from sandreel.events.values import PriceTier, Usage

PriceList = Mapping[str, tuple[PriceTier, ...]]
MOST_CALLS = 10_000
"""Older calls stay in the sum, but can no longer be corrected."""
MOST_MODELS = 20
_TOTAL = ""
"""The id under which the last `Spent` is kept among the calls."""


def call_of(asked: ExchangeRequested, metered: TokenCount) -> ModelCall:
    return ModelCall(str(asked.exchange), asked.model, metered.usage, metered.cache_write_1h_tokens)


def list_cost(call: ModelCall, tiers: tuple[PriceTier, ...]) -> float:
    fresh, read, written, output = (count or 0 for count in call.usage.amounts[:4])
    # A total is of many requests, so it does not tell how long any of them was.
    length = 0 if call.id == _TOTAL else fresh + read + written
    tier = next((one for one in reversed(tiers) if length > one.above), tiers[0])
    for_an_hour = min(call.cache_write_1h_tokens, written)
    millionths: float = (
        fresh * tier.input
        + read * tier.cache_read
        + (written - for_an_hour) * tier.cache_write
        + for_an_hour * tier.cache_write_1h
        + output * tier.output
    )
    return millionths / 1e6


class Meter:
    def __init__(self, prices: PriceList | None = None, model: str | None = None) -> None:
        """`model` stands in where the stream names none."""
        self._prices, self._model = {} if prices is None else prices, model
        self.changes = 0
        self.calls = 0
        """How many requests it has heard of, one by one."""
        self._start_again()

    def _start_again(self) -> None:
        self.reported = Usage()
        """The sum of what the CLI has said, with no estimate."""
        self.models: dict[str, None] = {}
        """Those that have tokens for which the CLI gave no cost."""
        self._calls: dict[str, tuple[ModelCall, float | None]] = {}
        self._estimate = 0.0
        self._estimated = self._unpriced = 0

    def take(self, item: Metered) -> None:
        self.changes += 1
        if isinstance(item, Spent):
            self._start_again()
            item = ModelCall(_TOTAL, item.model, item.usage)
        elif item.id not in self._calls:
            self.calls += 1
        elif (known := self._calls[item.id][0].usage.output_tokens or 0) > (
            item.usage.output_tokens or 0
        ):
            item = replace(item, usage=replace(item.usage, output_tokens=known))
        if not item.model:
            item = replace(item, model=self._model)
        if item.model and item.usage.unpriced and len(self.models) < MOST_MODELS:
            self.models[item.model] = None
        self._put(item)
        if len(self._calls) > MOST_CALLS:
            self._calls = dict(list(self._calls.items())[MOST_CALLS // 2 :])

    def reprice(self) -> None:
        for call, estimate in list(self._calls.values()):
            if estimate is None:
                self._put(call)

    def _put(self, call: ModelCall) -> None:
        partial = self.reported.partial or call.usage.partial
        if earlier := self._calls.get(call.id):
            self.reported -= earlier[0].usage
            self._count(*earlier, sign=-1)
        tiers = self._prices.get(call.model or "") if call.usage.unpriced else None
        self._calls[call.id] = call, list_cost(call, tiers) if tiers else None
        self.reported = replace(self.reported + call.usage, partial=partial)
        self._count(*self._calls[call.id], sign=1)

    def _count(self, call: ModelCall, estimate: float | None, sign: int) -> None:
        if estimate is not None:
            self._estimate += sign * estimate
            self._estimated += sign
        elif call.usage.unpriced:
            self._unpriced += sign

    @property
    def usage(self) -> Usage:
        usage = self.reported
        if self._estimated:
            cost = round((usage.cost_usd or 0) + self._estimate, 9)
            usage = replace(usage, cost_usd=cost, estimated=True)
        return usage.marked(partial=self._unpriced > 0 and usage.cost_usd is not None)

    def by(self, own: Prices | None) -> Usage:
        """At the user's own prices, if there are any."""
        return priced(self.reported, own) if own else self.usage
