"""What every event and every line of a log has."""

from datetime import datetime
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

import msgspec

VERSION = "0.2.0.dev0"
FORMAT = 1
"""The version of the log's format, stated in its first line."""
REVISION = 2
"""The revision of the rules that the machines follow. Raise it when they decide otherwise."""

WORDING = "wording"
Prose: TypeAlias = Annotated[str, WORDING]
"""Words for a person or an agent. Replay does not compare them, so they may be reworded freely."""


class Event(msgspec.Struct, frozen=True, tag=True, tag_field="type"):
    """One step. It is appended to the log once, and is also the message between actors."""


class Fact(Event, frozen=True):
    """Something that came from the world. Replay takes it as given."""


class Decision(Event, frozen=True):
    """Something that a machine concluded. Replay computes it again."""


class UnknownEvent(Event, frozen=True):
    """Stands for a line of a type that this version does not know."""

    name: str


E_co = TypeVar("E_co", bound=Event, covariant=True)


class Record(msgspec.Struct, Generic[E_co], frozen=True):
    """An event with its place in the log.

    `clock` is monotonic, in seconds since the log began. `cause` is the `seq` of the event that
    led to a decision.
    """

    seq: int
    time: datetime
    clock: float
    actor: str
    event: E_co
    cause: int | None = None

    def as_dict(self) -> dict[str, Any]:
        """The record as flat JSON values, as in the log but for the chain."""
        head = {"seq": self.seq, "time": self.time, "clock": self.clock, "actor": self.actor}
        if self.cause is not None:
            head["cause"] = self.cause
        flat: dict[str, Any] = msgspec.to_builtins(head) | msgspec.to_builtins(self.event)
        return flat


class TimerFired(Fact, frozen=True):
    """An actor's deadline passed. The actor ignores this if its deadline has moved since."""

    deadline: float


class PauseNoticed(Fact, frozen=True):
    """Sandreel itself stood still for this long, as when it was frozen. Timeouts leave that out."""

    seconds: float
