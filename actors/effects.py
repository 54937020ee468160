"""Carry out a request in the world, and post exactly one fact in reply."""

from collections.abc import Awaitable, Callable

from sandreel.actors.errors import SandboxError, SandreelError, describe_os_error, first_cause
from sandreel.actors.runtime import Bus
from sandreel.events.base import Event, Fact, Record
from sandreel.events.life import StepFailed
from sandreel.events.values import Failure


def failure_of(error: Exception) -> Failure:
    """The world's faults become failures. Anything else is a bug, and is raised again."""
    cause = first_cause(error)
    if isinstance(cause, SandboxError):
        return Failure("sandbox", str(cause), final=cause.final)
    if isinstance(cause, SandreelError):
        return Failure("workspace", str(cause))
    if isinstance(cause, OSError):
        return Failure("workspace", describe_os_error(cause))
    raise error


async def answer(
    bus: Bus, actor: str, request: Record[Event], work: Callable[[], Awaitable[Fact]]
) -> None:
    await bus.durable()
    try:
        fact = await work()
    except Exception as error:
        fact = StepFailed(failure_of(error))
    bus.reply(actor, request, fact)
