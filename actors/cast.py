"""A run's machines, made from its masked spec in one way for both the run and its replay."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from sandreel.actors.agent.adapters import BuiltinAgent
from sandreel.actors.agent.machine import AgentMachine
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.expander.machine import ExpanderMachine
from sandreel.actors.gateway.machine import GatewayMachine
from sandreel.actors.landing.machine import LandingMachine
from sandreel.actors.sandbox.machine import SandboxMachine
from sandreel.actors.supervisor.machine import SupervisorMachine
from sandreel.events.spec import AgentSpec, RunSpec


class Cast(NamedTuple):
    supervisor: SupervisorMachine
    sandbox: SandboxMachine
    landing: LandingMachine
    expander: ExpanderMachine
    agent: AgentMachine | None
    """None if the run has an agent of the user's own that was not supplied."""
    gateway: GatewayMachine


def builtin_agent(spec: AgentSpec) -> Agent | None:
    agent: Agent | None = msgspec.convert(spec.settings, BuiltinAgent | None)
    return agent


def cast_for(spec: RunSpec, own: Sequence[Agent] = ()) -> Cast:
    """`own` are the user's own agents, in the order in which the spec has them."""
    supplied = iter(own)
    found = [builtin_agent(agent) or next(supplied, None) for agent in spec.agents]
    agents = [agent for agent in found if agent is not None]
    return Cast(
        SupervisorMachine(spec),
        SandboxMachine(spec),
        LandingMachine(spec),
        ExpanderMachine(spec),
        AgentMachine(spec, agents) if len(agents) == len(found) else None,
        GatewayMachine(spec),
    )
