"""The runs of a fleet or a warm sandbox that did not end well, grouped by cause."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sandreel.events.fleet import Call
from sandreel.events.reader import LogError
from sandreel.events.spec import chain_of
from sandreel.events.values import Failure
from sandreel.replay.explaining.evidence import Evidence
from sandreel.replay.logs.finding import chain
from sandreel.replay.logs.fleet_tally import FleetTally
from sandreel.replay.logs.status import standing
from sandreel.replay.wording import NO_SIGNAL

# Ids, times and counts differ between runs that failed alike. An exit code or HTTP status does not.
_PARTICULARS = re.compile(r"(?<![\w.])(?!(?<=code )\d|[45]\d\d\b)[a-f]*\d[0-9a-f.]*|(?<=_)\w{12,}")
_ONE_CAUSE = (
    *("auth", "rate_limit", "overloaded", "idle_timeout", "no_progress", "budget"),
    *("conflict", "protected_path", "secret", "damaged", "halted"),
)
"""Kinds that say it all. The others are told apart by their messages."""
_NO_OUTCOME = {
    "crashed": Failure("crashed", "The log has no end, and nothing writes to it."),
    "failed": Failure("unknown", "The run failed, and its log is not beside this one."),
    "cancelled": Failure("cancelled", "The run was stopped."),
}


class Member(msgspec.Struct, frozen=True):
    """`log` is null for a run that never started, or whose log is not at hand."""

    name: str
    run_id: str | None
    log: str | None


class Group(msgspec.Struct, frozen=True):
    """Runs that failed alike. `message` is the first one's."""

    kind: str
    message: str
    runs: list[Member]


def failures_of(evidence: Evidence) -> tuple[int, list[Group]]:
    """How many runs there are, and the groups of those that failed, largest first."""
    groups: dict[tuple[str, str], Group] = {}
    total = 0
    for call in _calls(evidence):
        run_id = call.run_id and chain_of(call.run_id)
        logs = chain(evidence.log.parent.parent, run_id) if run_id and not call.error else []
        damage = evidence.verdict.members.get(run_id or "")
        failure = Failure("damaged", damage.message) if damage else _failure(call, logs)
        total += call.kind == "run" or failure is not None
        if failure:
            key = failure.kind, _likeness(failure, call.key)
            group = groups.setdefault(key, Group(failure.kind, failure.message, []))
            group.runs.append(Member(call.key, run_id, str(logs[-1]) if logs else None))
    return total, sorted(groups.values(), key=lambda group: -len(group.runs))


def _likeness(failure: Failure, name: str) -> str:
    if failure.kind in _ONE_CAUSE:
        return ""
    lines = failure.message.strip().split("\n")
    # A command's failure is told by its last line of output as much as by its status.
    told = f"{lines[0][:300]} {lines[-1][:300]}"
    return _PARTICULARS.sub("", re.sub(rf"(?<!\w){re.escape(name[:300])}(?!\w)", "", told))


def _calls(evidence: Evidence) -> Iterator[Call]:
    if isinstance(evidence.tally, FleetTally):
        yield from evidence.tally.runs
    for number, run_id in enumerate(evidence.members):
        yield Call(key=run_id, kind="run", request="", number=number, run_id=run_id)


def _failure(call: Call, logs: list[Path]) -> Failure | None:
    if not logs:
        return (
            call.error
            or (NO_SIGNAL if call.signal_missing else None)
            or _NO_OUTCOME.get(call.status or "")
        )
    try:
        status, outcome = standing(logs[-1])
    except LogError as error:
        return Failure("damaged", str(error))
    return NO_SIGNAL if outcome.signal_missing else outcome.error or _NO_OUTCOME.get(status)
