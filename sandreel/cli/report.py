"""How a run or fleet ended, for a person: the cause, where the work is, and what to type next."""

from typing import Any

from sandreel.actors.watch import brief
from sandreel.api.fleets.result import FleetResult
from sandreel.api.result import Result
from sandreel.cli.terminal import FAILED, INTERRUPTED, columns, out, print_json, say
from sandreel.events.spec import chain_of
from sandreel.events.values import STORAGE_FAULTS, Usage
from sandreel.replay.index.runs import read_run
from sandreel.replay.logs.finding import name_of, with_earlier
from sandreel.replay.logs.origins import archive_of
from sandreel.replay.wording import NO_SIGNAL, count, dollars, labelled, tokens, whereabouts

RESUMABLE = ("cancelled", "crashed")


def exit_status(result: Result[Any] | FleetResult) -> int:
    return 0 if result.ok else INTERRUPTED if result.status == "cancelled" else FAILED


def report(
    result: Result[Any] | FleetResult,
    as_json: bool,
    to_stderr: bool = False,
    list_runs: bool = True,
) -> int:
    """A failure goes to stderr with the progress, so that it is seen when stdout is captured."""
    if as_json:
        print_json(result.as_dict())
    (out if result.ok and not (as_json or to_stderr) else say)(describe(result, list_runs))
    return exit_status(result)


def describe(result: Result[Any] | FleetResult, list_runs: bool = True) -> str:
    return _fleet(result, list_runs) if isinstance(result, FleetResult) else _run(result)


def _block(title: str, fields: list[tuple[str, object]]) -> str:
    return "\n".join([title, *labelled(fields)])


def _usage(usage: Usage) -> str:
    parts = [f"{tokens(usage)} tokens", dollars(usage)]
    known = ", ".join(part for part in parts if not part.startswith("-"))
    notes = ["~ by list prices"] * usage.estimated + ["+ more may have been used"] * usage.partial
    return f"{known} ({'; '.join(notes)})" if known and notes else known


def _cause(result: Result[Any]) -> str:
    error = result.error or (NO_SIGNAL if result.signal_missing else None)
    return f"{error.kind}: {error.message}" if error else ""


def _run(result: Result[Any]) -> str:
    name, error, typed = chain_of(result.run_id), result.error, name_of(result.log)
    work = whereabouts(
        result.status, len(result.commits), result.branch, result.saved_ref, result.workspace
    )
    title = f"Run {name}{f' ({result.name})' if result.name else ''}: {result.status}"
    title += f", {count(len(result.iterations), 'iteration')}"
    if result.status == "finished":
        title += ", no completion signal"
    resumable = result.status in RESUMABLE or (
        error and (error.kind in STORAGE_FAULTS or error.of_publishing)
    )
    return _block(
        title,
        [
            ("cause", _cause(result)),
            ("work", work),
            ("review", result.pull_request and result.pull_request.url),
            ("files", "\n".join(map(str, result.collected))),
            ("usage", _usage(result.usage)),
            *(("warning", warning) for warning in result.warnings),
            ("log", typed if archive_of(result.log) else result.log),
            ("why", not result.ok and f"sandreel why {typed}"),
            ("replay", f"sandreel replay {typed}"),
            ("resume", resumable and typed == name and f"sandreel resume {name}"),
        ],
    )


def _landed(run: Result[Any]) -> int:
    """A result's `commits` take in those that were held back, which only its logs tell apart."""
    if run.commits and (run.error or any(one.error or one.held for one in run.iterations)):
        return read_run(with_earlier([run.log])).commits
    return len(run.commits)


def _fleet(result: FleetResult, list_runs: bool) -> str:
    name, error, typed = chain_of(result.fleet_id), result.error, name_of(result.log)
    rows = [["RUN", "NAME", "STATUS", "COMMITS", "COST", "CAUSE"]]
    for run in result.runs:
        cause = brief(_cause(run), 135)
        commits = str(_landed(run))
        rows.append(
            [chain_of(run.run_id), run.name or "", run.status, commits, dollars(run.usage), cause]
        )
    if any(run.pull_request for run in result.runs):
        urls = (run.pull_request.url if run.pull_request else "" for run in result.runs)
        for row, url in zip(rows, ("PULL REQUEST", *urls), strict=True):
            row.insert(-1, url)
    well = sum(run.ok for run in result.runs)
    statuses = {result.status, *(run.status for run in result.runs)}
    resumable = statuses & set(RESUMABLE) or (error and error.kind in ("halted", "script", "log"))
    resumable = resumable or any(run.error and run.error.of_publishing for run in result.runs)
    failed = (run for run in result.runs if run.status == "failed")
    retry = any(run.error and run.error.kind != "question" for run in failed) and not (
        error and error.kind == "exit"
    )
    score = f"{well} of {count(len(result.runs), 'run')} ended well" if result.runs else "no runs"
    summary = _block(
        f"Fleet {name} ({result.name}): {result.status}, {score}",
        [
            ("cause", error and error.kind != "runs" and f"{error.kind}: {error.message}"),
            ("usage", _usage(result.usage)),
            *(("warning", warning) for warning in result.warnings),
            ("log", typed if archive_of(result.log) else result.log),
            ("why", well < len(result.runs) and f"sandreel why {typed}"),
            ("resume", resumable and typed == name and f"sandreel resume {name}"),
            ("retry", retry and typed == name and f"sandreel resume {name} --retry-failed"),
        ],
    )
    return f"{columns(rows)}\n{summary}" if result.runs and list_runs else summary
