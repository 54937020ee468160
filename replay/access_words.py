"""What a run may reach and who holds its key, in words."""

from sandreel.actors.gateway import hosts
from sandreel.events.spec import RunSpec
from sandreel.replay.wording import some_of

_MOST = 6
_CREDENTIALS = {
    "key": "the Gateway holds its key",
    "login": "its log-in stays with it, and its usage is its own word",
    "cloud": "its cloud credentials stay with it, and its usage is its own word",
    "own": "it keeps its own key, and its usage is its own word",
    "none": "it has no key",
}


def host_names(places: tuple[str, ...]) -> str:
    named = (hosts.shown(host, port or 443) for host, port in map(hosts.split, places))
    return some_of(list(dict.fromkeys(named)), _MOST) or "no host"


def access_lines(spec: RunSpec) -> list[str]:
    """There are none for a log from before the Gateway."""
    gateway = spec.gateway
    if not gateway.access:
        return []
    if spec.rerun:
        hosts_given = host_names(gateway.allow_hosts) if gateway.confined else "open"
        return [f"network after set-up: {hosts_given}", "the model's answers come from the record"]
    allowed = (*gateway.allow_hosts, *gateway.learned)
    network = {
        "listed": f"the model, and {host_names(allowed)}" if allowed else "the model",
        "model": "the model only",
        "open": "open",
        "own": "the sandbox's own, which the Gateway does not see",
    }[gateway.network]
    if gateway.learn or gateway.learn_from:
        network += "; set-up may reach any host this once, and those are remembered"
    agents = zip(spec.agents, gateway.access, strict=True)
    keys = (f"{agent.name}: {_CREDENTIALS[access.credential]}" for agent, access in agents)
    return [f"network: {network}", *(() if spec.only_lands else dict.fromkeys(keys))]
