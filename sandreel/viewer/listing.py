"""The tasks and the runs, as the rows of the page's lists.

Counts and a fleet's shares are worked out here, from all the rows, so that no filter changes them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from sandreel.events.spec import chain_of
from sandreel.events.values import Failure, Usage
from sandreel.replay import wording
from sandreel.replay.auditing.costs import charges_of, unpriced_in, usage_of
from sandreel.replay.index.runs import Run
from sandreel.replay.tasks import TaskRow
from sandreel.viewer.clipping import SHORTEST, clip
from sandreel.viewer.markup.markdown import rendered

Row = dict[str, Any]
LONGEST_CAUSE = 4_000
_GROUPS = {"running": "running", "cancelled": "stopped", "completed": "well", "finished": "well"}


def quiet_seconds(run: Run) -> float:
    """How long a running log has had no new line."""
    if run.last.status != "running":
        return 0
    return max(0, (datetime.now(UTC) - run.last.updated).total_seconds())


def cause_of(run: Run) -> Failure | None:
    if run.status == "crashed":
        return Failure("crashed", "The log has no end, and nothing is writing it.")
    if not run.signal_missing:
        return run.error
    if run.first.kind == "run":
        return wording.NO_SIGNAL
    return Failure("runs", "A prompt asked for a completion signal that never came.")


def error_of(failure: Failure | None, most: int) -> Row | None:
    if not failure:
        return None
    message = clip(failure.question or failure.message, most)
    said = failure.question or wording.cause_of(failure).strip().partition("\n")[0]
    line = wording.gist(said, SHORTEST)
    asks = failure.question is not None
    return {"kind": failure.kind, "message": message, "line": line, "asks": asks}


def web_address(url: str | None) -> str | None:
    """A log may be a stranger's, so only this becomes a link."""
    return url if url and url.isprintable() and url.startswith(("https://", "http://")) else None


def _has_unpriced(run: Run) -> bool:
    own = any(spend.unpriced for link in run.links for spend in link.spends)
    return own or any(map(_has_unpriced, run.members))


def _spent(usage: Usage, runs: Iterable[Run] = ()) -> Row:
    """As in `audit`, a sum is partial if it leaves out an agent whose cost is unknown."""
    lacking = usage.cost_usd is not None and any(map(_has_unpriced, runs))
    marks = {"partial": usage.partial or lacking, "estimated": usage.estimated}
    return {"tokens": usage.tokens, "cost": usage.cost_usd, **marks}


def _group(run: Run, cause: Failure | None) -> str:
    if cause and cause.question is not None:
        return "asks"
    return "wrong" if run.signal_missing else _GROUPS.get(run.status, "wrong")


def run_row(run: Run) -> Row:
    """`group` is what it is counted as. A fleet or sandbox counts only for a fault of its own."""
    first, last, quiet, cause = run.first, run.last, quiet_seconds(run), cause_of(run)
    group = _group(run, cause)
    shares = Counter(_groups_in(run))
    # A template's script exits with 1 when a task is undone, which its run already counts for.
    passed_on = ("runs", "exit") if shares["wrong"] or shares["asks"] else ("runs",)
    own_fault = group == "wrong" and not (cause and cause.kind in passed_on)
    return {
        "id": run.id,
        "key": run.id,
        "kind": first.kind,
        "name": clip(last.name or first.name or "", SHORTEST),
        "prompt": first.prompt_file or first.prompt,
        "owner": run.owner,
        "status": run.status,
        "group": group if first.kind == "run" or own_fault else None,
        "error": error_of(cause, LONGEST_CAUSE),
        "agent": "no agent" if first.agent == "none" else first.model or first.agent,
        "started": first.started,
        "seconds": run.seconds + quiet,
        "quiet": quiet,
        "iterations": last.iterations if first.kind == "run" else None,
        "commits": run.commits,
        "queue": _place(run),
        "rerun_of": first.rerun_of and chain_of(first.rerun_of),
        "shares": None if first.kind == "run" else shares,
        **_spent(run.usage, [run]),
    }


def _place(run: Run) -> Row | None:
    """In the merge queue."""
    if run.status != "running" or not (waiting := run.last.queued):
        return None
    number = f"number {waiting.position} in the merge queue, " if waiting.position else ""
    return {"position": waiting.position, "text": f"{number}waiting for {waiting.words}"}


def _groups_in(owner: Run) -> Iterator[str]:
    for run in owner.members:
        yield from [_group(run, cause_of(run))] if run.first.kind == "run" else _groups_in(run)
    yield from (row["group"] for row in unstarted_rows(owner))


def unstarted_rows(fleet: Run) -> Iterator[Row]:
    """What a fleet was to run and has no log for. These rows have no `id`, so lead nowhere."""
    for number, (name, failure) in enumerate(_unstarted(fleet)):
        queued = fleet.last.status == "running" and (not failure or failure.kind == "waiting")
        yield {
            "id": None,
            "key": f"{fleet.id}/{number}",
            "kind": "run",
            "name": clip(name, SHORTEST),
            "owner": fleet.id,
            "status": "queued" if queued else "not started",
            "group": "queued" if queued else "unstarted",
            "error": error_of(failure, LONGEST_CAUSE),
        }


def _unstarted(fleet: Run) -> Iterator[tuple[str, Failure | None]]:
    if fleet.first.kind != "fleet":
        return
    runs = [*fleet.members, *(run for member in fleet.members for run in member.members)]
    reports = {report.key: report for link in fleet.links for _, report in link.tasks}
    if reports and not fleet.first.has_task_file:  # A tracker's task makes no call until its turn.
        begun = {run.first.task for run in runs}
        for key, report in reports.items():
            if report.state == "waiting" and key not in begun:
                reason = Failure("waiting", report.reason) if report.reason else None
                yield report.title or report.id, reason
        return
    begun = {run.id for run in runs}
    for call in fleet.last.unended:
        if call.kind == "run" and chain_of(call.run_id or "") not in begun:
            yield call.key, call.error


def rows_of(runs: Iterable[Run]) -> list[Row]:
    """Each fleet's unstarted runs come before it, as the newest of its runs."""
    return [row for run in runs for row in (*list(unstarted_rows(run))[::-1], run_row(run))]


def task_row(task: TaskRow) -> Row:
    reason = clip(task.reason, LONGEST_CAUSE)
    return {
        "id": task.id,
        "state": task.state,
        "title": clip(task.title, SHORTEST),
        "reason": reason,
        "question": rendered(reason) if task.state == "needs_you" else None,
        "branch": task.branch,
        "pull_request": web_address(task.pull_request),
        "next": task.next,
        "updated": task.updated,
        "run": (task.agent_run or task.runs[-1]).id if task.runs else None,
        "runs": [run.id for run in task.runs],
        "fleet": task.fleet,
        **_spent(task.usage, task.runs),
    }


def overview_of(runs: list[Run], tasks: list[TaskRow]) -> Row:
    charges = [one for run in runs if run.first.kind == "run" for one in charges_of(run, None)]
    usage = usage_of(charges)
    return {
        "tasks": list(map(task_row, tasks)),
        "rows": rows_of(runs),
        "commits": sum(len(run.landed) for run in runs),
        "spent": _spent(usage.marked(partial=unpriced_in(charges) > 0)),
    }
