"""The ids that logs give. Those of someone else's log are checked before they are used."""

import re

from sandreel.events.base import Event
from sandreel.events.fleet import CallAdmitted, FleetSpec
from sandreel.events.life import RunJoined
from sandreel.events.spec import RunSpec

OBJECT_ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
"""git would take other text for an option or an expression."""


def id_of(spec: RunSpec | FleetSpec) -> str:
    return spec.run_id if isinstance(spec, RunSpec) else spec.fleet_id


def member_in(event: Event) -> str | None:
    """The run that joins a fleet or a warm sandbox with this event."""
    return event.run_id if isinstance(event, (CallAdmitted, RunJoined)) else None
