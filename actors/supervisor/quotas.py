"""Spent quotas, shared by all of a repository's runs: a file for each, dated with its reset."""

import os
from contextlib import suppress
from pathlib import Path

from sandreel.actors.folders import runs_folder


def _path(root: Path, account: str) -> Path:
    return runs_folder(root) / f".quota-{account}"


def publish(root: Path, account: str, until: float) -> None:
    with suppress(OSError):  # Without it, the other runs find out for themselves.
        _path(root, account).touch()
        os.utime(_path(root, account), (until, until))


def spent_until(root: Path, account: str) -> float:
    try:
        return _path(root, account).stat().st_mtime
    except FileNotFoundError:
        return 0
