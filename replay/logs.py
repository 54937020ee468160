"""What the debugger's functions take for a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from sandreel.actors.errors import UsageError
from sandreel.replay.catalog import resolve
from sandreel.replay.wording import count

Logs: TypeAlias = Path | str | Sequence[Path]
"""Whatever the command takes for RUN, or a chain of logs, oldest first."""


def logs_of(run: Logs) -> list[Path]:
    return resolve(str(run), Path.cwd()) if isinstance(run, Path | str) else list(run)


def up_to_log(logs: list[Path], number: int | None) -> list[Path]:
    """The chain as far as its log `number`. Each log counts its events from 1."""
    if number is not None and not 1 <= number <= len(logs):
        raise UsageError(f"There is no log {number}; this run has {count(len(logs), 'log')}.")
    return logs[:number]
