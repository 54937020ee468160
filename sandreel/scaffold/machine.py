"""Which sandbox works on this machine, and what it and the agent still need."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandreel.actors.agent.adapters.settings import Cli
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import SandreelError, UsageError
from sandreel.actors.git.repository import Repository
from sandreel.actors.job import programs_of
from sandreel.actors.sandbox.backends.builtin import BUILD_STEP
from sandreel.actors.sandbox.backends.catalog import (
    FACTORIES,
    SANDBOXES,
    bubblewrap,
    docker,
    no_sandbox,
)
from sandreel.actors.sandbox.backends.docker.engine import connect
from sandreel.actors.sandbox.backends.local.bubblewrap import blocked_by_apparmor
from sandreel.api.settings.environment import DOTENV, Environment, require_credentials


@dataclass(frozen=True)
class Fit:
    sandbox: str
    """What runs will use."""
    setting: str | None
    """For config.toml. None where a run makes this same choice by itself."""
    steps: tuple[str, ...] = ()


async def fit(root: Path, wanted: str, agent: Agent) -> Fit:
    """`wanted` is a sandbox's name, or `auto`. bubblewrap gets the advice that `auto` would."""
    programs = programs_of((agent,))
    package = agent.package if isinstance(agent, Cli) else None
    install = f"Install the agent on this machine: npm install --global {package}"
    if wanted not in ("auto", "bubblewrap"):
        if step := SANDBOXES[wanted].image_step:
            return Fit(wanted, wanted, (step,))
        ready = await _works(FACTORIES[wanted]().check(root, programs))
        return Fit(wanted, wanted, () if ready else (install,))
    if wanted == "auto" and await _works(docker().check_image(root)):
        return Fit("docker", None, (BUILD_STEP,))

    setting = None if wanted == "auto" else wanted
    if await _works(bubblewrap().check(root, programs)):
        return Fit("bubblewrap", setting)
    if wanted == "auto" and await _works(connect("docker", None)):
        return Fit("docker", None, (BUILD_STEP,))
    if wanted == "auto" and await _works(connect("podman", None)):
        return Fit("podman", "podman", (BUILD_STEP,))
    try:
        await bubblewrap().check(root, ())
        return Fit("bubblewrap", setting, (install,))
    except SandreelError as error:
        if blocked_by_apparmor(error):  # It is installed, so the advice below would not help.
            ready = await _works(no_sandbox().check(root, programs))
            return Fit("bubblewrap", setting, (str(error), *(() if ready else (install,))))
    if wanted == "auto":
        return Fit(
            "docker", None, ("No sandbox works here yet. Install and start Docker.", BUILD_STEP)
        )
    return Fit(wanted, wanted, ("Install bubblewrap, which needs Linux.", install))


def require_keys(agents: Sequence[Agent], environment: Environment) -> None:
    """For an isolated sandbox. A run lets pi try, since it knows providers that we do not."""
    require_credentials(agents, environment)
    for agent in agents:
        if isinstance(agent, Cli) and agent.needs_any_key and not environment.secrets:
            name, keys = agent.traits.name, " or ".join(agent.traits.credentials)
            raise UsageError(f"{name} has no credentials in the sandbox; put {keys} in {DOTENV}.")


async def ignores_keys(repository: Repository) -> bool:
    # 128 is for a path behind a symlink, which git cannot add either.
    asked = ("check-ignore", "--quiet", "--no-index", "--", str(DOTENV))
    return (await repository.run(*asked, accept=(1, 128))).code != 1


async def _works(attempt: Awaitable[object]) -> bool:
    try:
        await attempt
    except SandreelError:
        return False
    return True
