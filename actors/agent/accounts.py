"""The run's usage, as the Agent machine keeps it: one process after another.

- While a process runs, the total is partial, so a crash leaves it marked.
- After the exit, the verdict waits for the CLI's usage files, and for the prices that it needs.
"""

from sandreel.actors.agent.meter import Meter
from sandreel.actors.agent.protocol import Traits
from sandreel.actors.agent.stream import Stream
from sandreel.actors.budget import priced
from sandreel.events.agent import (
    PriceFound,
    PriceRequested,
    UsageRead,
    UsageReadRequested,
    UsageReported,
)
from sandreel.events.base import Event
from sandreel.events.life import WarningRaised
from sandreel.events.spec import RunSpec
from sandreel.events.values import PriceTier, Usage


class Accounts:
    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._prices: dict[str, tuple[PriceTier, ...]] = {}
        self._asked: set[str] = set()
        self._before = self._total = spec.progress.usage
        self._meter = Meter()
        self._partial = self._reading = False

    def open(self, model: str | None, measured: bool) -> Meter:
        self._meter, self._partial = Meter(self._prices, model), measured
        return self._meter

    @property
    def usage(self) -> Usage:
        """Of the current process."""
        meter, own = self._meter, self._spec.rules.prices
        return (priced(meter.reported, own) if own else meter.usage).marked(self._partial)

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
        if self._spec.rules.prices:
            return []
        return [model for model in self._meter.models if model not in self._prices]

    def learn(self, price: PriceFound) -> list[Event]:
        self._prices[price.model] = price.tiers
        self._meter.reprice()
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
        return not (self._reading or self._needed)

    def close(self, told_all: bool) -> tuple[Usage, list[Event]]:
        """The process's usage. One that did not tell all may have been cut off in a request."""
        self._partial = self._partial and not told_all
        usage, found = self.usage, self.report()
        for model in () if self._spec.rules.prices else self._meter.models:
            if not self._prices[model]:
                message = f"No price is known for {model}; give `prices` to have its cost counted."
                found.append(WarningRaised(message))
        self._before, self._meter, self._partial = self._total, Meter(), False
        return usage, found
