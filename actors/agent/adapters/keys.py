"""The variables in which a model's key or log-in may be."""

from collections.abc import Iterable
from functools import cache

from sandreel.actors.agent.adapters import FACTORIES
from sandreel.actors.agent.protocol import Agent


@cache
def _of_builtin_agents() -> frozenset[str]:
    return frozenset(name for make in FACTORIES.values() for name in make().traits.credentials)


def model_keys(agents: Iterable[Agent]) -> frozenset[str]:
    """The built-in agents' count too: a run that only lands a branch has no agent of its own."""
    return _of_builtin_agents().union(*(agent.traits.credentials for agent in agents))
