"""Each task as it stands, across runs and nights: what fleets reported, joined with the runs."""

import shlex
from collections import defaultdict
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias, get_args

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.inbox import Inbox
from sandreel.actors.supervisor.questions import LINE, question_in
from sandreel.events.outcome import Message, merged
from sandreel.events.tasks import TaskReported, TaskState
from sandreel.events.values import Usage
from sandreel.replay.index.runs import Index, Run
from sandreel.replay.wording import gist

STATES: tuple[TaskState, ...] = get_args(TaskState)
"""In the order in which they are listed."""
_Report: TypeAlias = tuple[datetime, TaskReported, Run]
"""When it was made, and by which fleet."""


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
    reports: defaultdict[str, list[_Report]] = defaultdict(list)
    fleets: dict[str, tuple[Run, str]] = {}
    for run in reversed(runs):
        if key := run.links[0].task:
            runs_of[key].append(run)
        for link in run.links:
            if link.tasks:
                fleets[run.id] = run, run.status
            for time, report in link.tasks:
                reports[report.key].append((time, report, run))
    by_fleet: defaultdict[str, list[TaskRow]] = defaultdict(list)
    for key, history in reports.items():
        history.sort(key=itemgetter(0))
        time, report, fleet = history[-1]
        if report.state != "dropped":
            own = _since_it_was_done(history, runs_of[key]) if history[1:] else runs_of[key]
            by_fleet[fleet.id].append(_row(report, time, fleet, own, waiting.get(key, [])))
    rows, taken = [], set[str]()
    for fleet, status in reversed(fleets.values()):
        for row in by_fleet[fleet.id]:
            if row.id in taken:  # The first rows of two task files are both `task-1`.
                row.id = f"{row.id}@{fleet.id}"
            taken.add(row.id)
            row.state, row.reason = _standing(row, fleet, status)
            row.next = _next(row, fleet, status)
            rows.append(row)
    return sorted(rows, key=lambda row: STATES.index(row.state))


def _since_it_was_done(history: list[_Report], runs: list[Run]) -> list[Run]:
    """An id may be used again, and the new task has neither the old one's cost nor its messages."""
    _, latest, fleet = history[-1]
    for time, report, other in reversed(history):
        if report.state == "done" and other is not fleet:
            since = [run for run in runs if run.first.started > time]
            if since or latest.state != "done":
                return since
    return runs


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
    return TaskRow(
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


def _standing(row: TaskRow, fleet: Run, status: str) -> tuple[TaskState, str]:
    """A report may be out of date: its fleet may have died, or its question been answered."""
    last, state = row.runs[-1] if row.runs else None, row.state
    if status == "damaged":
        return "failed", f"The logs of its fleet cannot be believed. {_problem(fleet)}"
    if last and last.last.status == "running":
        queued = last.last.queued
        return "running", f"In the merge queue, it waits for {queued.words}." if queued else ""
    if state == "waiting" and not row.reason and last and last.last.updated > row.updated:
        state = "running"
    if state == "running" and status == "crashed":
        return "failed", "Its fleet crashed."
    if state == "running" and status != "running":
        return "waiting", f"Its fleet ended before it was finished. {_problem(fleet)}".strip()
    if state == "running" and not (last and last.last.updated >= row.updated):
        return "waiting", "It waits for a free slot, or for its sandbox."
    if row.messages and (pending := row.pending):
        if state in ("needs_you", "failed", "in_review"):
            return "waiting", f"It has a message from {pending[-1].sender} to go on with."
        if state == "done":
            return "done", f"A message from {pending[-1].sender} came too late for its agent."
    if state == "waiting" and not row.reason:
        if status == "running":
            return "waiting", "It waits for its turn."
        cause = "It crashed." if status == "crashed" else _problem(fleet)
        return "waiting", f"Its fleet ended before it started. {cause}".strip()
    return state, row.reason


def _problem(fleet: Run) -> str:
    return fleet.error.message if fleet.error and fleet.error.kind not in ("exit", "runs") else ""


def _next(row: TaskRow, fleet: Run, status: str) -> str | None:
    if row.state in ("done", "in_review"):
        return None
    if status == "damaged":
        return f"sandreel verify {fleet.id}"
    if row.state == "needs_you":
        return command_to_answer(row.id)
    if row.state == "running":
        return f"sandreel show {row.runs[-1].id if row.runs else fleet.id}"
    if row.state == "failed" and status != "crashed":
        if row.runs and row.runs[-1].status != "completed":
            return f"sandreel why {row.runs[-1].id}"
        if row.pull_request and not row.branch:  # It was rejected, which any fleet may report.
            return None
        if status != "running" and not fleet.first.has_task_file:
            return f"sandreel start --only={shlex.quote(row.id)}"
    return None if status == "running" else command_to_go_on(fleet, answered=bool(row.pending))


def command_to_answer(id: str) -> str:
    return f'sandreel tell {"-- " * id.startswith("-")}{shlex.quote(id)} "..."'


def command_to_go_on(fleet: Run, *, answered: bool = True) -> str:
    """A task file's fleet is resumed, since a new one would do all of its tasks again."""
    unfinished = fleet.status in ("crashed", "cancelled") and not answered
    resumes = fleet.first.has_task_file or unfinished
    return f"sandreel resume {fleet.id}" if resumes else "sandreel start"


def headline(row: TaskRow) -> str:
    """Its question or cause, in a line."""
    return question_in(row.reason) if row.state == "needs_you" else gist(row.reason, LINE)
