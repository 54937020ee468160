"""Which hosts a sandbox may reach.

A connection does not tell which process made it, and not every tool can log in to a proxy. So what
it may reach depends on the commands that run in its sandbox when it is asked for.
"""

from sandreel.actors.gateway import hosts
from sandreel.events.access import Access, GatewaySpec
from sandreel.events.base import Decision
from sandreel.events.commands import Invocation
from sandreel.events.gateway import (
    ConnectionAllowed,
    ConnectionRefused,
    ConnectionRequested,
    Ground,
    HostResolved,
    HostsLearned,
    LookupRequested,
    Objection,
)
from sandreel.events.life import WarningRaised
from sandreel.events.outcome import Progress
from sandreel.events.rerun import RerunSpec

MOST_WARNINGS = 20
START_UP = 15.0
"""Seconds after its first answer in which a CLI may still be making its own first requests."""


class Connections:
    def __init__(self, spec: GatewaySpec, before: Progress, running: dict[str, Invocation]) -> None:
        self._spec, self._running = spec, running
        self._looking_up: dict[int, tuple[ConnectionRequested, Ground]] = {}
        self._learned = dict.fromkeys(spec.learned)
        self._learning: dict[str, None] = {}
        self._of_expressions = dict.fromkeys(before.expression_hosts)
        self._warned: set[str] = set()
        self.rerun: RerunSpec | None = None
        self.agent_has_started = before.agent_has_started
        self.now = self.start_up_ends = 0.0
        """Until then, what the running agent's CLI asks for at its start is no tool's request."""

    def request(self, asked: ConnectionRequested) -> list[Decision]:
        if self._is_the_models(asked):
            return self._refuse(asked, "model_host")
        ground = self._ground(asked)
        if ground is None:
            return self._refuse(
                asked, "not_allowed" if self._spec.network == "listed" else "no_network"
            )
        if ground == "set_up" and any(one.learns for one in self._beside(asked)):
            self._learning[f"{asked.host}:{asked.port}"] = None
        self._looking_up[asked.connection] = asked, ground
        return [LookupRequested(asked.connection)]

    def resolved(self, found: HostResolved) -> list[Decision]:
        asked, ground = self._looking_up.pop(found.connection)
        # With no address it may yet go through this machine's proxy, which looks the name up.
        addresses = tuple(one for one in found.addresses if self._may_dial(asked, ground, one))
        if found.addresses and not addresses:
            return self._refuse(asked, "local_address", found.addresses[0])
        if ground == "expression":
            self._of_expressions[f"{asked.host}:{asked.port}"] = None
        return [ConnectionAllowed(asked.connection, asked.host, asked.port, addresses, ground)]

    def end_learning(self, complete: bool) -> list[Decision]:
        """Hooks that failed half-way have not shown all that they need, so they learn again."""
        learning, self._learning = self._learning, {}
        if not complete:
            return []
        self._learned |= learning
        return [HostsLearned(tuple(self._learned))]

    def _beside(self, asked: ConnectionRequested) -> list[Invocation]:
        running = self._running.values()
        return [one for one in running if one.in_check_sandbox == asked.in_check_sandbox]

    def _access(self, asked: ConnectionRequested) -> Access | None:
        agents = (one.agent for one in self._beside(asked) if one.agent is not None)
        return next((self._spec.access[agent] for agent in agents), None)

    def _is_the_models(self, asked: ConnectionRequested) -> bool:
        """A tunnel there would pass by the meter, and take uploads under a stranger's key."""
        access = self._access(asked)
        if access and hosts.matches(access.hosts, asked.host, asked.port):
            return False  # Another agent of this run has a subscription there.
        places = {route.host for route in self._spec.routes if route.keys}
        return hosts.shown(asked.host, asked.port) in places

    def _ground(self, asked: ConnectionRequested) -> Ground | None:
        spec, beside, where = self._spec, self._beside(asked), (asked.host, asked.port)
        access = self._access(asked)
        if self.rerun and {one.role for one in beside} != {"hook"}:
            # It must not repeat a push, so it has only the hosts that were given again.
            return "allow_hosts" if hosts.matches(spec.allow_hosts, *where) else None
        if access and spec.confined and hosts.matches(access.hosts, *where):
            return "model"
        if spec.network != "listed":
            return None
        if hosts.matches(self._allowed(asked), *where):
            return "allow_hosts"
        if hosts.matches(self._learned, *where) or any(one.learns for one in beside):
            return "set_up"
        expanding = not access and any(one.role == "expression" for one in beside)
        if expanding and (
            not self.agent_has_started or hosts.matches(self._of_expressions, *where)
        ):
            return "expression"
        return None

    def _allowed(self, asked: ConnectionRequested) -> tuple[str, ...]:
        in_set_up = {one.role for one in self._beside(asked)} == {"hook"}
        return self._spec.allow_hosts + (
            self.rerun.set_up_hosts if self.rerun and in_set_up else ()
        )

    def _may_dial(self, asked: ConnectionRequested, ground: Ground, address: str) -> bool:
        access = self._access(asked) if ground == "model" else None
        named = (*self._allowed(asked), *(access.hosts if access else ()))
        return not hosts.is_local(address) or hosts.is_named(named, address, asked.port)

    def _refuse(
        self, asked: ConnectionRequested, objection: Objection, address: str = ""
    ) -> list[Decision]:
        name, access = hosts.shown(asked.host, asked.port), self._access(asked)
        message = f"The Gateway refused {name}{_why(objection, name, address, asked.port)}"
        at_start = access.at_start if access and self.now < self.start_up_ends else ()
        routine = bool(access and asked.host in (*access.routine, *at_start))
        refused: list[Decision] = [
            ConnectionRefused(asked.connection, asked.host, asked.port, objection, message, routine)
        ]
        if routine or name in self._warned or len(self._warned) > MOST_WARNINGS:
            return refused
        self._warned.add(name)
        if len(self._warned) > MOST_WARNINGS:
            message = "The Gateway refused more hosts; `sandreel audit --show hosts` lists them."
        return [*refused, WarningRaised(message)]


def _why(objection: Objection, name: str, address: str, port: int) -> str:
    match objection:
        case "not_allowed":
            return f". To allow it, add it to `allow_hosts`, or give `--allow-host {name}`."
        case "no_network":
            return ", since the sandbox's `network` is false. Leave that out, and allow the host."
        case "model_host":
            return (
                ", the model's host, which only the agent's own requests may reach. "
                "If another program needs it, set the sandbox's `network` to true."
            )
        case "local_address":
            named = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
            return (
                f", since {address} is a loopback or link-local address. "
                f"To allow it, add {named} to `allow_hosts`."
            )
