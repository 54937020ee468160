"""Which settings a run's end hung on, and what its owner might type next."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sandreel.actors.budget import is_spent
from sandreel.events import agent, commands, fleet, landing, life
from sandreel.events.base import Event
from sandreel.events.fleet import FleetSpec
from sandreel.events.spec import Budget, RunSpec
from sandreel.events.values import STORAGE_FAULTS, Failure, Usage
from sandreel.replay.debugging.settings import RUN_SETTINGS, as_typed, value_of

_TIMEOUTS = {"expression": "expansion-timeout", "check": "check-timeout", "commit": "check-timeout"}
_WORTH_RAISING = (
    "idle-timeout",
    "tool-timeout",
    "expansion-timeout",
    "check-timeout",
    "budget-usd",
    "budget-tokens",
    "budget-seconds",
    "max-restarts",
    "max-stalled",
)
_HAVE_THEIR_REMEDY = (
    "conflict",
    "reversal",
    "protected_path",
    "too_large",
    "secret",
    "unsaved",
    "limit",
)
_SEE_THE_PROMPT = ("agent", "failure_signal", "no_progress", "output")


def settings_behind(
    spec: RunSpec | FleetSpec, events: Sequence[Event], status: str, error: Failure | None
) -> dict[str, Any]:
    """The settings by which these events, and then the outcome if there is one, were decided."""
    if isinstance(spec, FleetSpec):
        names = [name for event in events for name in _of_fleet_event(event)]
        if not status and isinstance(events[-1], fleet.CallAdmitted):
            names.append("max-parallel")
        return {name: value_of(spec, name) for name in names}
    names = [name for event in events for name in _of_event(spec, event)]
    names += _of_outcome(spec, status, error)
    others = {
        "check": spec.rules.check,
        "allow-protected": spec.rules.allow_protected,
        "allow-secrets": spec.rules.allow_secrets,
        "output.max-retries": spec.output and spec.output.max_retries,
    }
    return {name: value_of(spec, name) if name in RUN_SETTINGS else others[name] for name in names}


def _budgets(failure: Failure, owner: str) -> Iterator[str]:
    limit = failure.data.get("limit")
    if failure.data.get("owner") == owner and limit in Budget.__struct_fields__:
        yield f"budget-{limit}"


def _of_fleet_event(event: Event) -> Iterator[str]:
    if isinstance(event, fleet.FleetHalted):
        yield from (f"fleet-{name}" for name in _budgets(event.failure, "fleet"))


def _of_event(spec: RunSpec, event: Event) -> Iterator[str]:
    match event:
        case agent.IdleKilled(_, tool):
            yield "tool-timeout" if tool else "idle-timeout"
        case agent.GraceStarted() | agent.GraceExpired():
            yield "grace"
        case agent.SignalSeen(signal):
            yield "failure-signal" if signal in spec.rules.failure_signals else "signal"
        case agent.SignalIgnored() | agent.SignalWithdrawn():
            yield "signal-match"
        case commands.CommandTimedOut(role=role) if role in _TIMEOUTS:
            yield _TIMEOUTS[role]
        case commands.LimitReached():
            yield "limits.run-output"
        case agent.ExpansionFailed(failure) if failure.data.get("limit") == "expression_output":
            yield "limits.expression-output"
        case landing.CheckFinished():
            yield "check"
        case life.RestartScheduled():
            yield from ("restart-on", "max-restarts", "backoff")
        case life.QuotaParked():
            yield "max-quota-wait"
        case life.AbortRequested(failure):
            yield from _budgets(failure, "run")


def _of_outcome(spec: RunSpec, status: str, error: Failure | None) -> list[str]:
    if error is None:
        return ["max-iterations", "signal"] if status == "finished" and spec.mode == "run" else []
    if error.data.get("limit") == "max_quota_wait":
        return ["max-quota-wait"]
    if error.kind in spec.rules.restarts.restart_on and not error.final:
        return ["max-restarts"]
    if error.kind == "check" and error.final:  # More iterations would not help.
        return []
    return {
        "check": ["max-iterations"],
        "context": ["max-iterations"],
        "no_progress": ["max-stalled"],
        "protected_path": ["allow-protected"],
        "secret": ["allow-secrets"],
        "too_large": ["limits.landed-file"],
        "output": ["output.max-retries"],
    }.get(error.kind, [])


class Ending(NamedTuple):
    """`run` is what stands for the run or fleet in a command.

    `instead_of_resume` has the commands to suggest where this log cannot itself be resumed.
    """

    run: str
    status: str
    error: Failure | None
    settings: dict[str, Any]
    usage: Usage
    instead_of_resume: list[str] | None
    of_task: bool = False
    unlisted_hosts: Sequence[str] = ()
    """Those that the agent asked for in vain."""

    def resumed(self, flags: str = "") -> list[str]:
        if self.instead_of_resume is not None:
            return self.instead_of_resume
        return [f"sandreel resume {self.run}{flags}"]

    def raised(self, name: str) -> str:
        """The flag with a higher value. What was spent may be far past a budget."""
        spent = {"usd": self.usage.cost_usd, "tokens": self.usage.tokens}
        value = max(self.settings[name] or 0, spent.get(name.rpartition("-")[2]) or 0)
        return f" --{name} {as_typed(3 * value or 3)}"


def _cut_short(ending: Ending) -> list[str] | None:
    run = ending.run
    return {
        "running": [f"sandreel events {run} --follow"],
        "damaged": [f"sandreel verify {run}"],
        "cancelled": ending.resumed(),
        "crashed": ending.resumed(),
    }.get(ending.status)


def next_for_run(ending: Ending, iteration: int | None, prompt_file: str | None) -> list[str]:
    run, status, error, settings, *_ = ending
    kind = error.kind if error else None
    if (commands := _cut_short(ending)) is not None:
        return commands
    if kind in STORAGE_FAULTS or (error and error.of_publishing):
        return ending.resumed()
    if error and is_spent(error) and (budget := f"budget-{error.data['limit']}") in settings:
        return ending.resumed(ending.raised(budget))
    if kind == "question" or (kind == "failure_signal" and ending.of_task):
        return [f'sandreel tell {run} "..."']
    if kind == "internal":
        return [f"sandreel replay {run} --step"]
    commands = ["sandreel doctor"] if kind in ("auth", "sandbox") else []
    if "signal-match" in settings:
        commands.append(f"sandreel replay {run} --set signal-match=anywhere")
    if iteration is None or status == "completed" or kind in _HAVE_THEIR_REMEDY:
        return commands
    if ending.of_task and not commands:  # Only this goes on with the task, and from its work.
        commands.append(f'sandreel tell {run} "..."')
    if see_prompt := kind in _SEE_THE_PROMPT or status == "finished":
        commands.append(f"sandreel show {run} --prompt {iteration}")
    fork = f"sandreel fork {run}"
    if prompt_file and (see_prompt or kind == "prompt"):
        # Or the fork would have the recorded text, and not what the owner has mended.
        fork += " " + shlex.quote(f"./{prompt_file}" if prompt_file[0] == "-" else prompt_file)
    fork += f" --iteration {iteration}"
    if name := next((one for one in settings if one in _WORTH_RAISING), None):
        fork += ending.raised(name)
    elif settings.get("max-iterations") == 1:  # Any other number, a fork has to itself again.
        fork += " --max-iterations 3"
    fork += "".join(f" --allow-host {shlex.quote(one)}" for one in ending.unlisted_hosts[:3])
    return [*commands, fork]


def next_for_fleet(ending: Ending, takes_flags: bool) -> list[str]:
    """Only a task file's fleet `takes_flags`. A script sets its own budget."""
    error, settings = ending.error, ending.settings
    if (commands := _cut_short(ending)) is not None:
        return commands
    if error is None or error.kind == "exit":
        return []
    if error.kind in ("script", "log"):
        return ending.resumed()
    raised = "".join(ending.raised(name) for name in settings if takes_flags and "budget" in name)
    return ending.resumed(f" --retry-failed{raised}")
