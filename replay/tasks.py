"""Each task as it stands, across runs and nights: what fleets reported, joined with the runs."""

import shlex
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any, get_args

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.inbox import Inbox
from sandreel.events.outcome import Message, merged
from sandreel.events.tasks import TaskReported, TaskState
from sandreel.events.values import Usage
from sandreel.replay.index.runs import Index, Run

STATES: tuple[TaskState, ...] = get_args(TaskState)
"""In the order in which they are listed."""


class TaskRow(msgspec.Struct, kw_only=True, gc=False):
    """`id` is unique among the rows, and `next` is the command to type, if there is one.

    `fleet` last reported the task, at `updated`. `runs` are oldest first, and `usage` is theirs.
    """

    id: str
    state: TaskState
    reason: str
    title: str
    source: str
    branch: str | None
    pull_request: str | None
    usage: Usage
    next: str | None
    updated: datetime
    fleet: str
    runs: list[Run]
    messages: tuple[Message, ...]
    key: str
    digest: str

    @property
    def pending(self) -> list[Message]:
        """The messages that no agent has had yet."""
        return [message for message in self.messages if not message.delivered]

    @property
    def agent_run(self) -> Run | None:
        """Its latest run that has an agent, so not one that only lands."""
        return next((run for run in reversed(self.runs) if run.first.agent != "none"), None)

    def as_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        fields = msgspec.structs.asdict(self) | {"runs": [run.id for run in self.runs]}
        del fields["key"], fields["digest"]
        return fields


def read_tasks(runs: Path) -> list[TaskRow]:
    """`runs` is the folder of all runs."""
    # First, since a message leaves the inbox only after a log has it.
    waiting = Inbox(runs).waiting()
    return task_rows(Index(runs).runs(), waiting)


def task_rows(runs: list[Run], waiting: dict[str, list[Message]]) -> list[TaskRow]:
    """From `Index.runs` and `Inbox.waiting`. Those that need the user first, then the newest."""
    runs_of: defaultdict[str, list[Run]] = defaultdict(list)
    latest: dict[str, tuple[datetime, TaskReported, Run]] = {}
    for run in reversed(runs):
        if key := run.links[0].task:
            runs_of[key].append(run)
        for link in run.links:
            for time, report in link.tasks:
                if report.key not in latest or latest[report.key][0] <= time:
                    latest.pop(report.key, None)
                    latest[report.key] = time, report, run
    by_fleet: defaultdict[str, list[TaskRow]] = defaultdict(list)
    for key, (time, report, fleet) in latest.items():
        if report.state != "dropped":
            by_fleet[fleet.id].append(_row(report, time, fleet, runs_of[key], waiting.get(key, [])))
    fleets = {run.id: run for run in runs if run.id in by_fleet}
    rows, taken = [], set[str]()
    for fleet in fleets.values():
        for row in by_fleet[fleet.id]:
            if row.id in taken:  # The first rows of two task files are both `task-1`.
                row.id = f"{row.id}@{fleet.id}"
            taken.add(row.id)
            row.next = _next(row, fleet)
            rows.append(row)
    return sorted(rows, key=lambda row: STATES.index(row.state))


def find_task(rows: list[TaskRow], name: str) -> TaskRow | None:
    """By its whole id. Case matters only where it tells two tasks apart."""
    exact = [row for row in rows if row.id == name]
    alike = exact or [row for row in rows if row.id.casefold() == name.casefold()]
    if len(alike) > 1:
        raise UsageError(f"{name!r} may be {' or '.join(row.id for row in alike)}; type one.")
    return alike[0] if alike else None


def _row(
    report: TaskReported, time: datetime, fleet: Run, runs: list[Run], waiting: list[Message]
) -> TaskRow:
    assert report.state != "dropped"
    usage = runs[0].last.usage if runs else Usage()
    for run in runs[1:]:
        usage += run.last.usage
    told = [message for run in runs for link in run.links for message in link.messages]
    row = TaskRow(
        id=report.id,
        state=report.state,
        reason=report.reason,
        title=report.title,
        source=report.source,
        branch=report.branch,
        pull_request=report.pull_request,
        usage=usage,
        next=None,
        updated=time,
        fleet=fleet.id,
        runs=runs,
        messages=merged(told, waiting) if told or waiting else (),
        key=report.key,
        digest=report.digest,
    )
    row.state, row.reason = _standing(row, fleet)
    return row


def _standing(row: TaskRow, fleet: Run) -> tuple[TaskState, str]:
    """A report may be out of date: its fleet may have died, or its question been answered."""
    status = fleet.status
    if status == "damaged":
        return "failed", f"The logs of its fleet cannot be believed. {_problem(fleet)}"
    if row.runs and row.runs[-1].last.status == "running":
        return "running", row.runs[-1].last.name or ""
    if row.state == "running" and status == "crashed":
        return "failed", "Its fleet crashed."
    if row.state == "running" and status != "running":
        return "waiting", f"Its fleet ended first. {_problem(fleet)}".strip()
    if row.state == "needs_you" and row.pending:
        return "waiting", f"It has an answer from {row.pending[-1].sender}."
    if row.state == "waiting" and not row.reason:
        if status == "running":
            return "waiting", "It waits for its turn."
        cause = "It crashed." if status == "crashed" else _problem(fleet)
        return "waiting", f"Its fleet ended before it started. {cause}".strip()
    return row.state, row.reason


def _problem(fleet: Run) -> str:
    return fleet.error.message if fleet.error and fleet.error.kind not in ("exit", "runs") else ""


def _next(row: TaskRow, fleet: Run) -> str | None:
    if row.state in ("done", "in_review"):
        return None
    name = ("-- " if row.id.startswith("-") else "") + shlex.quote(row.id)
    status = fleet.status
    if status == "damaged":
        return f"sandreel verify {fleet.id}"
    if row.state == "needs_you":
        return f'sandreel tell {name} "..."'
    if row.state == "running":
        return f"sandreel show {row.runs[-1].id if row.runs else fleet.id}"
    if row.state == "failed" and status != "crashed" and not row.pending:
        failed = [run for run in row.runs if run.owner and run.last.status != "completed"]
        if failed and failed[-1] is row.runs[-1]:
            return f"sandreel why {failed[-1].id}"
    return None if status == "running" else command_to_go_on(row, fleet)


def command_to_go_on(row: TaskRow, fleet: Run) -> str:
    """A task file's fleet is resumed, since a new one would do all of its tasks again."""
    if fleet.first.has_task_file:
        retry = row.state == "failed" and not row.pending and fleet.status != "crashed"
        return f"sandreel resume {fleet.id}" + " --retry-failed" * retry
    if fleet.status == "crashed":
        return f"sandreel resume {fleet.id}"
    return "sandreel start" + (f" --only {shlex.quote(row.id)}" if row.state == "failed" else "")
