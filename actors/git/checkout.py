"""Move a branch, and with it the checkout that is on it.

`git merge --ff-only` will not do. It moves whichever branch HEAD names by the time it runs, and
does not compare before it swaps, so it can drop a commit that the user makes at that moment.
"""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Literal

import msgspec
import trio

from sandreel.actors.errors import GitError
from sandreel.actors.git.host import host_environment
from sandreel.actors.git.locks import Queue
from sandreel.actors.git.repository import GITLINK, Change, Repository
from sandreel.actors.git.scripts import source

Outcome = Literal["moved", "busy", "edits", "failed"]
_EXIT_CODES: dict[int, Outcome] = {0: "moved", 75: "busy", 76: "edits"}


class Attempt(msgspec.Struct, frozen=True):
    outcome: Outcome
    detail: str = ""


async def move_ref(
    repo: Repository, queue: Queue, branch: str, tip: str | None, commit: str
) -> Attempt:
    """Move a branch that is not checked out."""
    argv = ["git", "update-ref", "-m", "sandreel: land", f"refs/heads/{branch}", commit, tip or ""]
    attempt = await _run_to_the_end(argv, repo, queue)
    return Attempt("busy", attempt.detail) if "File exists" in attempt.detail else attempt


async def fast_forward(
    repo: Repository, queue: Queue, checkout: Path, branch: str, tip: str, commit: str
) -> Attempt:
    """Move a branch and its checkout. Nothing that is not committed there is overwritten."""
    changes = await repo.changes(tip, commit)
    if await trio.to_thread.run_sync(_occupied, checkout, changes):
        return Attempt("edits", "files that are not committed are in the way.")
    argv = ["sh", "-c", source("fast_forward"), "sh", f"refs/heads/{branch}", tip, commit]
    return await _run_to_the_end(argv, repo.worktree(checkout), queue)


async def in_the_way(repo: Repository, checkout: Path, tip: str, commit: str) -> list[str]:
    """The user's edited, untracked and ignored files that the move would overwrite."""
    changes = await repo.changes(tip, commit)
    status = await repo.worktree(checkout).run(
        "status", "--porcelain", "-z", "--no-renames", "-uno"
    )
    edited = {line[3:] for line in status.fields} & {change.path for change in changes}
    return sorted(edited | await trio.to_thread.run_sync(_occupied, checkout, changes))


def _occupied(checkout: Path, changes: list[Change]) -> set[str]:
    """What stands where new files go. git itself would overwrite those that are ignored."""
    leaving = [checkout / change.path for change in changes if change.status == "D"]
    names = set(leaving)
    # Where case does not count, a file that is being renamed is found under its new name too.
    by_fold = {str(path).casefold(): path for path in leaving}

    def stays(path: Path) -> bool:
        twin = by_fold.get(str(path).casefold())
        return path not in names and not (
            twin and os.path.lexists(twin) and os.path.samestat(twin.lstat(), path.lstat())
        )

    found: list[Path] = []
    for change in changes:
        if change.status not in "AT":
            continue
        path = checkout
        for part in change.path.split("/"):
            path /= part
            if os.path.islink(path) or not os.path.isdir(path):
                if change.status == "A" and os.path.lexists(path):
                    found.append(path)
                break
        else:
            if change.mode != GITLINK:
                found += (p for p in path.rglob("*") if p.is_symlink() or not p.is_dir())
    return {str(path.relative_to(checkout)) for path in found if stays(path)}


async def _run_to_the_end(argv: list[str], repo: Repository, queue: Queue) -> Attempt:
    """The child holds the queue's lock and has no pipe to us, so it finishes even if we die."""
    try:
        with tempfile.TemporaryFile() as output:
            child = await trio.lowlevel.open_process(
                argv,
                cwd=repo.root,
                env=host_environment() | repo.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(queue.fd,),
                start_new_session=True,
            )
            try:
                code = await child.wait()
            finally:
                with trio.move_on_after(2, shield=True):
                    await child.wait()
            output.seek(0)
            detail = output.read(2000).decode(errors="replace").strip()
    except OSError as error:
        raise GitError(f"git could not be run in {repo.root}: {error}.") from error
    return Attempt(_EXIT_CODES.get(code, "failed"), detail)
