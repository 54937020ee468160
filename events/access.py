"""What a run's commands may reach, and how its agents reach their models."""

from typing import Literal, TypeAlias

from sandreel.events.values import Value

Network: TypeAlias = Literal["listed", "model", "open", "own"]
"""The allowed hosts; the model only; all; or whatever a sandbox of the user's own has."""


class Route(Value, frozen=True, kw_only=True):
    """A provider's API, which the Gateway serves to agent number `agent` under a base URL.

    `keys` name the variables that stay on the host. With none, the CLI's own credential is passed.
    """

    agent: int
    provider: str
    upstream: str
    host: str
    keys: tuple[str, ...] = ()


class Access(Value, frozen=True, kw_only=True):
    """Who has an agent's credential: the Gateway has a `key`, and the CLI has any other kind.

    `hosts` are those that the CLI may tunnel to for its model. `routine` ones it asks for of its
    own accord and does not need, and `at_start` ones likewise while it starts up.
    """

    credential: Literal["key", "login", "cloud", "own", "none"]
    hosts: tuple[str, ...] = ()
    routine: tuple[str, ...] = ()
    at_start: tuple[str, ...] = ()


class GatewaySpec(Value, frozen=True, kw_only=True):
    """The Gateway's settings. `access` has an entry for each agent.

    `learned` are the hosts that these hooks reached when they first ran. If they have yet to, they
    `learn` as they run in this workspace, or before that on the user's commit `learn_from`.
    """

    network: Network = "own"
    allow_hosts: tuple[str, ...] = ()
    access: tuple[Access, ...] = ()
    routes: tuple[Route, ...] = ()
    learned: tuple[str, ...] = ()
    learn: bool = False
    learn_from: str | None = None

    @property
    def confined(self) -> bool:
        return self.network in ("listed", "model")

    def base_urls(self, agent: int) -> dict[str, str]:
        """By provider, what stands in a log for the addresses that this agent is given."""
        routes = enumerate(self.routes)
        return {one.provider: stand_in(number) for number, one in routes if one.agent == agent}


def stand_in(route: int) -> str:
    """The real address has a port and a token that differ each time, so no machine sees it."""
    return f"http://route-{route}.gateway.invalid"
