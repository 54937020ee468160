"""A run's keys, which stay in this process, and what its agents get in their place."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from sandreel.events.access import Route

SHORTEST_KEY = 16
"""A shorter one is a dummy, whose text others may have by chance."""


@dataclass(frozen=True)
class HeldRoute:
    route: Route
    keys: Mapping[str, str] = field(repr=False)
    url_in_arguments: bool = False
    token: str = field(default_factory=lambda: secrets.token_hex(12), repr=False)
    """It is in the route's URL, so that no other run or user of this machine can use the route."""
    suffix: str = field(default_factory=lambda: secrets.token_hex(12), repr=False)

    @property
    def placeholders(self) -> dict[str, str]:
        """One for each variable, since that decides in which header a CLI sends it."""
        return {name: f"sandreel-placeholder-{n}-{self.suffix}" for n, name in enumerate(self.keys)}

    def url(self, port: int) -> str:
        return f"http://127.0.0.1:{port}/{self.token}"

    def masked(self, data: bytes) -> bytes:
        """Of the same length, which a header may have promised."""
        for key in map(str.strip, self.keys.values()):
            if len(key) >= SHORTEST_KEY:
                data = data.replace(key.encode(), b"*" * len(key))
        return data
