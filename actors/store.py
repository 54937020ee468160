"""Keep `.sandreel/runs` a link to the logs in the git folder, and move in what is found there.

A real folder at that path is the store of Sandreel 0.1.0, or logs that the user has copied in.
It is moved by steps that are safe to repeat, so the next command finishes a move that was cut
short. It stays, and stays in use, while a run writes to it or git tracks a file in it.
"""

import errno
import fcntl
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import (
    LOG,
    OWN,
    RUNS,
    common_folder,
    git_folder,
    is_runs_folder,
    new_id,
    runs_folder,
)
from sandreel.actors.work_folders import DELETE, WORK, move_out, point
from sandreel.events.writer import has_writer


def make_run_folder(root: Path, run_id: str) -> Path:
    open_store(root)
    runs = runs_folder(root)
    runs.mkdir(mode=0o700, parents=True, exist_ok=True)
    if runs == root / RUNS:
        ignore = runs / ".gitignore"
        if not ignore.exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
    else:
        open_store(root)
    (runs / run_id).mkdir(mode=0o700, exist_ok=True)
    return runs / run_id


def open_store(root: Path) -> None:
    """Does what it can: the logs of a checkout that we may not write to are read where they are."""
    link = root / RUNS
    with suppress(OSError, UsageError):
        if (git_dir := git_folder(root)) is None:
            return
        store = git_dir / OWN / RUNS.name
        if _same(link, store) or not (link.is_dir() or store.is_dir()):
            return
        # Whatever root made in another's repository, its owner could not use.
        if git_dir.stat().st_uid != os.geteuid() and not os.geteuid():
            return
        with _locked(store.parent):
            if link.is_symlink():
                _follow_users_link(link, store)
            elif link.is_dir():
                if _must_stay(root):
                    return
                _move_in(root, store)
            astray = not _same(link, store) and (link.is_symlink() or not link.exists())
            if astray and store.is_dir():
                _make_link(root, git_dir, store)


def _same(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(exist_ok=True)
    with (folder / "store-lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def _follow_users_link(link: Path, store: Path) -> None:
    """Logs that the user has sent to another disk go on being written there."""
    target = Path(os.path.realpath(link))
    if target.is_dir() and not is_runs_folder(target) and not os.path.lexists(store):
        store.symlink_to(target)


def _make_link(root: Path, git_dir: Path, store: Path) -> None:
    folder = (root / RUNS.parent).resolve()
    if folder.is_relative_to(root):
        _exclude(common_folder(git_dir), folder.relative_to(root) / RUNS.name)
    folder.mkdir(exist_ok=True)
    inside = store.is_relative_to(root) and folder.is_relative_to(root)
    point(folder / RUNS.name, Path(os.path.relpath(store, folder)) if inside else store)


def _exclude(common_dir: Path, path: Path) -> None:
    """A link cannot hold a `.gitignore` of its own, and the others are the user's to commit."""
    file = common_dir / "info/exclude"
    rule = b"/" + re.sub(rb"([\\*?\[ ])", rb"\\\1", os.fsencode(path))
    file.parent.mkdir(exist_ok=True)
    with file.open("a+b") as rules:
        rules.seek(0)
        if rule not in (text := rules.read()).splitlines():
            rules.write(b"\n" * (text[-1:] not in b"\n") + rule + b"\n")


def _must_stay(root: Path) -> bool:
    if any(has_writer(log) for log in (root / RUNS).glob(f"*/{LOG}") if log.is_file()):
        return True
    from sandreel.actors.git.host import host_environment  # It loads trio, which `ls` does without.

    argv = ["git", "ls-files", "--", str(RUNS)]
    listed = subprocess.run(argv, cwd=root, env=host_environment(), capture_output=True)
    return bool(listed.stdout)


def _move_in(root: Path, store: Path) -> None:
    old = root / RUNS
    for work in old.glob(f"*/{WORK}"):
        if work.is_dir() and not work.is_symlink() and not work.parent.is_symlink():
            _move_workspace(root, work, store / work.parent.name)
    for note in old.glob(f"*/{WORK}.moved"):
        if note.is_symlink() and note.is_dir():
            _delete(note.with_suffix(""))
            note.replace(note.with_suffix(""))
    if not os.path.lexists(store):
        _move(old, store)
    if not old.exists():
        return
    for entry in old.iterdir():
        if entry.name == ".gitignore":
            continue
        target = store / entry.name
        if os.path.lexists(target):  # Neither is lost, and the one that was there keeps its name.
            target = store.with_name("duplicates") / f"{entry.name}-{new_id()}"
            target.parent.mkdir(mode=0o700, exist_ok=True)
        _move(entry, target)
    (old / ".gitignore").unlink(missing_ok=True)
    old.rmdir()


def _move_workspace(root: Path, work: Path, run: Path) -> None:
    """`work.moved` leads to its new place, and takes the name `work` once that is free."""
    note = work.with_suffix(".moved")
    if not (note.is_symlink() and note.is_dir()):
        folder = move_out(root, run)
        if os.path.lexists(folder):  # That of a run with the same id.
            return
        point(note, folder)
        _move(work, folder)


def _move(source: Path, target: Path) -> None:
    """`target` appears whole or not at all, also on another disk."""
    try:
        source.rename(target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    draft = target.with_name(f".{target.name}.part")
    _delete(draft)
    # Unlike shutil, cp keeps owners, hard links and the pipes that an agent may have made.
    if subprocess.run(["cp", "-a", "--", source, draft], capture_output=True).returncode:
        _delete(draft)
        raise OSError(errno.EIO, "The copy failed", str(source))
    os.sync()
    draft.rename(target)
    _delete(source)


def _delete(path: Path) -> None:
    subprocess.run(["sh", "-c", DELETE, "sh", path], capture_output=True)
