"""A run's agents and sandbox: whether they can do what is asked, and how the log states them."""

from hashlib import sha256
from pathlib import Path
from typing import Any, get_args

import msgspec

from sandreel.actors.agent.adapters import BuiltinAgent
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.metering import price_of
from sandreel.actors.sandbox.backends import catalog
from sandreel.actors.sandbox.backends.builtin import Builtin
from sandreel.actors.sandbox.protocol import Sandbox
from sandreel.api.settings.request import Request
from sandreel.events.keys import config_folder, holds_key
from sandreel.events.spec import AgentSpec, Budget, SandboxSpec


def settings_of(part: object) -> dict[str, Any] | None:
    """What rebuilds a built-in agent or sandbox. A subclass is the user's own."""
    if type(part) not in get_args(BuiltinAgent) + get_args(catalog.BuiltinSandbox):
        return None
    settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(part))
    return settings


def sandbox_spec(sandbox: Sandbox, root: Path) -> SandboxSpec:
    image = sandbox.image_for(root) if hasattr(sandbox, "image_for") else None
    return SandboxSpec(
        name=sandbox.name, settings=settings_of(sandbox), image=image, remote=sandbox.remote
    )


def agent_spec(agent: Agent, env: dict[str, str]) -> AgentSpec:
    traits, settings = agent.traits, settings_of(agent)
    identity = [env.get(name) for name in traits.credentials], traits.name
    # Some quotas are a model's own, and a command may log in as anyone.
    kind = [(settings or {}).get(key) for key in ("model", "base_url", "shell_command")]
    return AgentSpec(
        name=traits.name,
        settings=settings,
        account=sha256(ascii((identity, kind)).encode()).hexdigest()[:8],
        resumes=bool(traits.save_conversation and traits.load_conversation),
    )


async def check_sandbox(request: Request, sandbox: Sandbox, programs: tuple[str, ...]) -> None:
    root, in_place = request.repository.root, request.strategy.in_place
    if in_place and sandbox.remote:
        raise UsageError(
            f"This {sandbox.name} sandbox cannot see your folder, so it cannot work in place; "
            "leave --in-place out, or use a sandbox on this machine."
        )
    for path in [root] if in_place else [root / path for path in request.copy]:
        if sandbox.isolated and holds_key(path):
            raise UsageError(
                f"{path} holds the key that seals your logs, which a sandbox must not see; "
                f"move {config_folder()} out of it and set SANDREEL_CONFIG_DIR."
            )
    as_root = any(hook.root for hook in request.hooks)
    if as_root and isinstance(sandbox, Builtin) and sandbox.refusal_of_root:
        raise UsageError(sandbox.refusal_of_root)
    await sandbox.check(root, programs)


async def check_measurable(request: Request, budget: Budget) -> None:
    for agent in request.agents:
        name, measures = agent.traits.name, agent.traits.measures
        if (budget.tokens or budget.usd) and not measures:
            raise UsageError(f"{name} reports no usage, so give a budget in seconds only.")
        if budget.tokens and "tokens" not in measures:
            raise UsageError(f"{name} reports no tokens, so give a budget in dollars or seconds.")
        if not budget.usd or request.rules.prices:
            continue
        model = (settings_of(agent) or {}).get("model")
        # Looked up even for a CLI that knows its costs, so that its first tokens need not wait.
        unknown = model and not (await price_of(model)).tiers
        if "cost" not in measures and (unknown or not agent.traits.read_usage):
            why = f", and no price is known for {model}" if unknown else ""
            raise UsageError(f"{name} reports no cost{why}; give `prices`, or a budget in tokens.")
