"""A recorded run's settings, as the defaults of its fork.

Whoever wrote a log chose its prompt, commands and files. Unless the user trusts them, these get an
isolated sandbox, and nothing of the user's but the repository's commits and what is given by name.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.backends.catalog import SANDBOXES
from sandreel.api.settings.config import TABLES, Config
from sandreel.events.options import declared
from sandreel.events.spec import AgentSpec, Hook, Rules, RunSpec, SandboxSpec


def config_of(spec: RunSpec) -> Config:
    """All but the prompt, the branch, the fallbacks, and an agent or sandbox of the user's own."""
    rules = spec.rules
    values = {one.key: one.value_in(rules) for one in declared(Rules) if "." not in one.key}
    for one in declared(Rules):
        if one.option.follows and values[one.key] == values[one.option.follows]:
            del values[one.key]  # So that it follows a new value of the other.
    values |= {table: getattr(rules, table) for table in TABLES}
    values |= {key: getattr(spec, key) for key in ("env", "plain_env", "hooks", "copy", "collect")}
    values["allow_hosts"] = spec.gateway.allow_hosts or None
    agent = dict(spec.agents[0].settings or {}) if spec.agents else {}
    if (kind := agent.pop("kind", None)) == "command":
        values["agent_command"] = agent.pop("shell_command", None)
        values["agent_format"] = agent.pop("format", None)
    elif kind:
        values |= {"agent": kind, "model": agent.pop("model", None)}
    values["agent_options"] = {key: value for key, value in agent.items() if value} or None
    if sandbox := dict(spec.sandbox.settings or {}):
        values |= {"sandbox": sandbox.pop("kind", None), "image": sandbox.pop("image", None)}
        values["sandbox_options"] = {k: v for k, v in sandbox.items() if v is not None}
    try:
        return msgspec.convert(msgspec.to_builtins(values), Config)
    except msgspec.ValidationError as error:
        raise UsageError(f"The log's settings cannot be used: {error}.") from None


def distrusted(spec: RunSpec) -> tuple[RunSpec, list[str]]:
    """What a stranger's log may hand to a fork, and the names of what it has lost.

    The spec is built anew from what is known to be harmless, so a new setting is left out.
    """
    rules, refused = Rules(), {}
    for one in declared(Rules):
        value = one.value_in(spec.rules)
        if one.option.harmless:
            rules = one.set_in(rules, value)
        elif value != one.value_in(rules):
            refused[f"`{one.key.partition('.')[0]}`"] = True
    agents = tuple(map(_bare, spec.agents))
    hooks = tuple(
        Hook(hook.command, timeout=hook.timeout, optional=hook.optional)
        for hook in spec.hooks
        if hook.where == "sandbox" and not hook.root
    )
    left_out = {
        "sandbox": True,
        "hooks on the host or as root": hooks != spec.hooks,
        "`copy`": spec.copy,
        "`allow_hosts`": spec.gateway.allow_hosts,
        "variables": spec.env,
        "agent's options": any(
            value and key not in (bare.settings or {})
            for agent, bare in zip(spec.agents, agents, strict=True)
            for key, value in (agent.settings or {}).items()
        ),
        **refused,
        "conversation": spec.continues,
    }
    safe = RunSpec(
        run_id=spec.run_id,
        name=spec.name,
        repository=spec.repository,
        agents=agents,
        sandbox=SandboxSpec(name=spec.sandbox.name, settings={}),
        git=spec.git,
        prompt=spec.prompt,
        rules=rules,
        output=spec.output,
        hooks=hooks,
        collect=spec.collect,
        nonce=spec.nonce,
    )
    return safe, [name for name, lost in left_out.items() if lost]


def _bare(agent: AgentSpec) -> AgentSpec:
    if agent.settings is None:
        return agent
    kept = ("kind", "model", "shell_command", "format")
    return replace(agent, settings={k: v for k, v in agent.settings.items() if k in kept})


def confinement(own: Config) -> Config:
    """Of the user's settings, those that apply to a log that is not trusted."""
    given = own.sandbox_options or {}
    name = own.sandbox_name
    harmless = SANDBOXES[name].harmless if name in SANDBOXES else ()
    options: dict[str, Any] = {key: value for key, value in given.items() if key in harmless}
    if given.get("network") not in (None, True, "host"):  # A named one may be what keeps agents in.
        options["network"] = given["network"]
    isolated = own.sandbox != "none"
    budget = {one.key: own.given.get(one.key) for one in declared(Rules) if one.path[0] == "budget"}
    return Config(
        sandbox=own.sandbox if isolated else None,
        image=own.image if isolated else None,
        sandbox_options=options if isolated else None,
        allow_hosts=own.allow_hosts,
        **budget,
    )
