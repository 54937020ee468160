"""Where a repository's runs keep their files: all under `.sandreel/runs`, which git ignores."""

import secrets
from pathlib import Path

LOG = "events.jsonl"


def new_id() -> str:
    # It opens with a letter, so that nothing takes it for a number.
    return secrets.choice("abcdef") + secrets.token_hex(5)[1:]


def runs_folder(root: Path) -> Path:
    return root / ".sandreel" / "runs"


def log_path(root: Path, run_id: str) -> Path:
    return runs_folder(root) / run_id / LOG


def work_folder(root: Path, run_id: str) -> Path:
    return runs_folder(root) / run_id / "work"


def make_run_folder(root: Path, run_id: str) -> Path:
    runs = runs_folder(root)
    runs.mkdir(mode=0o700, parents=True, exist_ok=True)
    ignore = runs / ".gitignore"
    if not ignore.exists() or not ignore.stat().st_size:
        ignore.write_text("*\n")
    (runs / run_id).mkdir(mode=0o700, exist_ok=True)
    return runs / run_id
