"""What every event and every line of a log has."""

from datetime import datetime
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

import msgspec

VERSION = "0.2.0"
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


E_co = TypeVar("E_co", bound=Event, covariant=True)


class Request(Decision, Generic[E_co], frozen=True):
    """A decision that gets exactly one reply, of the type in brackets.

    A reply that is a fact comes from the world, so `StepFailed` may come in its place.
    """


class UnknownEvent(Event, frozen=True):
    """Stands for a line of a type that this version does not know."""

    name: str


class Record(msgspec.Struct, Generic[E_co], frozen=True):
    """An event with its place in the log.

    `clock` is monotonic, in seconds since the log began. `cause` is the `seq` of the event that
    led to a decision, and `reply_to` that of the request which a fact answers.
    """

    seq: int
    time: datetime
    clock: float
    actor: str
    event: E_co
    cause: int | None = None
    reply_to: int | None = None

    def envelope(self) -> dict[str, Any]:
        """All but the event, less what is null."""
        head = {"seq": self.seq, "time": self.time, "clock": self.clock, "actor": self.actor}
        if self.cause is not None:
            head["cause"] = self.cause
        if self.reply_to is not None:
            head["reply_to"] = self.reply_to
        return head

    def as_dict(self) -> dict[str, Any]:
        """The record as flat JSON values, as in the log but for the chain."""
        head: dict[str, Any] = msgspec.to_builtins(self.envelope())
        head.update(msgspec.to_builtins(self.event))
        return head


class TimerFired(Fact, frozen=True):
    """An actor's deadline passed. The actor ignores this if its deadline has moved since."""

    deadline: float


class PauseNoticed(Fact, frozen=True):
    """Sandreel itself stood still for this long, as when it was frozen. Timeouts leave that out."""

    seconds: float
