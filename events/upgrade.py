"""Fill in the fields that logs of Sandreel 0.1.0 lack, from the words and names that it wrote.

Only the reader of a log calls this, so all other code can rely on the fields. The texts here are
those of that release, and stay as they are when today's are reworded.
"""

import re
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import asdict, replace

from sandreel.events.base import Event
from sandreel.events.commands import CommandRequested, CommandStarted, Role
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure

_ROLES = get_args(Role)
_NO_AGENT = "echo '<promise>COMPLETE</promise>'"
_BUDGET = re.compile(r"The (run|fleet) has (spent|used up|used) ")
_UNITS = {"spent": "usd", "used up": "seconds", "used": "tokens"}
_LIMITS = {
    ("prompt", "`limits.expression_output`"): "expression_output",
    ("rate_limit", "`max_quota_wait`"): "max_quota_wait",
}


def upgraded(event: Event) -> Event:
    if not hasattr(event, "command"):
        whole: Event = _upgraded(event)
        return whole
    role = event.command.partition("-")[0]
    if role == "agent" or role not in _ROLES:  # That is the default, and nearly all of a log.
        return event
    if isinstance(event, CommandRequested | CommandStarted):
        return replace(event, invocation=replace(event.invocation, role=role))
    return replace(event, role=role) if hasattr(event, "role") else event


def _upgraded(value: Any) -> Any:
    if isinstance(value, Failure):
        return value if value.data else replace(value, data=_data_of(value))
    if isinstance(value, tuple):
        return tuple(map(_upgraded, value))
    if not isinstance(value, Struct):
        return value
    fields = {name: _upgraded(one) for name, one in asdict(value).items()}
    if isinstance(value, RunSpec):
        commands = {
            (agent.settings or {}).get("shell_command") == _NO_AGENT for agent in value.agents
        }
        fields["only_lands"] = commands == {True} and value.prompt.text.startswith("Land ")
    return replace(value, **fields)


def _data_of(failure: Failure) -> dict[str, Any]:
    if failure.kind == "budget" and (found := _BUDGET.match(failure.message)):
        return {"owner": found[1], "limit": _UNITS[found[2]]}
    for (kind, words), limit in _LIMITS.items():
        if failure.kind == kind and words in failure.message:
            return {"limit": limit}
    return {}
