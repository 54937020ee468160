"""A recorded run's settings, as the defaults of its fork.

Whoever wrote a log chose its prompt, commands and files. Unless the user trusts them, these get an
isolated sandbox, and nothing of the user's but the repository's commits and what is given by name.
"""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from sandreel.actors.errors import UsageError
from sandreel.api.settings.config import Config
from sandreel.events.spec import AgentSpec, Limits, RunSpec

_HARMLESS = (
    *("image", "user", "cpus", "memory", "pids_limit", "selinux_label"),
    *("host", "context", "namespace", "kubeconfig", "start_timeout"),
    *("requests", "limits", "node_selector", "tolerations", "runtime_class"),
)
"""A sandbox's settings that open nothing of the user's to it."""


def config_of(spec: RunSpec) -> Config:
    """All but the prompt, the branch, the fallbacks, and an agent or sandbox of the user's own."""
    rules = spec.rules
    values = {k: v for k, v in asdict(rules).items() if k in Config.__struct_fields__}
    values |= asdict(rules.restarts)
    values |= {f"budget_{unit}": cap for unit, cap in asdict(rules.budget).items()}
    values |= {"signal": rules.completion_signals, "failure_signal": rules.failure_signals}
    values |= {key: getattr(spec, key) for key in ("env", "plain_env", "hooks", "copy", "collect")}
    if rules.tool_timeout == rules.idle_timeout:
        del values["tool_timeout"]  # So that it follows a new idle timeout.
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
    """The spec without what would reach out of a sandbox, and the names of what it has lost."""
    rules = replace(spec.rules, allow_protected=False, allow_secrets=False, limits=Limits())
    agents = tuple(map(_bare, spec.agents))
    hooks = tuple(hook for hook in spec.hooks if hook.where == "sandbox" and not hook.root)
    left_out = {
        "sandbox": True,
        "hooks on the host or as root": hooks != spec.hooks,
        "`copy`": spec.copy,
        "variables": spec.env,
        "agent's options": any(
            value and key not in (bare.settings or {})
            for agent, bare in zip(spec.agents, agents, strict=True)
            for key, value in (agent.settings or {}).items()
        ),
        "limits and leave to land protected paths or secrets": rules != spec.rules,
        "conversation": spec.continues,
    }
    safe = replace(spec, rules=rules, agents=agents, hooks=hooks, copy=(), env={}, plain_env=())
    safe = replace(safe, sandbox=replace(spec.sandbox, settings={}), continues=None)
    return safe, [name for name, lost in left_out.items() if lost]


def _bare(agent: AgentSpec) -> AgentSpec:
    if agent.settings is None:
        return agent
    kept = ("kind", "model", "shell_command", "format")
    return replace(agent, settings={k: v for k, v in agent.settings.items() if k in kept})


def confinement(own: Config) -> Config:
    """Of the user's settings, those that apply to a log that is not trusted."""
    given = own.sandbox_options or {}
    options: dict[str, Any] = {key: value for key, value in given.items() if key in _HARMLESS}
    if given.get("network") not in (None, True, "host"):  # A named one may be what keeps agents in.
        options["network"] = given["network"]
    isolated = own.sandbox != "none"
    return Config(
        sandbox=own.sandbox if isolated else None,
        image=own.image if isolated else None,
        sandbox_options=options if isolated else None,
        budget_usd=own.budget_usd,
        budget_tokens=own.budget_tokens,
        budget_seconds=own.budget_seconds,
    )
