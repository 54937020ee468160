"""Settle a run's Gateway: who holds each credential, and which hosts set-up has shown it needs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from sandreel.actors.agent.adapters.settings import Cli
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.gateway import hosts, memory, vendors
from sandreel.actors.gateway.keys import SHORTEST_KEY, HeldRoute
from sandreel.actors.git.repository import Repository
from sandreel.actors.sandbox.backends.builtin import Builtin
from sandreel.actors.sandbox.protocol import Sandbox
from sandreel.api.settings.environment import Environment
from sandreel.api.settings.specs import settings_of
from sandreel.events.access import Access, GatewaySpec, Network, Route
from sandreel.events.spec import RunSpec

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")
OF_THE_NETWORK = (*_PROXIES, *map(str.lower, _PROXIES), *_CERTIFICATES, "CURL_CA_BUNDLE")


@dataclass(frozen=True)
class Settled:
    """The spec, the keys that stay on the host, and the variables that are left for commands."""

    spec: GatewaySpec
    routes: tuple[HeldRoute, ...]
    common: dict[str, str] = field(repr=False)
    per_agent: tuple[dict[str, str], ...] = field(repr=False)


def network_of(sandbox: Sandbox) -> Network:
    return sandbox.reach if isinstance(sandbox, Builtin) and settings_of(sandbox) else "own"


def host_network(sandbox: Sandbox) -> dict[str, str]:
    """The proxy and certificates of this machine, for commands that run on it unconfined."""
    names = () if sandbox.isolated else OF_THE_NETWORK
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def settle(
    agents: Sequence[Agent],
    sandbox: Sandbox,
    environment: Environment,
    allow_hosts: Sequence[str] = (),
) -> Settled:
    network, access, routes = network_of(sandbox), [], list[HeldRoute]()
    envs = [{**environment.common, **own} for own in environment.per_agent]
    moved: list[set[str]] = []
    withheld: set[tuple[str, str]] = set()
    for number, (agent, env) in enumerate(zip(agents, envs, strict=True)):
        settings = settings_of(agent) or {}
        vendor = (
            agent.vendor(env) if isinstance(agent, Cli) and settings else vendors.of_a_command(env)
        )
        if network == "own":
            vendor = vendors.Vendor((), "own")
        one, held = _access(number, vendor, settings.get("base_url"), env, network)
        access.append(one)
        routes += held
        providers = {route.route.provider for route in held}
        moved.append({api.url_variable for api in vendor.apis if api.provider in providers})
        if one.credential == "key":  # A log-in that it was given too goes unused.
            names = (*agent.traits.credentials, *(name for route in held for name in route.keys))
            withheld |= {(name, env[name]) for name in names if env.get(name)}
    # No command gets them, since a hook's server would show them to the agent in /proc.
    agents_only = set(environment.agents_only.items())
    common = _without(environment.common, withheld | agents_only)
    per_agent = []
    held_keys = agents_only | {pair for route in routes for pair in route.keys.items()}
    each = zip(agents, access, envs, environment.per_agent, moved, strict=True)
    for agent, one, env, own, urls in each:
        if one.credential == "key":
            own = _without(own, withheld)
        else:
            own = {name: value for name, value in env.items() if common.get(name) != value} | own
        # Only of a command is it unknown which key it needs.
        if one.credential not in ("key", "own"):
            needed = () if one.credential == "cloud" else agent.traits.credentials
            kept = {name: own[name] for name in needed if name in own}
            own = _without(own, held_keys) | kept
        per_agent.append({name: value for name, value in own.items() if name not in urls})
    allowed = dict.fromkeys((*allow_hosts, *getattr(sandbox, "allow_hosts", ())))
    spec = GatewaySpec(
        network=network,
        allow_hosts=tuple(allowed) if network == "listed" else (),
        access=tuple(access),
        routes=tuple(held.route for held in routes),
    )
    return Settled(spec, tuple(routes), host_network(sandbox) | common, tuple(per_agent))


def _without(env: Mapping[str, str], withheld: set[tuple[str, str]]) -> dict[str, str]:
    """A key goes under any name, and out of a longer value."""
    keys = {value.strip() for _, value in withheld if len(value.strip()) >= SHORTEST_KEY}
    left = {k: v for k, v in env.items() if v.strip() not in keys and (k, v) not in withheld}
    for key in sorted(keys, key=len, reverse=True):
        left = {name: value.replace(key, "withheld") for name, value in left.items()}
    return left


def _access(
    agent: int,
    vendor: vendors.Vendor,
    base_url: str | None,
    env: Mapping[str, str],
    network: Network,
) -> tuple[Access, list[HeldRoute]]:
    routes, tunnels = [], list[str]()
    for api in vendor.apis:
        given = base_url or env.get(api.url_variable)
        keys = {} if vendor.kept else {name: env[name] for name in api.keys if env.get(name)}
        for name, key in keys.items():
            if not (key.strip().isascii() and key.strip().isprintable()):
                raise UsageError(f"{name} holds a character that no key has; copy the key again.")
        url = (given or api.url).strip()
        if not (place := hosts.of_url(url)) or "@" in url.split("/")[2]:
            raise UsageError(
                f"{'base_url' if base_url else api.url_variable} must be an "
                "http:// or https:// address with no user or password in it."
            )
        # With no key to hold, a route still serves what a sandbox cannot tunnel to: a local model.
        if keys or (given and url.startswith("http:")):
            route = Route(
                agent=agent,
                provider=api.provider,
                upstream=url,
                host=hosts.shown(*place),
                keys=tuple(keys),
            )
            routes.append(HeldRoute(route, keys, api.url_in_arguments))
        elif given:
            tunnels += vendors.hosts_of([url])
    access = Access(credential="key", routine=vendor.routine, at_start=vendor.at_start)
    if not any(held.keys for held in routes):
        # Without a sandbox, a CLI that is given nothing uses the log-in that it has.
        has_none = network != "open" or routes
        credential = vendor.kept or ("none" if has_none else "login")
        access = replace(access, credential=credential, hosts=(*tunnels, *vendor.hosts))
    return access, routes


async def with_learning(spec: RunSpec, repository: Repository, trusted: bool) -> RunSpec:
    """Hooks learn only on the user's own commit, since an agent's could name any host."""
    gateway, git = spec.gateway, spec.git
    if gateway.network != "listed" or all(hook.where == "host" for hook in spec.hooks):
        return spec
    learned = memory.recall(repository.root, spec)
    if learned is not None or spec.borrowed or not trusted:
        return replace(spec, gateway=replace(gateway, learned=learned or ()))
    target = git.target_ref or "HEAD"
    own = await repository.resolve(target) or await repository.resolve("HEAD")
    if git.in_place:
        gateway = replace(gateway, learn=not spec.parent)
    elif own and spec.own_hooks and await repository.is_ancestor(git.base, own):
        gateway = replace(gateway, learn=True)
    else:
        gateway = replace(gateway, learn_from=own)
    return replace(spec, gateway=gateway)


def to_the_record(spec: GatewaySpec) -> GatewaySpec:
    """A re-run's routes lead to no host, and its log must not say that one was reached."""
    routes = tuple(replace(route, upstream="", host="the record") for route in spec.routes)
    return replace(spec, routes=routes)
