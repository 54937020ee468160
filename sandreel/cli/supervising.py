"""Follow a script or a task file's fleet to its end, and report all that it started."""

import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from sandreel.actors.errors import SandreelError, UsageError, first_cause
from sandreel.api.fleets.result import FleetResult, FleetStopped, fleet_result
from sandreel.api.fleets.scripts import Replay
from sandreel.api.launch.watchers import masked
from sandreel.api.result import Result, RunError
from sandreel.cli.display import Display, displaying
from sandreel.cli.report import exit_status, report
from sandreel.cli.task_report import as_table
from sandreel.cli.terminal import FAILED, INTERRUPTED, out, print_json, say
from sandreel.events.reader import LogError, LogReader
from sandreel.events.tasks import TaskReported
from sandreel.replay.tasks import TaskRow, read_tasks


def supervise(
    work: Callable[[], object], json: bool, script: Path | None = None, replay: Replay | None = None
) -> int:
    """Report every fleet that `work` opened, and every run outside one, however it ends."""
    status, refusal = 0, None
    with redirect_stdout(sys.stderr) if json else nullcontext(), displaying() as display:
        try:
            work()
        except SystemExit as exit:
            if exit.code and not isinstance(exit.code, int):
                say(masked(str(exit.code)))
            status = exit.code if isinstance(exit.code, int) else int(bool(exit.code))
        except BaseException as error:
            cause = first_cause(error)
            if isinstance(cause, KeyboardInterrupt):
                status = INTERRUPTED
            elif isinstance(cause, RunError | FleetStopped):
                status = exit_status(cause.result)
            elif isinstance(cause, SandreelError | LogError) or script is None:
                refusal = error
            else:
                say(masked(_script_traceback(cause, script)))
                status = FAILED
    if refusal:
        raise refusal
    if replay and replay.named in replay.waiting and not status:
        raise UsageError(f"The script never opened the fleet {replay.waiting[replay.named]!r}.")
    fleets = replay.opened if replay else display.fleets
    results: list[Result[Any] | FleetResult] = [fleet_result(log) for log in fleets]
    results += (
        Result.of(row.outcome, log)
        for log, row in display.rows.items()
        if row.outcome
        and not _in_fleet(log, display)
        and (row.spec.mode != "hold" or row.outcome.error)
    )
    rows = [] if replay else _tasks_beside(fleets)
    # A script has several runs for each task, and `sandreel show` lists those.
    brief = bool(rows and script)
    statuses = [report(one, as_json=False, to_stderr=json, list_runs=not brief) for one in results]
    if rows:
        (say if json else out)(as_table(rows))
    if json:
        documents = [result.as_dict() for result in results]
        print_json(documents[0] if len(documents) == 1 else documents)
    return status or max(statuses, default=0)


def _tasks_beside(fleets: list[Path]) -> list[TaskRow]:
    """All that `sandreel tasks` would list, unless these fleets had nothing to do with tasks."""
    events = (record.event for log in fleets for record in LogReader(log))
    has_tasks = any(isinstance(event, TaskReported) for event in events)
    return read_tasks(fleets[0].parents[1]) if has_tasks else []


def _in_fleet(log: Path, display: Display) -> bool:
    owner = display.rows[log].spec.owner
    if owner is None:
        return False
    owners_log = log.parent.with_name(owner) / log.name
    return owners_log not in display.rows or _in_fleet(owners_log, display)


def _script_traceback(error: BaseException, script: Path) -> str:
    """A mistake in the user's script, from the script's own first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(script):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
