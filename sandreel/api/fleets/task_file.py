"""Reads a fleet's task file: JSON, JSON Lines, CSV or TSV, with one run's arguments a row."""

from collections.abc import Collection
from pathlib import Path

from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import read_text
from sandreel.api.fleets.task_columns import MOST_TASKS, Fault, Keys, too_many_tasks
from sandreel.api.fleets.task_json import json_tasks
from sandreel.api.fleets.task_table import table_tasks

TASKS_LIMIT = 64 << 20
MOST_LINES = 2_000_000
"""Empty rows count too. A spreadsheet can write 1,048,576 of them."""


def read_tasks(
    path: Path, keys: Collection[str], optional: Collection[str] = ()
) -> list[dict[str, str]]:
    """Every row, checked. Each has all of `keys`, and other columns under their own names.

    Only the columns of `keys` and `optional` must be sound. Others that are not are left out.
    """
    text, suffix = read_text(path, "task file", TASKS_LIMIT), path.suffix.lower()
    if (lines := text.count("\n")) > MOST_LINES:
        raise UsageError(
            f"The task file {path} has {lines:,} lines, and the limit is {MOST_TASKS:,} tasks in "
            f"{MOST_LINES:,} lines: split it."
        )
    one_a_line, wanted = suffix in (".jsonl", ".ndjson"), Keys(keys, optional)
    looks_like_json = suffix not in (".csv", ".tsv") and text.lstrip().startswith(("[", "{"))
    if one_a_line or suffix == ".json" or looks_like_json:
        rows = json_tasks(text, wanted, one_a_line=one_a_line)
    else:
        rows = table_tasks(text, wanted)
    tasks: list[dict[str, str]] = []
    try:
        for line, task in rows:
            if len(tasks) == MOST_TASKS:
                raise too_many_tasks(line)
            tasks.append(task)
    except Fault as fault:
        raise UsageError(f"Line {fault.line} of the task file {path} {fault}.") from None
    if not tasks:
        raise UsageError(f"The task file {path} has no tasks: add a row for each run.")
    return tasks
