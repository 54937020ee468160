"""The variables in which a model's key or log-in may be."""

from collections.abc import Iterable
from functools import cache

from sandreel.actors.agent.adapters import FACTORIES
from sandreel.actors.agent.adapters.providers import PROVIDER_KEYS
from sandreel.actors.agent.protocol import Agent


@cache
def known_keys() -> frozenset[str]:
    agents = (name for make in FACTORIES.values() for name in make().traits.credentials)
    return frozenset((*agents, *PROVIDER_KEYS.values()))


def model_keys(agents: Iterable[Agent]) -> frozenset[str]:
    """Those of these agents, since another provider's key may be one that the project's tests need.

    A shell command names none, nor does a run that only lands a branch. Then all count.
    """
    own = frozenset(name for agent in agents for name in agent.traits.credentials)
    return own or known_keys()
