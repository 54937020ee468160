"""Commands ask the Gateway for hosts, and the rules on which of them get through.

`STRANGER` is asked for only by code that an agent wrote, so it must never even be looked up.
"""

import itertools

from msgspec.structs import replace

from sandreel.events import gateway
from sandreel.events.access import Access, GatewaySpec, Route
from sandreel.events.agent import AgentRequested
from sandreel.events.commands import CommandStarted
from tests.simulation import checks

FAULT = "commands use the network"
LISTED, PACKAGES, TRACKER, STRANGER = "a.listed.test", "packages.test", "tracker.test", "other.test"
MODEL, LOGIN, REBOUND = "model.listed.test", "login.test", "rebound.listed.test"
PUBLIC, LOCAL = "192.0.2.1", "169.254.0.1"


def draw_network(world, git, hooks):
    if FAULT not in world.faults:
        return GatewaySpec()
    if world.chance(0.15):
        return GatewaySpec(network="model")
    spec = GatewaySpec(network="listed", allow_hosts=("*.listed.test",))
    ways = [{"learn": True}, {"learn": True}, {"learned": (f"{PACKAGES}:443",)}]
    ways += [] if git.strategy == "in_place" else [{"learn_from": git.base}]
    return replace(spec, **world.pick(*ways)) if hooks else spec


def with_agents(spec):
    """The Gateway holds the first agent's key, and any other has a subscription."""
    if spec.gateway.network == "own":
        return spec
    login = Access(credential="login", hosts=(LOGIN,))
    route = Route(
        agent=0, provider="anthropic", upstream=f"https://{MODEL}", host=MODEL, keys=("K",)
    )
    access = (Access(credential="key"), *[login] * (len(spec.agents) - 1))
    settled = replace(spec.gateway, access=access, routes=(route,))
    if spec.borrowed or (spec.parent and spec.git.strategy == "in_place"):
        settled = replace(settled, learn=False, learn_from=None)
    return replace(spec, gateway=settled)


def _is_agents_start(record):
    """Once it was asked for, a resumed run must assume that it ran."""
    return type(record.event) is AgentRequested


class Connections:
    def __init__(self, run):
        self._run, self._world, self._spec = run, run.world, run.spec.gateway
        self._numbers, self._asked = itertools.count(1), {}
        self._reached, self._shown_packages = set(), False
        self._knows_packages = bool(self._spec.learned)
        self._agent_has_run = any(
            _is_agents_start(record) for log in run.task.logs for record in log.lines
        )

    def command_starts(self, process, invocation):
        if self._spec.confined and not invocation.on_host and self._world.fault(FAULT):
            hosts = [self._world.pick(LISTED, MODEL, LOGIN, REBOUND), PACKAGES, TRACKER, STRANGER]
            for host in hosts:
                if (due := self._is_due(process, invocation, host)) != "never asks":
                    number = next(self._numbers)
                    self._asked[number] = host, due and self._spec.network == "listed", due
                    self._shown_packages |= host == PACKAGES and invocation.learns
                    check = invocation.in_check_sandbox
                    asked = gateway.ConnectionRequested(number, host, 443, check)
                    self._run.log.post("gateway", asked)

    def _is_due(self, process, invocation, host):
        """Whether it must get through, must not, or may."""
        kind, world = process.name.partition("-")[0], self._world
        own = world.repository.tree(self._run.spec.git.base)
        has_work = process.site.workspace.files & world.repository.kinds["work"] & ~own
        is_users = (kind == "hook" and not has_work) or (
            kind == "expression" and not self._agent_has_run
        )
        if host in (LISTED, MODEL, REBOUND):
            return host == LISTED
        if host in (STRANGER, LOGIN):
            return "never asks" if is_users else host == LOGIN and bool(invocation.agent)
        if host == TRACKER:
            if kind == "expression":
                return is_users or TRACKER in self._reached or None
            return "never asks" if is_users else False
        if kind == "expression":
            return "never asks"
        return self._knows_packages or invocation.learns or None

    def carry_out(self, record):
        event = record.event
        kind = type(event)
        if kind is CommandStarted:
            self._agent_has_run |= event.invocation.agent is not None
        elif kind is gateway.HostsLearned:
            self._knows_packages |= PACKAGES in self._reached and self._shown_packages
        elif kind is gateway.LearningEnded and not event.complete:
            self._shown_packages = False
        elif kind is gateway.LookupRequested:
            host, _, due = self._asked[event.connection]
            if due is False and host != REBOUND:
                checks.fail("no way out", f"{host} is looked up")
            self._world.clock.spawn(self._resolve(event.connection, host))
        elif kind is gateway.ConnectionAllowed:
            self._reached.add(event.host)
            if LOCAL in event.addresses or (self._spec.network == "model" and event.host != LOGIN):
                checks.fail("no way out", f"{event.host} is reached at {event.addresses}")
            self._run.log.post("gateway", gateway.ConnectionClosed(event.connection, 1, 1))
        elif kind is gateway.ConnectionRefused:
            host, is_needed, due = self._asked[event.connection]
            if is_needed or (due and host == LOGIN):
                checks.fail("no false failure", f"{host} is refused")

    def _resolve(self, connection, host):
        yield self._world.moment()
        local = (LOCAL, *self._world.pick((), (PUBLIC,)))
        found = gateway.HostResolved(connection, local if host == REBOUND else (PUBLIC,))
        self._run.log.post("gateway", found)
