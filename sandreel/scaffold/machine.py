"""Which sandbox works on this machine, and what it and the agent still need."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandreel.actors.agent.adapters.pi import Pi
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import SandreelError, UsageError
from sandreel.actors.git.repository import Repository
from sandreel.actors.job import programs_of
from sandreel.actors.sandbox.backends.catalog import bubblewrap, docker, no_sandbox
from sandreel.actors.sandbox.backends.docker.engine import connect
from sandreel.actors.sandbox.backends.local.bubblewrap import blocked_by_apparmor
from sandreel.api.settings.environment import DOTENV, Environment, require_credentials
from sandreel.scaffold.catalog import AGENT_PACKAGES

_BUILD = "Build the sandbox's image: sandreel build-image"


@dataclass(frozen=True)
class Fit:
    sandbox: str
    """What runs will use."""
    setting: str | None
    """For config.toml. None where a run makes this same choice by itself."""
    steps: tuple[str, ...] = ()


async def fit(root: Path, wanted: str, agent: Agent) -> Fit:
    programs, package = programs_of((agent,)), AGENT_PACKAGES.get(agent.traits.name)
    install = f"Install the agent on this machine: npm install --global {package}"
    if wanted in ("docker", "podman"):
        return Fit(wanted, wanted, (_BUILD,))
    if wanted == "kubernetes":
        push = f"{_BUILD} --image REGISTRY/NAME; push it, and set `image` in config.toml"
        return Fit(wanted, wanted, (push,))
    if wanted == "none":
        ready = await _works(no_sandbox().check(root, programs))
        return Fit(wanted, wanted, () if ready else (install,))
    if wanted == "auto" and await _works(docker().check_image(root)):
        return Fit("docker", None, (_BUILD,))

    setting = None if wanted == "auto" else wanted
    if await _works(bubblewrap().check(root, programs)):
        return Fit("bubblewrap", setting)
    if wanted == "auto" and await _works(connect("docker", None)):
        return Fit("docker", None, (_BUILD,))
    if wanted == "auto" and await _works(connect("podman", None)):
        return Fit("podman", "podman", (_BUILD,))
    try:
        await bubblewrap().check(root, ())
        return Fit("bubblewrap", setting, (install,))
    except SandreelError as error:
        if blocked_by_apparmor(error):  # It is installed, so the advice below would not help.
            ready = await _works(no_sandbox().check(root, programs))
            return Fit("bubblewrap", setting, (str(error), *(() if ready else (install,))))
    if wanted == "auto":
        return Fit("docker", None, ("No sandbox works here yet. Install and start Docker.", _BUILD))
    return Fit(wanted, wanted, ("Install bubblewrap, which needs Linux.", install))


def require_keys(agents: Sequence[Agent], environment: Environment) -> None:
    """For an isolated sandbox. A run lets pi try, since it knows providers that we do not."""
    require_credentials(agents, environment)
    for agent in agents:
        # With no provider named it goes by the keys that it finds, and it has no free model.
        if isinstance(agent, Pi) and "/" not in (agent.model or "") and not environment.secrets:
            keys = " or ".join(agent.traits.credentials)
            raise UsageError(f"pi has no credentials in the sandbox; put {keys} in {DOTENV}.")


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
