"""The pure half of an actor: events in, decisions out, with no I/O, clock or randomness."""

from collections.abc import Generator, Sequence
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from sandreel.events.base import Decision, Event, Record, TimerFired

Input = TypeVar("Input", bound=Event)
T = TypeVar("T")


class Machine(Generic[Input]):
    actor: ClassVar[str]
    takes: ClassVar[tuple[type[Event], ...]]

    deadline: float | None = None
    """When it next wants waking, on the log's clock."""

    def step(self, record: Record[Input]) -> Sequence[Event]:
        """The decisions that follow, in order. Any other event among them is only for observers."""
        raise NotImplementedError

    def take(self, record: Record[Input]) -> Sequence[Event]:
        """Step, unless this is the timer of a deadline that has moved since."""
        event: Event = record.event
        if type(event) is TimerFired and event.deadline != self.deadline:
            return ()
        return self.step(record)

    def wants(self, record: Record[Event]) -> bool:
        if isinstance(record.event, TimerFired):
            return record.actor == self.actor
        return isinstance(record.event, self.takes)


class Await:
    """What a script yields to wait for an event of one of these types."""

    def __init__(self, *types: type[Event]) -> None:
        self.types = types


Script: TypeAlias = Generator[Decision | Await, Any, T]
"""A sequence of steps, written as a generator: it yields decisions, and `Await`s the replies."""


class Player:
    """Steps a script. A generator is as synchronous and repeatable as any other function."""

    def __init__(self) -> None:
        self._script: Script[None] | None = None
        self._awaited: tuple[type[Event], ...] = ()

    def start(self, script: Script[None]) -> list[Decision]:
        if self._awaited:
            names = " or ".join(kind.__name__ for kind in self._awaited)
            raise RuntimeError(f"a new request came while waiting for {names}")
        self._script = script
        return self._advance(None)

    def awaits(self, event: Event) -> bool:
        return isinstance(event, self._awaited)

    def offer(self, event: Event) -> list[Decision]:
        return self._advance(event) if isinstance(event, self._awaited) else []

    def _advance(self, reply: Event | None) -> list[Decision]:
        assert self._script is not None
        decisions: list[Decision] = []
        self._awaited = ()
        try:
            step = self._script.send(reply)
            while isinstance(step, Decision):
                decisions.append(step)
                step = next(self._script)
            self._awaited = step.types
        except StopIteration:
            pass
        return decisions
