"""`sandreel tasks`. It needs no git, engine or network."""

from pathlib import Path

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import runs_folder
from sandreel.cli.task_report import as_markdown, as_table, in_full
from sandreel.cli.terminal import out, print_json
from sandreel.replay.logs.finding import find_root
from sandreel.replay.tasks import find_task, read_tasks


def tasks(task: str | None = None, /, *, json: bool = False, markdown: bool = False) -> None:
    """List the tasks of all nights, with those that need you first.

    Parameters
    ----------
    task
        Show this one in full, with its question, messages and runs.
    json
        Print them as a JSON list.
    markdown
        Print a Markdown table, as for the summary of a CI job.
    """
    if json and markdown:
        raise UsageError("Give --json or --markdown, not both.")
    rows = read_tasks(runs_folder(find_root(Path.cwd())))
    if task is not None:
        if not (row := find_task(rows, task)):
            raise UsageError(f"There is no task {task!r}; `sandreel tasks` lists them.")
        rows = [row]
    if json:
        print_json([row.as_dict() for row in rows])
    elif markdown:
        out(as_markdown(rows))
    else:
        out(as_table(rows) if task is None else in_full(rows[0]))
