"""The settings that machines decide by, under the names of the command's options."""

from functools import reduce
from typing import Any, NamedTuple, TypeVar

import msgspec

from sandreel.events.fleet import FleetSpec
from sandreel.events.spec import RunSpec

Spec = TypeVar("Spec", RunSpec, FleetSpec)


class Setting(NamedTuple):
    path: str
    kind: Any
    needs_agent: bool = False
    """Only the Agent machine looks at it."""


_TEXTS = tuple[str, ...]
RUN_SETTINGS = {
    "max-iterations": Setting("rules.max_iterations", int),
    "signal": Setting("rules.completion_signals", _TEXTS, True),
    "failure-signal": Setting("rules.failure_signals", _TEXTS, True),
    "signal-match": Setting("rules.signal_match", str, True),
    "idle-timeout": Setting("rules.idle_timeout", float, True),
    "tool-timeout": Setting("rules.tool_timeout", float, True),
    "grace": Setting("rules.grace", float, True),
    "expansion-timeout": Setting("rules.expansion_timeout", float),
    "check-timeout": Setting("rules.check_timeout", float),
    "max-stalled": Setting("rules.max_stalled", int),
    "commit-leftovers": Setting("rules.commit_leftovers", bool),
    "restart-on": Setting("rules.restarts.restart_on", _TEXTS),
    "max-restarts": Setting("rules.restarts.max_restarts", int),
    "within": Setting("rules.restarts.within", float | None),
    "backoff": Setting("rules.restarts.backoff", float),
    "backoff-factor": Setting("rules.restarts.backoff_factor", float),
    "max-backoff": Setting("rules.restarts.max_backoff", float),
    "max-quota-wait": Setting("rules.restarts.max_quota_wait", float),
    "budget-usd": Setting("rules.budget.usd", float | None),
    "budget-tokens": Setting("rules.budget.tokens", int | None),
    "budget-seconds": Setting("rules.budget.seconds", float | None),
    "limits.expression-output": Setting("rules.limits.expression_output", int),
    "limits.run-output": Setting("rules.limits.run_output", int),
    "limits.landed-file": Setting("rules.limits.landed_file", int),
    "limits.stream-line": Setting("rules.limits.stream_line", int, True),
}
FLEET_SETTINGS = {
    "max-parallel": Setting("max_parallel", int),
    "fleet-budget-usd": Setting("budget.usd", float | None),
    "fleet-budget-tokens": Setting("budget.tokens", int | None),
    "fleet-budget-seconds": Setting("budget.seconds", float | None),
}


def settings_for(spec: RunSpec | FleetSpec) -> dict[str, Setting]:
    return RUN_SETTINGS if isinstance(spec, RunSpec) else FLEET_SETTINGS


def value_of(spec: RunSpec | FleetSpec, name: str) -> Any:
    return reduce(getattr, settings_for(spec)[name].path.split("."), spec)


def with_settings(spec: Spec, values: dict[str, Any]) -> Spec:
    """The spec with those of the values that are settings of its kind."""
    known = settings_for(spec)
    for name in values.keys() & known.keys():
        spec = _replaced(spec, known[name].path.split("."), values[name])
    return spec


def _replaced(struct: Any, path: list[str], value: Any) -> Any:
    if path[1:]:
        value = _replaced(getattr(struct, path[0]), path[1:], value)
    return msgspec.structs.replace(struct, **{path[0]: value})


def as_typed(value: Any) -> str:
    """A value as one would give it to an option."""
    if isinstance(value, tuple | list):
        return ", ".join(map(as_typed, value)) or "none"
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
