"""What usage costs, and whether a budget still allows more."""

import msgspec

from sandreel.events.spec import Budget, Prices
from sandreel.events.values import Failure, Usage

_UNITS = ("usd", "tokens")


def priced(usage: Usage, prices: Prices | None) -> Usage:
    """The user's prices replace the CLI's figure, which is wrong behind many gateways."""
    if prices is None or (usage.input_tokens is None and usage.output_tokens is None):
        return usage
    cost = sum(
        (tokens or 0) * (prices.input if price is None else price)
        for tokens, price in (
            (usage.input_tokens, prices.input),
            (usage.cache_read_tokens, prices.cache_read),
            (usage.cache_write_tokens, prices.cache_write),
            (usage.output_tokens, prices.output),
        )
    )
    return msgspec.structs.replace(usage, cost_usd=round(cost / 1e6, 9))


def left_of(budget: Budget, usage: Usage) -> Budget:
    return Budget(
        usd=None if budget.usd is None else round(budget.usd - (usage.cost_usd or 0), 9),
        tokens=None if budget.tokens is None else budget.tokens - usage.tokens,
    )


def overspent(budget: Budget, usage: Usage, whose: str) -> Failure | None:
    at_least = "at least " if usage.partial else ""
    if budget.usd is not None and (usage.cost_usd or 0) >= budget.usd:
        spent = f"{at_least or 'about ' * usage.estimated}${usage.cost_usd:g}"
        return _used_up(whose, "usd", f"has spent {spent} of its budget of ${budget.usd:g}")
    if budget.tokens is not None and usage.tokens >= budget.tokens:
        used = f"{at_least}{usage.tokens}"
        return _used_up(whose, "tokens", f"has used {used} tokens of its {budget.tokens}")
    return None


def is_spent(failure: Failure | None) -> bool:
    """Whether dollars or tokens ran out, so that a resume with more can go on with the work."""
    return failure is not None and failure.kind == "budget" and failure.data.get("limit") in _UNITS


def unkept(whose: str) -> Failure:
    message = (
        f"The {whose} cannot keep its budget in dollars, since a model with no known price was "
        "used; give `prices`, or a budget in tokens."
    )
    return Failure("budget", message, data={"unpriced": True})


def out_of_time(budget: Budget, whose: str) -> Failure:
    return _used_up(whose, "seconds", f"has used up its budget of {budget.seconds:g} s")


def _used_up(whose: str, limit: str, words: str) -> Failure:
    return Failure("budget", f"The {whose} {words}.", data={"owner": whose, "limit": limit})
