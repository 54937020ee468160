"""A run's actors. Their machines are made from the masked spec, for the run and for replay."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from sandreel.actors.agent.adapters import BuiltinAgent
from sandreel.actors.agent.machine import AgentMachine
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.expander.machine import ExpanderMachine
from sandreel.actors.gateway.machine import GatewayMachine
from sandreel.actors.landing.machine import LandingMachine
from sandreel.actors.machine import Machine
from sandreel.actors.sandbox.machine import SandboxMachine
from sandreel.actors.supervisor.machine import SupervisorMachine
from sandreel.events.spec import AgentSpec, RunSpec


class Actor(NamedTuple):
    machine: Callable[[RunSpec, Sequence[Agent]], Machine[Any] | None]
    shell: str | None = None
    """A `Shell` class. It is named and not imported, so that replay loads nothing that does I/O."""


def builtin_agent(spec: AgentSpec) -> Agent | None:
    agent: Agent | None = msgspec.convert(spec.settings, BuiltinAgent | None)
    return agent


def _agent_machine(spec: RunSpec, own: Sequence[Agent]) -> AgentMachine | None:
    """None if the run has an agent of the user's own that was not supplied."""
    supplied = iter(own)
    found = [builtin_agent(agent) or next(supplied, None) for agent in spec.agents]
    agents = [agent for agent in found if agent is not None]
    return AgentMachine(spec, agents) if len(agents) == len(found) else None


ACTORS = (
    Actor(
        lambda spec, _: SupervisorMachine(spec), "sandreel.actors.supervisor.shell:SupervisorShell"
    ),
    Actor(lambda spec, _: SandboxMachine(spec), "sandreel.actors.sandbox.shell:SandboxShell"),
    Actor(lambda spec, _: LandingMachine(spec), "sandreel.actors.landing.shell:LandingShell"),
    Actor(lambda spec, _: ExpanderMachine(spec)),
    Actor(_agent_machine, "sandreel.actors.metering:MeteringShell"),
    Actor(lambda spec, _: GatewayMachine(spec), "sandreel.actors.gateway.shell:GatewayShell"),
)


def actors_for(spec: RunSpec, own: Sequence[Agent] = ()) -> list[tuple[Machine[Any], str | None]]:
    """Each machine with its shell. `own` are the user's own agents, in the order of the spec."""
    return [(machine, actor.shell) for actor in ACTORS if (machine := actor.machine(spec, own))]
