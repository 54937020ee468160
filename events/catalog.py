"""Every type that a log can hold, by topic and by name."""

from types import ModuleType

from sandreel.events import agent, base, checks, commands, fleet, gateway, landing, life, workspace
from sandreel.events.base import Decision, Event, Fact

TOPICS = (life, workspace, commands, agent, gateway, landing, checks, fleet, base)


def logged_types(topic: ModuleType) -> list[type[Event]]:
    return [
        kind
        for kind in vars(topic).values()
        if isinstance(kind, type)
        and kind.__module__ == topic.__name__
        and kind.__base__ in (Fact, Decision)
    ]


EVENT_TYPES = {kind.__name__: kind for topic in TOPICS for kind in logged_types(topic)}
