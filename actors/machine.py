"""The pure half of an actor: events in, decisions out, with no I/O, clock or randomness."""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeAlias, TypeGuard, TypeVar, get_args

from msgspec.structs import asdict

from sandreel.events.base import Event, Record, TimerFired
from sandreel.events.values import Usage

Input = TypeVar("Input", bound=Event)
Snapshot: TypeAlias = dict[str, Any]
MOST_NAMES = 20
"""Of any list in a snapshot."""


class UnexpectedEvent(RuntimeError):
    """A machine was given an event that it cannot take, and its state is as it was."""


class Machine(Generic[Input]):
    actor: ClassVar[str]
    takes: ClassVar[frozenset[type[Event]]]
    """The types in its `Input`."""

    deadline: float | None = None
    """When it next wants waking, on the log's clock."""

    def __init_subclass__(cls) -> None:
        for base in vars(cls).get("__orig_bases__", ()):
            (inputs,) = get_args(base)
            cls.takes = frozenset(get_args(inputs) or [inputs])

    def step(self, record: Record[Input]) -> Sequence[Event]:
        """The decisions that follow, in order. Any other event among them is only for observers."""
        raise NotImplementedError

    def snapshot(self) -> Snapshot:
        """Its state as JSON values, for the debugger. It has at least `phase` and `waits_for`."""
        raise NotImplementedError

    def take(self, record: Record[Input]) -> Sequence[Event]:
        """Step, unless this is the timer of a deadline that has moved since."""
        event: Event = record.event
        if type(event) not in self.takes:
            raise UnexpectedEvent(f"the {self.actor} does not take {type(event).__name__}")
        if type(event) is TimerFired and event.deadline != self.deadline:
            return ()
        return self.step(record)

    def wants(self, record: Record[Event]) -> TypeGuard[Record[Input]]:
        kind = type(record.event)
        return kind in self.takes and (kind is not TimerFired or record.actor == self.actor)


def usage_snapshot(usage: Usage) -> Snapshot:
    return {key: one for key, one in asdict(usage).items() if one is not None and one is not False}
