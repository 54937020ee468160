"""A program that prints the list price of the model named on stdin, from genai-prices' own copy.

It runs apart, since loading that package takes tens of megabytes and holds the interpreter for
long enough to stall other runs.
"""

import json
import sys
from contextlib import suppress
from typing import Any

import genai_prices
from genai_prices.types import ModelPrice, TieredPrices

# Each of our prices, and theirs in the order of preference.
_KEYS = {
    "input": ("input_mtok",),
    "output": ("output_mtok",),
    "cache_read": ("cache_read_mtok", "input_mtok"),
    "cache_write": ("cache_write_mtok", "input_mtok"),
    "cache_write_1h": ("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
}


def _find(model: str) -> ModelPrice | None:
    provider, _, rest = model.partition("/")
    ways = [(rest, provider)] if rest else []
    # Bedrock's names, such as us.anthropic.claude-sonnet-4-5, have prices of their own.
    ways.append((model, "aws") if "anthropic." in model else (model.rpartition("/")[2], ""))
    for name, seller in ways:
        with suppress(LookupError):
            usage = genai_prices.Usage(input_tokens=0)
            return genai_prices.calc_price(usage, name, provider_id=seller or None).model_price
    return None


def _rate(price: Any, above: int) -> float:
    if not isinstance(price, TieredPrices):
        return float(price)
    return float([price.base, *(tier.price for tier in price.tiers if tier.start <= above)][-1])


def tiers_of(model: str) -> list[dict[str, float]]:
    found = _find(model)
    known = {key: price for key, price in vars(found).items() if price is not None} if found else {}
    if not {"input_mtok", "output_mtok"} <= known.keys():
        return []
    prices = {ours: next(known[k] for k in keys if k in known) for ours, keys in _KEYS.items()}
    tiered = (price for price in prices.values() if isinstance(price, TieredPrices))
    starts = sorted({0, *(tier.start for price in tiered for tier in price.tiers)})
    return [
        {"above": above, **{name: _rate(price, above) for name, price in prices.items()}}
        for above in starts
    ]


if __name__ == "__main__":
    name = json.load(sys.stdin)
    source = f"genai-prices {genai_prices.__version__}"
    json.dump({"model": name, "tiers": tiers_of(name), "source": source}, sys.stdout)
