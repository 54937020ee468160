"""The logs that a command's TASK|RUN stands for."""

import os
from pathlib import Path

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import LOG, runs_folder
from sandreel.replay.logs.finding import find_root
from sandreel.replay.lookup import resolve
from sandreel.replay.tasks import find_task, read_tasks


def logs_named(name: str, *, with_agent: bool) -> list[Path]:
    """A task stands for its latest run, or the latest that had an agent and did not only land."""
    cwd = Path.cwd()
    runs = runs_folder(find_root(cwd))
    # Only the index knows the tasks, and a run's whole id or a log's path need not wait for it.
    is_run = name == "last" or os.path.isfile(runs / name / LOG) or os.path.isfile(name)
    task = None if is_run else find_task(read_tasks(runs), name)
    if task is None:
        return resolve(name, cwd)
    run = task.agent_run if with_agent else next(reversed(task.runs), None)
    if run is None:
        raise UsageError(f"The task {task.id} has had no run yet; see `sandreel tasks {task.id}`.")
    return list(map(Path, run.logs))
