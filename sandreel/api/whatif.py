"""Try other settings on a recorded run, checked as they are for a real one."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import msgspec

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.catalog import builtin_agent
from sandreel.actors.errors import UsageError
from sandreel.api.settings.config import RUN_OPTIONS
from sandreel.api.settings.validation import check_bounds, check_rules
from sandreel.events.fleet import FleetSpec
from sandreel.events.spec import RunSpec, chain_of
from sandreel.replay.debugging.recompute import Divergence
from sandreel.replay.debugging.settings import (
    FLEET_SETTINGS,
    RUN_SETTINGS,
    as_typed,
    value_of,
    with_settings,
)
from sandreel.replay.debugging.whatif import Difference, Trial
from sandreel.replay.logs.finding import name_of, opening_of, with_members
from sandreel.replay.logs.ids import id_of
from sandreel.replay.lookup import Logs, logs_of

_KNOWN = RUN_SETTINGS | FLEET_SETTINGS
_FOR_THE_WORLD = {
    *("prompt", "prompt-file", "prompt-args", "arg", "shell-arg", "strategy", "output"),
    *(one.name for one in RUN_OPTIONS if not one.option.what_if and "." not in one.name),
}
_BY_KEYWORD = {one.python: name for name, one in RUN_SETTINGS.items()}
_WANTED = {int: "a whole number", float: "a number", bool: "true or false", str: "one word"}


class WhatIf(msgspec.Struct, kw_only=True):
    """`differences` has the first of each run, and of the fleet, that would have differed.

    `warnings` name the agents whose spending a budget cannot see.
    `unchecked` tells of each log that today's rules can follow only in part.
    With a `divergence`, `diverged_log` does not replay under its own settings.
    """

    settings: dict[str, Any]
    logs: int = 0
    decisions: int = 0
    differences: list[Difference] = []
    warnings: list[str] = []
    unchecked: list[str] = []
    divergence: Divergence | None = None
    diverged_log: str | None = None

    @property
    def difference(self) -> Difference | None:
        return self.differences[0] if self.differences else None


def what_if(run: Logs, /, *, adapters: Sequence[Agent] = (), **settings: Any) -> WhatIf:
    """Run the machines over the recorded facts under other settings, such as `idle_timeout=5`."""
    return try_settings(logs_of(run), settings, adapters)


def try_settings(logs: list[Path], given: Mapping[str, Any], adapters: Sequence[Agent]) -> WhatIf:
    names = RUN_SETTINGS if isinstance(opening_of(logs[0]).spec, RunSpec) else _KNOWN
    values = dict(_value(name, value, names, logs[-1]) for name, value in given.items())
    found, ended = WhatIf(settings=values), set[str]()
    specs = {log: opening_of(log).spec for log in with_members(logs)}
    if values.keys() & RUN_SETTINGS and not any(isinstance(s, RunSpec) for s in specs.values()):
        raise UsageError("The logs of this fleet's runs are not beside it; use its whole archive.")
    for log, spec in specs.items():
        try:
            changes = _changes(spec, values)
        except UsageError as error:
            raise UsageError(f"{error} The settings are {', '.join(names)}.") from None
        name = chain_of(id_of(spec))
        if name in ended:  # What was resumed would itself have been another run.
            continue
        trial = Trial(log, changes, adapters)
        if isinstance(spec, RunSpec) and "agent" not in trial.replayer.machines:
            _refuse_without_adapter(values)
        found.warnings += (one for one in _unmeasured(spec, values) if one not in found.warnings)
        result = trial.run()
        found.logs += 1
        found.decisions += trial.replayer.report.decisions
        if isinstance(result, Divergence):
            found.divergence, found.diverged_log = result, str(log)
            break
        if note := trial.replayer.report.note:
            ended.add(name)
            found.unchecked.append(f"{name}: {note}")
        if result:
            ended.add(name)
            found.differences.append(result)
    return found


def _value(name: str, value: Any, names: Mapping[str, Any], log: Path) -> tuple[str, Any]:
    name = name.strip().removeprefix("--").replace("-", "_")
    name = _BY_KEYWORD.get(name, name.replace("_", "-"))
    if name in _FOR_THE_WORLD:
        raise UsageError(
            f"`{name}` changes what the agent or the sandbox is given, and the log cannot tell "
            f"what would come of that; try it for real with `sandreel fork {name_of(log)}`."
        )
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        guess = f" (did you mean {close[0]}?)" if close else ""
        raise UsageError(f"There is no setting {name!r}{guess}; use one of {', '.join(names)}.")
    kind = names[name].kind
    if kind == tuple[str, ...]:
        value = [value] if isinstance(value, str) else value
    elif isinstance(value, list) and value:  # Given more than once, the last stands.
        value = value[-1]
    first = names[name].kinds[0]
    words = get_args(first) if get_origin(first) is Literal else ()
    try:
        text = isinstance(value, str) and first is not str and not words
        return name, msgspec.convert(_number(value) if text else value, kind, strict=not text)
    except (msgspec.ValidationError, ValueError):
        wanted = " or ".join(words) or _WANTED.get(first, "text")
        wanted += ", or none" if NoneType in get_args(kind) else ""
        raise UsageError(
            f"`{name}` cannot be {as_typed(value)!r}; give {wanted}. "
            f"The settings are {', '.join(names)}."
        ) from None


def _number(text: str) -> Any:
    """As the options of `run` read it, which take more than JSON does, such as `.5`."""
    if text.lower() in ("none", "true", "false"):
        return None if text.lower() == "none" else text
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def _changes(spec: RunSpec | FleetSpec, values: dict[str, Any]) -> dict[str, Any]:
    """The values as the options of the same names would act, if they are in range."""
    if isinstance(spec, FleetSpec):
        check_bounds(FleetSpec, with_settings(spec, values))
        return values
    changes = dict(values)
    for name, one in RUN_SETTINGS.items():
        leader = (one.option.follows or "").replace("_", "-")
        if leader in values and value_of(spec, leader) == one.value_in(spec):
            changes.setdefault(name, values[leader])
        if one.option.adds and name in values:
            changes[name] = (*one.value_in(spec), *values[name])
    check_rules(with_settings(spec, changes).rules)
    return changes


def _unmeasured(spec: RunSpec | FleetSpec, values: dict[str, Any]) -> Iterator[str]:
    if isinstance(spec, FleetSpec):
        return
    needs = {"usd": "tokens" if spec.rules.prices else "cost", "tokens": "tokens"}
    for agent in filter(None, map(builtin_agent, spec.agents)):
        for unit, needed in needs.items():
            given = values.get(f"budget-{unit}") or values.get(f"fleet-budget-{unit}")
            has_list_prices = unit == "usd" and agent.traits.read_usage
            if given and needed not in agent.traits.measures and not has_list_prices:
                yield f"{agent.traits.name} reports no {needed}, so `run` refuses that budget."


def _refuse_without_adapter(values: dict[str, Any]) -> None:
    for name in values:
        if _KNOWN[name].option.what_if == "with adapter":
            raise UsageError(
                f"`{name}` acts on the stream of an agent of your own, which only its adapter can "
                "read; give that with --adapter MODULE:NAME."
            )
