"""A machine's long sequences, written as generators that yield decisions and wait for events.

A generator is as synchronous and repeatable as any other function. Its type names the machine's
inputs, so mypy refuses a script that waits for an event which its machine would never be given.
"""

from collections.abc import Generator
from typing import Generic, TypeAlias, TypeVar, cast, get_args

from sandreel.actors.machine import Input, Machine, UnexpectedEvent
from sandreel.events.base import Decision, E_co, Event, Request
from sandreel.events.catalog import REPLIES
from sandreel.events.life import StepFailed
from sandreel.events.values import Failure

T = TypeVar("T")
Reply = TypeVar("Reply", bound=Event)


class Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Await(Generic[E_co]):
    """What a script yields to wait for an event of these types, such as a reply to `request`."""

    def __init__(self, *types: type[E_co], request: Request[Event] | None = None) -> None:
        self.types, self.request = types, request

    def matches(self, event: Event) -> bool:
        if type(event) is StepFailed and event.request not in (None, type(self.request).__name__):
            return False
        return type(event) in self.types


Steps: TypeAlias = Generator[Decision | Await[Input], Input, T]
"""A script of a machine with these inputs, which returns a `T`."""
Asking: TypeAlias = Generator[Decision | Await[Reply | StepFailed], Event, Reply]


def ask(request: Request[Reply]) -> Asking[Reply]:
    """Return the request's one reply, which comes also after an abort, or raise `Failed`."""
    yield request
    types = cast("tuple[type[Reply | StepFailed], ...]", REPLIES[type(request)])
    reply = yield Await(*types, request=request)
    if isinstance(reply, StepFailed):
        raise Failed(reply.failure)
    return cast(Reply, reply)


class Player(Generic[Input]):
    """Steps a machine's scripts, one at a time.

    `replies` is the union of those inputs that come only when a script waits for them. The others
    may come at any time, such as a stop or the reply to another actor's request.
    """

    def __init__(self, machine: Machine[Input], replies: object = None) -> None:
        self._actor, self._takes = machine.actor, machine.takes
        self._replies = frozenset(get_args(replies))
        self._script: Steps[Input, None] | None = None
        self.awaited: Await[Input] | None = None

    @property
    def waits_for(self) -> list[str]:
        return [kind.__name__ for kind in self.awaited.types] if self.awaited else []

    def start(self, cause: Input, script: Steps[Input, None]) -> list[Decision]:
        if self.awaited:
            raise self._unexpected(cause)
        self._script = script
        return self._advance(None)

    def awaits(self, event: Input) -> bool:
        return self.awaited is not None and self.awaited.matches(event)

    def offer(self, event: Input) -> list[Decision]:
        if self.awaited and self.awaited.matches(event):
            return self._advance(event)
        if type(event) in self._replies:
            raise self._unexpected(event)
        return []

    def _unexpected(self, event: Event) -> UnexpectedEvent:
        name, awaited = type(event).__name__, " or ".join(self.waits_for) or "no reply"
        return UnexpectedEvent(f"the {self._actor} got {name} while it waits for {awaited}")

    def _advance(self, reply: Input | None) -> list[Decision]:
        assert self._script is not None
        decisions: list[Decision] = []
        self.awaited = None
        try:
            step = next(self._script) if reply is None else self._script.send(reply)
            while isinstance(step, Decision):
                decisions.append(step)
                step = next(self._script)
        except StopIteration:
            return decisions
        if not self._takes.issuperset(step.types):
            names = ", ".join(kind.__name__ for kind in step.types if kind not in self._takes)
            raise TypeError(f"the {self._actor} waits for {names}, which its inputs lack")
        self.awaited = step
        return decisions
