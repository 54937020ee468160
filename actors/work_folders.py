"""Where runs have their workspaces: outside the checkout, and at no path with `.git` in it.

- `work`, beside a run's log, is a link to its workspace. So the workspace is found again after
  the repository is renamed, or from a shell with other variables.
- A link beside the workspace leads back to the run. A log may have been copied, from anyone, and
  must not get the workspace that it names saved into another repository, or deleted.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import runs_folder
from sandreel.events.keys import user_folder

WORK = "work"
VARIABLE = "SANDREEL_WORK_DIR"
_BACK = ".run"

# Neither command follows a symlink. Only folders are made writable: a file may be a hard link.
DELETE = """find "$1" -type d ! -perm -700 -exec chmod u+rwx {} ';'
rm -rf -- "$1"
"""


def places() -> list[Path]:
    """The folders that may hold workspaces, best first. The last is for an account with no home."""
    if named := os.environ.get(VARIABLE):
        return [Path(os.path.expanduser(named)).resolve()]
    temporary = Path(tempfile.gettempdir()).resolve() / f"sandreel-{os.geteuid()}"
    return [(user_folder("state") / WORK).resolve(), temporary]


def usable_place(root: Path) -> Path:
    problems = []
    for place in places():
        try:
            if place.is_relative_to(root) or ".git" in place.parts:
                problems.append(f"{place} is inside the repository")
                continue
            place.mkdir(mode=0o700, parents=True, exist_ok=True)
            if place.lstat().st_uid == os.geteuid() and os.access(place, os.W_OK):
                return place
            problems.append(f"{place} is not yours")
        except OSError as error:
            problems.append(f"{place} cannot be made ({error.strerror})")
    raise UsageError(
        f"No folder can hold the workspaces: {', and '.join(problems)}. "
        f"Set {VARIABLE} to a folder of your own outside the repository."
    )


def existing_work_folder(root: Path, run_id: str) -> Path | None:
    run = runs_folder(root) / run_id
    link = run / WORK
    if not link.is_symlink():  # Sandreel 0.1.0 made it here.
        return link if link.is_dir() else None
    folder = run / link.readlink()
    return folder if folder.is_dir() and _belongs(folder, run) else None


def work_folder(root: Path, run_id: str) -> Path:
    """Where the run's workspace is, or is to be made."""
    return existing_work_folder(root, run_id) or _new_folder(root, runs_folder(root) / run_id)


def _new_folder(root: Path, run: Path) -> Path:
    return usable_place(root) / _folder_name(run)


def _folder_name(run: Path) -> str:
    # Two copies of a repository give the same id to a run that both resume.
    digest = hashlib.sha256(os.fsencode(run.parent)).hexdigest()[:8]
    return f"{run.name}-{digest}"


def make_work_folder(root: Path, run_id: str) -> None:
    """The links come first, so that a crash leaves no folder that nothing leads to."""
    if not existing_work_folder(root, run_id):
        run = runs_folder(root) / run_id
        folder = _new_folder(root, run)
        for link, target in ((_back_link(folder), run), (run / WORK, folder)):
            link.unlink(missing_ok=True)
            link.symlink_to(target)
        folder.mkdir(mode=0o700, exist_ok=True)


def forget_work_folder(root: Path, run_id: str, folder: Path) -> None:
    """Remove the links of a workspace that is gone."""
    link = runs_folder(root) / run_id / WORK
    if link.is_symlink() and link.readlink() == folder:
        link.unlink(missing_ok=True)
        _back_link(folder).unlink(missing_ok=True)


def drop_dead_links(root: Path, run_id: str) -> None:
    """Those that a crash left while a workspace was made or removed. The run must not be running.

    The link back is the first to be made and the last to go. Without it, the workspace may only be
    out of sight, as on a disk that is not mounted.
    """
    run = runs_folder(root) / run_id
    for folder in (place / _folder_name(run) for place in places()):
        with suppress(OSError):  # The place for an account with no home may be someone else's.
            if _belongs(folder, run) and not folder.exists():
                forget_work_folder(root, run_id, folder)
                _back_link(folder).unlink(missing_ok=True)


def move_out(root: Path, run: Path) -> Path:
    """Where a workspace that lies in its run's folder is to go. The link back is made now."""
    folder = _new_folder(root, run)
    point(_back_link(folder), run)
    return folder


def orphans() -> list[Path]:
    """Workspaces whose logs are no longer where they were."""
    links = (link for place in places() for link in sorted(place.glob(f"*{_BACK}")))
    folders = (link.with_suffix("") for link in links if not os.path.exists(link))
    return [folder for folder in folders if folder.is_dir()]


def _back_link(folder: Path) -> Path:
    return folder.parent / f"{folder.name}{_BACK}"


def _belongs(folder: Path, run: Path) -> bool:
    back = _back_link(folder)
    if not back.is_symlink() or back.readlink().name != run.name:
        return False
    if back.exists():
        return back.samefile(run)
    with suppress(OSError):  # The repository has moved.
        point(back, run)
    return True


def point(link: Path, target: Path) -> None:
    """Make or replace a symlink in one step."""
    draft = link.with_name(f".{link.name}-{os.urandom(4).hex()}")
    draft.symlink_to(target)
    try:
        draft.replace(link)
    finally:
        draft.unlink(missing_ok=True)
