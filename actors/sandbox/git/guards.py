"""What must not land: changes to protected paths, files that were only copied in, and secrets."""

import mmap
import os
import tempfile
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Literal

import trio

from sandreel.actors.sandbox.git.repository import (
    GITLINK,
    Change,
    Repository,
    lines,
    nested,
    printable,
)
from sandreel.actors.sandbox.git.submodules import moved_submodules
from sandreel.actors.sandbox.git.transfer import lfs_names
from sandreel.events.paths import protected


@dataclass(frozen=True)
class Refusal:
    kind: Literal["conflict", "protected_path", "secret"]
    paths: tuple[str, ...]
    message: str


def naming(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - 5} more" if len(paths) > 5 else ""
    return f" ({', '.join(paths[:5])}{more})" if paths else ""


@dataclass(frozen=True)
class _Move:
    """From one commit to another, in the user's repository or in the submodule at `path`."""

    repo: Repository
    path: str
    old: str
    new: str
    changes: list[Change]

    async def touched(self) -> set[str]:
        commits = (await self.repo.git("rev-list", self.new, f"^{self.old}", "--")).split()
        # A merge can bring an old version back, with no commit that changes the path.
        paths = [change.path for change in self.changes] + await self.repo.paths_changed_by(commits)
        return {os.path.join(self.path, path) for path in paths}


@dataclass(frozen=True, kw_only=True)
class Guards:
    own_folder: bool = True
    patterns: Sequence[str] = ()
    """The policy's protected paths."""
    copied: Sequence[str] = ()
    """The user's untracked paths, which no commit may hold."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)

    async def refuse(self, repo: Repository, old: str, new: str) -> Refusal | None:
        """Why a branch may not go from `old` to `new`, if it may not."""
        if old == new:
            return None
        moves = await _moves(repo, old, new)
        if refusal := await self._leak(moves):
            return refusal
        if self.own_folder and (paths := _in_own_folder(repo, moves[0].changes)):
            reason = f"The work changes .sandreel/, whose scripts run on the host{naming(paths)}."
            return Refusal("protected_path", paths, reason)
        if not (self.patterns or self.copied):
            return None
        touched = sorted([path for move in moves for path in await move.touched()])
        if paths := tuple(map(printable, protected(touched, self.patterns))):
            reason = f"The work changes paths that the policy protects{naming(paths)}."
            return Refusal("protected_path", paths, reason)
        copied = set(map(PurePosixPath, self.copied))
        ours = (p for p in map(PurePosixPath, touched) if not copied.isdisjoint((p, *p.parents)))
        if copied and (paths := tuple(printable(str(path)) for path in ours)):
            reason = (
                f"The agent committed what was only copied in{naming(paths)}; take that out first."
            )
            return Refusal("protected_path", paths, reason)
        return None

    async def leak(self, repo: Repository, old: str, new: str) -> Refusal | None:
        """Why `new` may be on no branch at all, if it may not."""
        return await self._leak(await _moves(repo, old, new)) if self.secrets else None

    async def _leak(self, moves: Sequence[_Move]) -> Refusal | None:
        values = {
            os.fsencode(text.strip()): name for name, text in self.secrets.items() if text.strip()
        }
        for move in moves if values else ():
            names = {
                values[value].partition(".")[0]
                for value in await _added(move, list(values))
                if not await _is_known(moves[0].repo, move, value)
            }
            if names:
                where = f" in {printable(move.path)}" if move.path else ""
                reason = (
                    f"The commits{where} hold the value of {', '.join(sorted(names))}. Take it out "
                    f"of their history with `git rebase -i {move.old[:10]}`, or list it in "
                    "`plain_env` if it is no secret."
                )
                return Refusal("secret", (), reason)
        return None


async def _moves(repo: Repository, old: str, new: str, path: str = "") -> list[_Move]:
    """The repository's own move, and then those of the submodules that move with it."""
    moves = [_Move(repo, path, old, new, await repo.changes(old, new))]
    if any(change.mode == GITLINK for change in moves[0].changes):
        for inner, copy, before, after in await moved_submodules(repo, old, new):
            moves += await _moves(copy, before, after, os.path.join(path, inner))
    return moves


async def _added(move: _Move, values: list[bytes]) -> set[bytes]:
    """The values that are in any new file, name or message, even if removed since."""
    repo, revisions = move.repo, [move.new, f"^{move.old}"]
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
    args = ("grep", "--quiet", "--fixed-strings", "--all-match", "-f", "-", move.old, "--")
    return not (await move.repo.run(*args, stdin=value, accept=(1,))).code


def _in_own_folder(repo: Repository, changes: Sequence[Change]) -> tuple[str, ...]:
    folders = {".sandreel", "sandre~1"}  # the second is its short name on NTFS
    real = (repo.root / ".sandreel").resolve()
    if real.is_relative_to(repo.root):
        folders.add(_folded(str(real.relative_to(repo.root))))
    changed = ((change.path, _folded(change.path)) for change in changes)
    return tuple(
        printable(path)
        for path, folded in changed
        if any(folded == folder or nested(folded, folder) for folder in folders)
    )


def _folded(path: str) -> str:
    """The path as the most lenient file system would see it."""
    if not path.isascii():
        path = unicodedata.normalize("NFKC", path)
        path = "".join(char for char in path if unicodedata.category(char) != "Cf")
    return "/".join(part.rstrip(". ") for part in path.casefold().split("/"))
