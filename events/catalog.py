"""Every type that a log can hold, by topic and by name, and the replies to each request."""

from types import ModuleType, SimpleNamespace, UnionType
from typing import get_args, get_type_hints

from msgspec.structs import replace

from sandreel.events import (
    agent,
    base,
    checks,
    commands,
    fleet,
    gateway,
    landing,
    life,
    pull_requests,
    queue,
    rerun,
    shells,
    tasks,
    workspace,
)
from sandreel.events.base import Decision, Event, Fact, Request
from sandreel.events.life import StepFailed

TOPICS = (
    life,
    workspace,
    commands,
    shells,
    agent,
    gateway,
    landing,
    pull_requests,
    checks,
    rerun,
    fleet,
    queue,
    tasks,
    base,
)


def logged_types(topic: ModuleType) -> list[type[Event]]:
    return [
        kind
        for kind in vars(topic).values()
        if isinstance(kind, type)
        and kind.__module__ == topic.__name__
        and kind.__base__ in (Fact, Decision, Request)
        and kind is not Request
    ]


EVENT_TYPES = {kind.__name__: kind for topic in TOPICS for kind in logged_types(topic)}


def _declared_replies(request: type[Event]) -> tuple[type[Event], ...]:
    (declared,) = get_args(vars(request)["__orig_bases__"][0])
    holder = SimpleNamespace(__annotations__={"reply": declared})
    reply = get_type_hints(holder, dict(EVENT_TYPES))["reply"]
    replies = get_args(reply) if isinstance(reply, UnionType) else (reply,)
    return (*replies, StepFailed) if issubclass(replies[0], Fact) else replies


REPLIES: dict[type[Event], tuple[type[Event], ...]] = {
    kind: _declared_replies(kind) for kind in EVENT_TYPES.values() if issubclass(kind, Request)
}


def as_reply(request: Event, fact: Fact) -> Fact:
    """The fact as it is posted. One that does not answer this request is a shell's bug."""
    name = type(request).__name__
    if type(fact) not in REPLIES[type(request)]:
        raise TypeError(f"{type(fact).__name__} is no reply to {name}")
    return replace(fact, request=name) if isinstance(fact, StepFailed) else fact
