"""`sandreel ls`. It needs no git, engine or network."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from sandreel.actors.folders import runs_folder
from sandreel.actors.watch import brief
from sandreel.cli.terminal import columns, out, print_json
from sandreel.replay.index.runs import Index, Run
from sandreel.replay.logs.finding import find_root
from sandreel.replay.logs.verify import trusted_keys
from sandreel.replay.wording import as_text, dollars, local_time, with_cause


def ls(*, fresh: bool = False, json: bool = False) -> None:
    """List this repository's runs and fleets, newest first.

    Parameters
    ----------
    fresh
        Read every log again, and take nothing from the cache.
    json
        Print them as JSON.
    """
    runs = Index(runs_folder(find_root(Path.cwd())), fresh=fresh).runs()
    trusted = trusted_keys()
    if json:
        print_json([_entry(run, trusted) for run in runs])
    elif not runs:
        out("No runs yet. Start one with `sandreel run`.")
    else:
        head = ["ID", "KIND", "STARTED", "STATUS", "COMMITS", "COST", "IN", "NAME"]
        out(columns([head, *(_row(run, trusted) for run in runs)]))


def _entry(run: Run, trusted: Container[str]) -> dict[str, Any]:
    return {
        "id": run.id,
        "run_id": run.last.run_id,
        "kind": run.first.kind,
        "name": run.last.name,
        "owner": run.owner,
        "commits": run.commits,
        "usage": run.usage,
        "log": as_text(run.logs[-1]),
        "started": run.first.started,
        "status": run.status,
        "signal_missing": run.signal_missing,
        "error": run.error,
        "integrity": run.integrity(trusted),
    }


def _row(run: Run, trusted: Container[str]) -> list[str]:
    doubt = {"unsealed": ", unsealed", "unknown_key": ", unknown key"}.get(run.integrity(trusted))
    return [
        run.id,
        run.first.kind,
        local_time(run.first.started),
        with_cause(run.status, run.last.error, run.signal_missing) + (doubt or ""),
        str(run.commits),
        dollars(run.usage),
        run.owner or "",
        brief(run.last.name or "", 60),
    ]
