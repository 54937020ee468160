"""What a fleet's queue needs to know of a run: whose check equals its own, and where that runs."""

from collections.abc import Mapping

from sandreel.actors.agent.adapters.keys import model_keys
from sandreel.actors.queue.shell import QueueLink
from sandreel.actors.sandbox.protocol import Sandbox
from sandreel.api.settings.request import Request
from sandreel.api.settings.specs import settings_of
from sandreel.events.spec import QueueSpec


def queue_spec(
    link: QueueLink | None, request: Request, sandbox: Sandbox, env: Mapping[str, str]
) -> QueueSpec | None:
    if link is None:
        return None
    rules, settings, keys = request.rules, settings_of(sandbox), model_keys(request.agents)
    variables = {name: value for name, value in env.items() if name not in keys}
    set_up = (settings or sandbox, request.hooks, request.copy, request.allow_hosts, variables)
    check = rules.check and (rules.check, rules.check_timeout, set_up)
    network = (settings or {}).get("network")
    on_host = network == "host" or (network is True and sandbox.name == "bubblewrap")
    return QueueSpec(group=link.shell.group_of(check), shares_ports=on_host or not sandbox.isolated)
