"""The original's exchanges with its model, however they were recorded."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sandreel.actors.gateway.answers import Json
from sandreel.actors.gateway.playback.messages import Call, Tail


@dataclass(eq=False, kw_only=True)
class Exchange:
    """The bulk is read only when it is needed, since a night's record may not fit in memory."""

    key: str
    tail: Callable[[], Tail]
    events: Callable[[], list[Json]]
    calls: list[Call] = field(default_factory=list)
    """Those that the answer makes."""
    depth: int | None = None
    """How many messages the request has."""
    side: bool = False
    """It offers no tools."""
    counts_tokens: bool = False
    status: int = 200
    asked_at: float = 0
    answered_at: float = 0
    turn: int | None = None
    """Only a whole answer to a request with tools has one."""
