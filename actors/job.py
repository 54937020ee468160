"""A run as its shells know it: the spec, and the real things that the log only describes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.folders import runs_folder
from sandreel.actors.gateway.keys import HeldRoute
from sandreel.actors.git.repository import Repository
from sandreel.actors.queue.shell import QueueLink
from sandreel.actors.sandbox.protocol import Sandbox
from sandreel.events.life import FleetBudgetNoticed
from sandreel.events.secrets import Secrets
from sandreel.events.spec import RunSpec

if TYPE_CHECKING:
    from sandreel.actors.gateway.playback.player import Script


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    repository: Repository
    agents: tuple[Agent, ...]
    sandbox: Sandbox
    programs: tuple[str, ...]
    secrets: Secrets = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    """For every command."""
    agent_env: tuple[Mapping[str, str], ...] = field(repr=False)
    """For each agent's own commands, on top of `env`."""
    validate: Callable[[str], Any]
    """Turns tagged text into JSON values, or raises why it cannot."""
    fleet_allowance: Callable[[], FleetBudgetNoticed] = FleetBudgetNoticed
    routes: tuple[HeldRoute, ...] = ()
    host_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For hooks on the host: `env`, with the keys that the Gateway holds."""
    script: "Script | None" = field(default=None, repr=False)
    """A re-run's recorded answers."""
    queue: QueueLink | None = None

    @property
    def folder(self) -> Path:
        return runs_folder(self.repository.root) / self.spec.run_id


def programs_of(agents: tuple[Agent, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (agent.traits.program for agent in agents))))
