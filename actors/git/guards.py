"""What the guards need to know of a move: protected paths, copied files, sizes and secrets."""

import mmap
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO

import trio

from sandreel.actors.git.autorun import is_for_ci, running_by_themselves
from sandreel.actors.git.messages import has_active_message
from sandreel.actors.git.proposed import proposed_by
from sandreel.actors.git.repository import (
    GITLINK,
    Change,
    Repository,
    lines,
    nested,
    printable,
)
from sandreel.actors.git.submodules import moved_submodules
from sandreel.actors.git.transfer import lfs_names
from sandreel.events.landing import ChangesInspected, InspectionRequested, SecretsFound
from sandreel.events.paths import lenient, protected
from sandreel.events.spec import RunSpec

NOTABLE_SIZE = 10 << 20
MOST_SIZES = 20


@dataclass(frozen=True)
class _Move:
    """From one commit to another, in the user's repository or in the submodule at `path`."""

    repo: Repository
    path: str
    old: str
    new: str
    changes: list[Change]
    reviewed: str | None = None
    """A commit whose history is not the work's, though `old` may lack it."""

    @property
    def revisions(self) -> list[str]:
        return [self.new, *(f"^{commit}" for commit in (self.old, self.reviewed) if commit)]

    async def touched(self) -> set[str]:
        commits = (await self.repo.git("rev-list", *self.revisions, "--")).split()
        # A merge can bring an old version back, with no commit that changes the path.
        paths = [change.path for change in self.changes] + await self.repo.paths_changed_by(commits)
        return {os.path.join(self.path, path) for path in paths}


async def inspect_changes(
    repo: Repository, request: InspectionRequested, spec: RunSpec, secrets: Mapping[bytes, str]
) -> ChangesInspected:
    """Paths are matched here, since in the log a secret's mask may stand for a part of one."""
    moves = await _moves(repo, request.old, request.new)
    if proposed := await proposed_by(repo, spec.git, request.new):
        own = [change for change in moves[0].changes if change.path in proposed.paths]
        modules = [m for m in moves[1:] if any(f"{m.path}/".startswith(f"{c.path}/") for c in own)]
        moves = [replace(moves[0], changes=own, reviewed=proposed.fork), *modules]
    changes, patterns = moves[0].changes, spec.rules.protected_paths
    touched: list[str] = []
    if patterns or spec.copied:
        touched = sorted([path for move in moves for path in await move.touched()])
    copied = set(map(PurePosixPath, spec.copied))
    ours = (p for p in map(PurePosixPath, touched) if not copied.isdisjoint((p, *p.parents)))
    commands = [*spec.host_commands, *(one.command for one in spec.hooks if one.where == "host")]
    autorun = await running_by_themselves(repo, request.old, changes, commands)
    return ChangesInspected(
        secrets=await _secrets(moves, secrets),
        own_folder=_in_own_folder(repo, changes),
        policy=tuple(map(printable, protected(touched, patterns))),
        copied=tuple(printable(str(path)) for path in ours),
        autorun=tuple(map(printable, autorun)),
        checked_out=bool(autorun and await repo.checked_out_at(request.branch)),
        sizes=await _sizes(moves, spec),
        ci=tuple(printable(path) for path in autorun if is_for_ci(path)),
        active_message=spec.git.pull_request is not None
        and await has_active_message(repo, spec.git, request.old, request.new),
    )


async def _secrets(moves: Sequence[_Move], values: Mapping[bytes, str]) -> tuple[SecretsFound, ...]:
    found = []
    for move in moves if values else ():
        names = {
            values[value].partition(".")[0]
            for value in await _added(move, list(values))
            if not await _is_known(moves[0].repo, move, value)
        }
        if names:
            found.append(SecretsFound(tuple(sorted(names)), move.old, printable(move.path)))
    return tuple(found)


async def _sizes(moves: Sequence[_Move], spec: RunSpec) -> tuple[tuple[str, int], ...]:
    """The largest files in any new commit, even if removed since: a push sends those too."""
    least, sizes = min(spec.rules.limits.landed_file, NOTABLE_SIZE), []
    for move in moves:
        revisions = move.revisions
        if spec.git.target_ref and not move.path:  # The agent may have merged the user's own.
            revisions.append(f"^{spec.git.target_ref}")
        args = ("rev-list", "--objects", "--ignore-missing", "--stdin")
        large = ("--quiet", f"--filter=blob:limit={least}", "--filter-print-omitted")
        if not (await move.repo.run(*args, *large, stdin=lines(revisions))).stdout:
            continue
        objects = await move.repo.run(*args, stdin=lines(revisions))
        form = "--batch-check=%(objectsize) %(rest)"
        for row in (await move.repo.run("cat-file", form, stdin=objects.stdout)).text.split("\n"):
            size, _, path = row.partition(" ")
            if path and size.isdecimal() and int(size) > least:
                sizes.append((printable(os.path.join(move.path, path)), int(size)))
    return tuple(sorted(sizes, key=lambda file: -file[1])[:MOST_SIZES])


async def _moves(repo: Repository, old: str, new: str, path: str = "") -> list[_Move]:
    """The repository's own move, and then those of the submodules that move with it."""
    moves = [_Move(repo, path, old, new, await repo.changes(old, new))]
    if any(change.mode == GITLINK for change in moves[0].changes):
        for inner, copy, before, after in await moved_submodules(repo, old, new):
            moves += await _moves(copy, before, after, os.path.join(path, inner))
    return moves


async def _added(move: _Move, values: list[bytes]) -> set[bytes]:
    """The values that are in any new file, name or message, even if removed since."""
    repo, revisions = move.repo, move.revisions
    args = ("rev-list", "--objects", "--no-object-names", "--stdin")
    objects = await repo.run(*args, stdin=lines(revisions))
    with tempfile.TemporaryFile() as spool:
        await repo.run("cat-file", "--batch", stdin=objects.stdout, stdout=spool)
        found = await trio.to_thread.run_sync(_found_in, spool, values)
    if (store := await repo.lfs_store()).is_dir():
        for path in filter(
            Path.is_file, (store / name for name in await lfs_names(repo, revisions))
        ):
            with path.open("rb") as file:
                found |= await trio.to_thread.run_sync(_found_in, file, values)
    return found


def _found_in(file: IO[bytes], values: list[bytes]) -> set[bytes]:
    if not os.fstat(file.fileno()).st_size:
        return set()
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return {value for value in values if data.find(value, 0) >= 0}


async def _is_known(repo: Repository, move: _Move, value: bytes) -> bool:
    """In the user's name or address, or in a file already, to which no edit could else land."""
    if value in os.fsencode(" ".join(await repo.identity())):
        return True
    before = filter(None, (move.old, move.reviewed))
    args = ("grep", "--quiet", "--fixed-strings", "--all-match", "-f", "-", *before, "--")
    return not (await move.repo.run(*args, stdin=value, accept=(1,))).code


def _in_own_folder(repo: Repository, changes: Sequence[Change]) -> tuple[str, ...]:
    folders = {".sandreel", "sandre~1"}  # the second is its short name on NTFS
    real = (repo.root / ".sandreel").resolve()
    if real.is_relative_to(repo.root):
        folders.add(lenient(str(real.relative_to(repo.root))))
    changed = ((change.path, lenient(change.path)) for change in changes)
    return tuple(
        printable(path)
        for path, folded in changed
        if any(folded == folder or nested(folded, folder) for folder in folders)
    )
