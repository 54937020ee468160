"""The settings that machines decide by, under the names of the command's options."""

from typing import Any, TypeVar

from sandreel.events.fleet import FleetSpec
from sandreel.events.options import Declared, declared
from sandreel.events.spec import RunSpec

Spec = TypeVar("Spec", RunSpec, FleetSpec)

RUN_SETTINGS = {one.name: one for one in declared(RunSpec) if one.option.what_if}
FLEET_SETTINGS = {one.name: one for one in declared(FleetSpec) if one.option.what_if}


def settings_for(spec: RunSpec | FleetSpec) -> dict[str, Declared]:
    return RUN_SETTINGS if isinstance(spec, RunSpec) else FLEET_SETTINGS


def value_of(spec: RunSpec | FleetSpec, name: str) -> Any:
    return settings_for(spec)[name].value_in(spec)


def with_settings(spec: Spec, values: dict[str, Any]) -> Spec:
    """The spec with those of the values that are settings of its kind."""
    known = settings_for(spec)
    for name in values.keys() & known.keys():
        spec = known[name].set_in(spec, values[name])
    return spec


def as_typed(value: Any) -> str:
    """A value as one would give it to an option."""
    if isinstance(value, tuple | list):
        return ", ".join(map(as_typed, value)) or "none"
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
