"""The variables that a sandbox gets, and which of them are secrets."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sandreel.actors.agent.adapters.keys import known_keys
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.protocol import Sandbox
from sandreel.api.settings.config import read_config
from sandreel.api.settings.env_file import read_dotenv
from sandreel.api.settings.validation import check_env
from sandreel.events.credentials import secret_variables

DOTENV = Path(".sandreel/.env")


@dataclass(frozen=True)
class Environment:
    common: dict[str, str] = field(repr=False)
    per_agent: tuple[dict[str, str], ...] = field(repr=False)
    secrets: dict[str, str] = field(repr=False)
    agents_only: dict[str, str] = field(repr=False)
    """Models' keys and log-ins that only `.env` gives. They are there for agents to use."""


def declared_in_dotenv(root: Path) -> dict[str, str]:
    """A name without a value passes the host's on, if the host has one."""
    read = read_dotenv(root / DOTENV)
    check_env(read)
    found = {name: value or os.environ.get(name, "") for name, value in read.items()}
    return {name: value for name, value in found.items() if value}


def gather(
    root: Path,
    agents: Sequence[Agent],
    sandbox: Sandbox | None,
    env: Mapping[str, str],
    plain: Collection[str],
    trusted: bool = True,
) -> Environment:
    """From weakest to strongest: `.env`, the sandbox's variables, the agent's, the run's.

    A run that is not `trusted` gets nothing from `.env` or the host.
    """
    dotenv = declared_in_dotenv(root)
    if not trusted:  # Not even to mask, since a guessed mask would turn into its value.
        dotenv = {name: value for name, value in dotenv.items() if env.get(name) == value}
    shared = {**dotenv, **(sandbox.env if sandbox else {})}
    per_agent = []
    for agent in agents:
        own = {**agent.env, **env}
        names = agent.traits.credentials
        # Else a key that lies in the host's environment would be billed in place of the declared.
        if trusted and not any({**shared, **own}.get(name) for name in names):
            own |= {name: os.environ[name] for name in names if os.environ.get(name)}
        per_agent.append(own)

    credentials = {name for agent in agents for name in agent.traits.credentials}
    # The log must be able to say which agent and sandbox it was.
    public = {agent.traits.name for agent in agents} | {sandbox.name if sandbox else ""}
    secrets: dict[str, str] = {}
    for layer in (*per_agent, env, shared, *(agent.env for agent in agents)):
        found = secret_variables(layer, dotenv=dotenv, credentials=credentials, plain=plain)
        for name, value in found.items():
            if value not in public:
                while secrets.setdefault(name, value) != value:
                    name += ".other"
    named = {*env.values(), *(sandbox.env.values() if sandbox else ())}
    keys = {name: dotenv[name] for name in known_keys() & dotenv.keys()}
    agents_only = {name: value for name, value in keys.items() if value not in named}
    return Environment({**shared, **env}, tuple(per_agent), secrets, agents_only)


def require_credentials(
    agents: Sequence[Agent], environment: Environment, trusted: bool = True
) -> None:
    for agent, own in zip(agents, environment.per_agent, strict=True):
        traits, env = agent.traits, {**environment.common, **own}
        if traits.needs_credentials and not any(env.get(name) for name in traits.credentials):
            names = " or ".join(traits.credentials)
            remedy = (
                f"put {names} in {DOTENV}"
                if trusted
                else f"if this log's prompt and commands may have your key, give --env {names}"
            )
            raise UsageError(f"{traits.name} has no credentials in the sandbox; {remedy}.")


def read_secrets_again(
    root: Path, names: Collection[str], env: Mapping[str, str], *, required: bool = True
) -> dict[str, str]:
    """The values of an earlier log's secrets, from `env`, config.toml, `.env` or the host."""
    dotenv = declared_in_dotenv(root)
    config = read_config(root)
    sources = {**os.environ, **dotenv}
    for options in (
        config.sandbox_options,
        config.agent_options,
        {"env": config.env},
        {"env": env},
    ):
        sources |= (options or {}).get("env") or {}
    variables = sorted({name.partition(".")[0] for name in names})
    missing = [name for name in variables if not sources.get(name)]
    if missing and required:
        raise secrets_gone(missing)
    values = {name: sources[name] for name in variables if name not in missing}
    return secret_variables(values, dotenv=dotenv, credentials=variables, plain=())


def secrets_gone(names: Sequence[str]) -> UsageError:
    return UsageError(
        f"Secrets are not stored, and {', '.join(names)} can no longer be found; "
        f"put it in {DOTENV} or the environment."
    )
