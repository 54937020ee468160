"""A fleet's result, put together from its log and those of its runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import msgspec

from sandreel.actors.errors import SandreelError
from sandreel.api.result import Result
from sandreel.events.fleet import Call, FleetSpec
from sandreel.events.outcome import Outcome
from sandreel.events.spec import chain_of
from sandreel.events.values import Failure, Status, Usage
from sandreel.replay.logs.finding import chain, opening_of
from sandreel.replay.logs.status import fleet_standing, standing
from sandreel.replay.logs.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class FleetResult:
    fleet_id: str
    name: str
    status: Status
    usage: Usage
    log: Path
    runs: list[Result[Any]]
    warnings: list[str]
    error: Failure | None

    @property
    def ok(self) -> bool:
        return self.status in ("completed", "finished") and not self.signal_missing

    @property
    def signal_missing(self) -> bool:
        return any(run.signal_missing for run in self.runs)

    def as_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        own = msgspec.to_builtins(replace(self, runs=[]), enc_hook=str)
        return {**own, "runs": [run.as_dict() for run in self.runs]}


class FleetStopped(SandreelError):
    """The fleet was stopped from outside, or could not write its log. `result` has its runs."""

    def __init__(self, result: FleetResult) -> None:
        super().__init__(result.error.message if result.error else result.status)
        self.result = result


def result_of(log: Path) -> Result[Any] | FleetResult:
    """For a log that is read later, and so may have been altered. Its status is then `damaged`."""
    verdict, spec = Verdict(log), opening_of(log).spec
    result: Result[Any] | FleetResult
    if isinstance(spec, FleetSpec):
        result = fleet_result(log, verdict.members)
    elif verdict.damage:
        return _damaged(log, spec.run_id, spec.name, verdict.damage)
    else:
        result = run_result(log)
    if verdict.damage:
        return replace(result, status=cast(Status, "damaged"), error=verdict.damage)
    return replace(result, warnings=[*result.warnings, verdict.doubt]) if verdict.doubt else result


def _damaged(log: Path, run_id: str, name: str | None, damage: Failure) -> Result[Any]:
    status = cast(Status, "damaged")
    return Result.of(Outcome(run_id=run_id, name=name, status=status, error=damage), log)


def run_result(log: Path) -> Result[Any]:
    """The status of a run that has not ended is `running` or `crashed`."""
    state, outcome = standing(log)
    return replace(Result.of(outcome, log), status=cast(Status, state))


def fleet_result(log: Path, damaged: Mapping[str, Failure] = {}) -> FleetResult:
    status, tally = fleet_standing(log)
    ended = tally.ended
    runs, warnings = [], list(ended.warnings if ended else ())
    for call in tally.runs:
        if damage := damaged.get(chain_of(call.run_id or "")):
            result = _damaged(log, call.run_id or "", call.key, damage)
        else:
            result = _result_of(call, log, bool(ended))
        # A warm sandbox is no run, but its failure belongs in the list.
        if call.kind == "run" or result.status in ("failed", "damaged"):
            runs.append(result)
        else:
            warnings += (one for one in result.warnings if one not in warnings)
    return FleetResult(
        fleet_id=tally.spec.fleet_id,
        name=tally.spec.name,
        status=cast(Status, status),
        usage=tally.usage,
        log=log,
        runs=runs,
        warnings=warnings,
        error=ended.error if ended else None,
    )


def _result_of(call: Call, fleet_log: Path, fleet_ended: bool) -> Result[Any]:
    logs = chain(fleet_log.parent.parent, call.run_id or "")
    if logs and not call.error:
        return run_result(logs[-1])
    status = call.status or ("cancelled" if fleet_ended else "waiting")
    if call.error:
        status = "cancelled" if call.error.kind == "cancelled" else "failed"
    outcome = Outcome(
        run_id=call.run_id or "",
        name=call.key,
        status=cast(Status, status),
        usage=call.usage,
        error=call.error,
        signal_missing=call.signal_missing,
    )
    return Result.of(outcome, fleet_log)
