"""The run's usage, as the Agent machine keeps it: one process after another.

- While a process runs, the total is partial, so a crash leaves it marked.
- The Gateway's count stands, unless the CLI admits to more: a request may have gone another way.
- After the exit, the verdict waits for open exchanges, the CLI's usage files, and prices.
"""

from msgspec.structs import replace

from sandreel.actors.agent.exchanges import SeenExchanges
from sandreel.actors.agent.meter import Meter
from sandreel.actors.agent.protocol import Traits
from sandreel.actors.agent.stream import Stream
from sandreel.events.agent import (
    PriceFound,
    PriceRequested,
    UsageRead,
    UsageReadRequested,
    UsageReported,
)
from sandreel.events.base import Event
from sandreel.events.gateway import ExchangeRequested
from sandreel.events.life import WarningRaised
from sandreel.events.spec import RunSpec
from sandreel.events.values import PriceTier, Usage


class Accounts:
    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._prices: dict[str, tuple[PriceTier, ...]] = {}
        self._asked: set[str] = set()
        self._before = self._total = spec.progress.usage
        self._meter, self.seen = Meter(), SeenExchanges(Meter())
        self._partial = self._reading = False

    def open(self, model: str | None, measured: bool) -> Meter:
        self._meter, self._partial = Meter(self._prices, model), measured
        self.seen = SeenExchanges(Meter(self._prices, model))
        return self._meter

    @property
    def usage(self) -> Usage:
        """Of the current process."""
        if self._spec.rerun:  # The counts in its answers were paid for by the original.
            return Usage(0, 0, 0, 0, 0.0)
        said = self._meter.by(self._spec.rules.prices)
        if not self._all_seen:
            return said.marked(self._partial)
        seen = self.seen.meter.by(self._spec.rules.prices)
        # The CLI's own cost may take in fees that a list of prices for tokens lacks.
        if not said.estimated and round(said.cost_usd or -1, 6) >= round(seen.cost_usd or 0, 6):
            cut_short = seen.unpriced and said.tokens < seen.tokens
            seen = replace(seen, cost_usd=said.cost_usd, estimated=False).marked(cut_short)
        return seen.marked(self._partial)

    @property
    def is_gated(self) -> bool:
        """Whether the current process's requests come through the Gateway."""
        return bool(self.seen.open) or self.seen.meter.calls > 0

    @property
    def _all_seen(self) -> bool:
        seen = self.seen.meter
        return seen.calls > 0 and seen.reported.tokens >= self._meter.reported.tokens

    @property
    def _models(self) -> dict[str, None]:
        return {} if self._spec.rules.prices else self._meter.models | self.seen.meter.models

    def expect(self, asked: ExchangeRequested) -> list[Event]:
        """The price is looked up at once, since under a budget the request waits for it."""
        self.seen.open[asked.exchange] = asked
        if not asked.model or asked.model in self._asked or self._spec.rules.prices:
            return []
        self._asked.add(asked.model)
        return [PriceRequested(asked.model)]

    def report(self) -> list[Event]:
        wanted = [model for model in self._needed if model not in self._asked]
        self._asked.update(wanted)
        found: list[Event] = [*map(PriceRequested, wanted)]
        if (total := self._before + self.usage) != self._total:
            self._total = total
            found.append(UsageReported(total))
        return found

    @property
    def _needed(self) -> list[str]:
        return [model for model in self._models if model not in self._prices]

    def learn(self, price: PriceFound) -> list[Event]:
        self._prices[price.model] = price.tiers
        self._meter.reprice()
        self.seen.meter.reprice()
        return self.report()

    def ask_for_files(self, agent: int, traits: Traits, stream: Stream) -> list[Event]:
        key = stream.usage_key() if traits.read_usage else None
        self._reading = key is not None
        return [] if key is None else [UsageReadRequested(agent, key)]

    def take_files(self, read: UsageRead, stream: Stream) -> list[Event]:
        self._reading = False
        stream.read_usage(read.lines or "")
        return self.report()

    @property
    def settled(self) -> bool:
        return not (self._reading or self._needed or self.seen.open)

    def close(self, told_all: bool) -> tuple[Usage, list[Event]]:
        """The process's usage. One that did not tell all may have been cut off in a request."""
        self._partial = self._partial and not (told_all or self._all_seen)
        usage, found = self.usage, self.report()
        for model in self._models:
            if not self._prices[model] and (usage.cost_usd is None or usage.partial):
                message = f"No price is known for {model}; give `prices` to have its cost counted."
                found.append(WarningRaised(message))
        self._before, self._meter, self._partial = self._total, Meter(), False
        self.seen = SeenExchanges(Meter())
        return usage, found
