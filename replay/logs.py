"""What the debugger's functions take for a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from sandreel.replay.catalog import resolve

Logs: TypeAlias = Path | str | Sequence[Path]
"""Whatever the command takes for RUN, or a chain of logs, oldest first."""


def logs_of(run: Logs) -> list[Path]:
    return resolve(str(run), Path.cwd()) if isinstance(run, Path | str) else list(run)
