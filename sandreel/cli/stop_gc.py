"""`sandreel stop` and `sandreel gc`."""

import time
from pathlib import Path

import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.runtime import STOP_FILE
from sandreel.api.maintenance.gc import clean_up
from sandreel.api.settings.request import find_repository
from sandreel.cli.terminal import FAILED, out, print_json, say
from sandreel.events.spec import chain_of
from sandreel.events.writer import has_writer
from sandreel.replay.lookup import resolve
from sandreel.replay.wording import count


def stop(run: str = "last", /, *, timeout: float = 120) -> int:
    """Stop a run or fleet cleanly, from another terminal. It can be resumed.

    Parameters
    ----------
    run
        An id or its prefix, `last`, or the path of a log.
    timeout
        Seconds to wait for it to save its work and end.
    """
    log = resolve(run, Path.cwd())[-1]
    name = chain_of(log.parent.name)
    if not has_writer(log):
        out(f"{name} is not running.")
        return 0
    log.with_name(STOP_FILE).touch()
    deadline = time.monotonic() + timeout
    while has_writer(log):
        if time.monotonic() > deadline:
            say(f"{name} was asked to stop, but has not ended yet; see `sandreel show {name}`.")
            return FAILED
        time.sleep(0.1)
    out(f"{name} has stopped; see `sandreel show {name}`.")
    return 0


def gc(
    *,
    discard_work: bool = False,
    logs_older_than: float | None = None,
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Remove the sandboxes and workspaces of runs that died, saving their work first.

    Parameters
    ----------
    discard_work
        Also remove unlanded work: workspaces that cannot be saved, and the refs of removed logs.
    logs_older_than
        Also remove the logs of runs that ended over this many days ago.
    dry_run
        Only say what would be removed.
    json
        Print what was done as JSON.
    """
    if logs_older_than is not None and not logs_older_than >= 0:
        raise UsageError("--logs-older-than is negative; give a number of days.")
    repository = trio.run(find_repository, {})
    done = trio.run(clean_up, repository, discard_work, logs_older_than, dry_run)
    if json:
        print_json(done)
        return
    for run_id, ref in done.saved.items():
        out(f"Saved the work of {run_id} under {ref}")
    for run_id, why in done.kept.items():
        out(f"Kept the workspace of {run_id}: {why}")
    for warning in done.warnings:
        say(warning)
    pods = f"{count(len(done.pods), 'pod')}, " if done.pods else ""
    out(
        f"{'Would remove' if dry_run else 'Removed'} {pods}"
        f"{count(len(done.containers), 'container')}, "
        f"{count(len(done.workspaces), 'workspace')} and {count(len(done.logs), 'log')}."
    )
