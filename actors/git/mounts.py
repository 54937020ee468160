"""What an isolated sandbox is shown so that git works in it."""

import os
from pathlib import Path

from sandreel.actors.git.record import Clone, Record
from sandreel.actors.sandbox.protocol import WORKDIR, Mount

# Not the host's own paths: those could lie under WORKDIR, or under the sandbox's HOME.
BORROWED = "/borrowed"


def _objects(number: int, clone: Clone) -> dict[str, str]:
    return {host: f"{BORROWED}/{number}.{n}/objects" for n, host in enumerate(clone.objects)}


def _lfs(number: int) -> str:
    return f"{BORROWED}/{number}.0/lfs/objects"  # beside the objects, where git-lfs looks


def hand_over(record: Record, folder: Path) -> None:
    """Point the clones at the sandbox's paths. Only before a sandbox has had them."""
    (folder / "empty").touch()
    for number, clone in enumerate(record.clones):
        git_dir = Path(clone.git_dir)
        shown = "".join(f"{path}\n" for path in _objects(number, clone).values())
        (git_dir / "objects/info/alternates").write_text(shown)
        if (git_dir / "lfs/borrowed").exists():
            (git_dir / "lfs/borrowed").write_text(f"{_lfs(number)}\n")
        (folder / f"gitfile-{number}").write_text(f"gitdir: {BORROWED}/{number}.git\n")


def borrowed(record: Record, folder: Path) -> list[Mount]:
    """The user's objects, read-only."""
    mounts = []
    for number, clone in enumerate(record.clones):
        for host, shown in _objects(number, clone).items():
            mounts.append(Mount(host, shown))
            if Path(host, "info/alternates").is_file():
                # It names host paths, of which git would complain at every command.
                mounts.append(Mount(str(folder / "empty"), f"{shown}/info/alternates"))
        if os.path.isdir(clone.lfs):
            mounts.append(Mount(clone.lfs, _lfs(number)))
    return mounts


def covers(record: Record, folder: Path, root: Path) -> tuple[list[Mount], list[str]]:
    """For a run in place: private git folders over the user's, and the folders to hide."""
    mounts, hidden = [], [".sandreel"]
    for number, clone in enumerate(record.clones):
        entry, shown = root / clone.path / ".git", os.path.join(WORKDIR, clone.path, ".git")
        if clone.repo.git_dir == entry:
            # A mount point cannot be renamed, so nothing else can take this git folder's path.
            for above in reversed(Path(clone.path, ".git").parents[:-1]):
                mounts.append(Mount(str(root / above), f"{WORKDIR}/{above}", readonly=False))
            mounts.append(Mount(clone.git_dir, shown, readonly=False))
        else:
            mounts.append(Mount(clone.git_dir, f"{BORROWED}/{number}.git", readonly=False))
            mounts.append(Mount(str(folder / f"gitfile-{number}"), shown))
        theirs = clone.repo.common_dir
        covered = (root / other.path / ".git" for other in record.clones)
        if theirs.is_relative_to(root) and not any(map(theirs.is_relative_to, covered)):
            hidden.append(str(theirs.relative_to(root)))
    return list(dict.fromkeys(mounts)), hidden
