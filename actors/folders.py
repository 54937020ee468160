"""Where a checkout's runs keep their logs.

They are in its git folder, which `git clean` and `git stash` never enter and of which each
worktree has its own. `.sandreel/runs` is a link to them, made by `store.py`. Nothing of ours
depends on that link, so it may vanish at any time.
"""

import os
import secrets
from pathlib import Path

LOG = "events.jsonl"
RUNS = Path(".sandreel/runs")
"""In a checkout."""
OWN = "sandreel"
"""In a git folder: all that we keep there but for objects and refs."""


def new_id() -> str:
    # It opens with a letter, so that nothing takes it for a number.
    return secrets.choice("abcdef") + secrets.token_hex(5)[1:]


def git_folder(root: Path) -> Path | None:
    """Found without git, which reading logs does not need."""
    entry = root / ".git"
    if os.path.isfile(entry):
        entry = root / _named_in(entry).removeprefix("gitdir: ")
    return entry.resolve() if os.path.isfile(entry / "HEAD") else None


def common_folder(git_dir: Path) -> Path:
    """The git folder that a linked worktree shares with the others."""
    note = git_dir / "commondir"
    return (git_dir / _named_in(note)).resolve() if note.is_file() else git_dir


def _named_in(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).rstrip("\r\n")


def runs_folder(root: Path) -> Path:
    """Logs that are in the checkout itself, and could not be moved, are used where they are."""
    in_checkout, git_dir = root / RUNS, git_folder(root)
    if git_dir is None or (os.path.isdir(in_checkout) and not os.path.islink(in_checkout)):
        return in_checkout
    return git_dir / OWN / RUNS.name


def is_runs_folder(folder: Path) -> bool:
    return folder.name == RUNS.name and (
        folder.parent.name == RUNS.parent.name
        or (folder.parent.name == OWN and os.path.isfile(folder.parents[1] / "HEAD"))
    )


def log_path(root: Path, run_id: str) -> Path:
    return runs_folder(root) / run_id / LOG


def log_folders(root: Path) -> list[Path]:
    """Where this checkout and the repository's other worktrees have their logs, or will."""
    if (git_dir := git_folder(root)) is None:
        return []
    common = common_folder(git_dir)
    return [note.parent / OWN for note in (common / "HEAD", *common.glob("worktrees/*/HEAD"))]
