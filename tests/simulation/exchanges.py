"""An agent asks its model through the Gateway, and the rule of the hard cap."""

import itertools

from sandreel.events import gateway
from sandreel.events.values import Usage
from tests.simulation import checks

TOKENS, USD = 100, 0.1
"""Of each request, at the simulation's price."""


class Exchanges:
    def __init__(self, run):
        self._run, self._world = run, run.world
        self._numbers = itertools.count(1)
        self._in_flight, self._undecided, self._refused = set(), set(), set()
        self._answered = []
        """The line at which each answer of this log had ended."""

    def ask(self, process):
        """Some requests side by side, as from subagents. Returns whether all were answered."""
        run = self._run
        if not run.spec.gateway.base_urls(run.agent_request.agent):
            return True
        numbers = {next(self._numbers) for _ in range(self._world.pick(1, 1, 4))}
        self._undecided |= numbers
        for number in sorted(numbers):
            asked = gateway.ExchangeRequested(
                number, 0, "POST", "/v1/messages", TOKENS, "m", longest_answer=1
            )
            run.log.post("gateway", asked)
        for _ in range(1000):
            if run.log.crashed or not numbers & (self._undecided | self._in_flight):
                return not numbers & self._refused
            yield from process.sleep(0.05)
        return checks.fail("does not hang", "a request to the model is never decided")

    def carry_out(self, record):
        event = record.event
        if type(event) is gateway.ExchangeRefused:
            self._undecided.discard(event.exchange)
            self._refused.add(event.exchange)
        elif type(event) is gateway.ExchangeAllowed:
            self._undecided.discard(event.exchange)
            self._in_flight.add(event.exchange)
            self._check_the_cap(record)
            self._run.task.most_tokens += TOKENS
            self._run.task.most_usd += USD
            self._world.clock.spawn(self._answer(event.exchange))

    def _check_the_cap(self, allowed):
        """The last request may overshoot. All before it must have left something."""
        spec = self._run.spec
        before = sum(seq <= allowed.cause for seq in self._answered) + len(self._in_flight) - 1
        budget, earlier = spec.rules.budget, spec.progress.usage
        if budget.tokens and earlier.tokens + before * TOKENS >= budget.tokens:
            checks.fail("no false start", f"a request passes after {before} others")
        if budget.usd and round((earlier.cost_usd or 0) + before * USD, 6) >= budget.usd:
            checks.fail("no false start", f"a request passes after {before} others")

    def _answer(self, number):
        yield self._world.pick(0.001, 0.1, 0.3)
        self._in_flight.remove(number)
        metered = gateway.TokenCount(Usage(TOKENS, 0, 0, 0))
        self._run.log.post("gateway", gateway.ExchangeEnded(number, 200, metered=metered))
        self._answered.append(len(self._run.log.lines))
