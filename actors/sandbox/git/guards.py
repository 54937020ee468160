"""What must not land: changes to protected paths, files that were only copied in, and secrets."""

import mmap
import os
import tempfile
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal

import trio

from sandreel.actors.sandbox.git.repository import Repository, lines, nested, printable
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
        if self.secrets and (names := await _leaked(repo, old, new, self.secrets)):
            reason = (
                f"The commits hold the value of {', '.join(names)}. Take it out of their history "
                f"with `git rebase -i {old[:10]}`, or list it in `plain_env` if it is no secret."
            )
            return Refusal("secret", (), reason)
        if self.own_folder and (paths := await _in_own_folder(repo, old, new)):
            reason = f"The work changes .sandreel/, whose scripts run on the host{naming(paths)}."
            return Refusal("protected_path", paths, reason)
        if self.patterns:
            commits = (await repo.git("rev-list", new, f"^{old}", "--")).split()
            # A merge can bring an old version back, with no commit that changes the path.
            changed = {change.path for change in await repo.changes(old, new)}
            changed.update(await repo.paths_changed_by(commits))
            if paths := tuple(map(printable, protected(sorted(changed), self.patterns))):
                reason = f"The work changes paths that the policy protects{naming(paths)}."
                return Refusal("protected_path", paths, reason)
        if self.copied:
            args = ("--literal-pathspecs", "log", "--full-history", "--format=", "--name-only")
            listed = await repo.git(*args, new, "--not", old, "--", *self.copied)
            if paths := tuple(dict.fromkeys(map(printable, filter(None, listed.split("\n"))))):
                reason = (
                    f"The agent committed what was only copied in{naming(paths)}; "
                    "take that out first."
                )
                return Refusal("protected_path", paths, reason)
        return None


async def _leaked(repo: Repository, old: str, new: str, secrets: Mapping[str, str]) -> list[str]:
    """The variables whose values are in any new file, name or message, even if removed since."""
    revisions = [new, f"^{old}"]
    values = {os.fsencode(value.strip()): name for name, value in secrets.items() if value.strip()}
    args = ("rev-list", "--objects", "--no-object-names", "--stdin")
    objects = await repo.run(*args, stdin=lines(revisions))
    with tempfile.TemporaryFile() as spool:
        await repo.run("cat-file", "--batch", stdin=objects.stdout, stdout=spool)
        found = await trio.to_thread.run_sync(_found_in, spool, list(values))
    if (store := repo.common_dir / "lfs/objects").is_dir():
        for path in filter(
            Path.is_file, (store / name for name in await lfs_names(repo, revisions))
        ):
            with path.open("rb") as file:
                found |= await trio.to_thread.run_sync(_found_in, file, list(values))
    # What the branch holds already is not the agent's leak, or no edit to that file could land.
    names = {values[value] for value in found if not await _holds(repo, old, value)}
    return sorted({name.partition(".")[0] for name in names})


def _found_in(file: IO[bytes], values: list[bytes]) -> set[bytes]:
    if not os.fstat(file.fileno()).st_size:
        return set()
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return {value for value in values if data.find(value, 0) >= 0}


async def _holds(repo: Repository, commit: str, value: bytes) -> bool:
    """In a file, or in the name or address under which the user commits."""
    if value in os.fsencode(" ".join(await repo.identity())):
        return True
    args = ("grep", "--quiet", "--fixed-strings", "--all-match", "-f", "-", commit, "--")
    return not (await repo.run(*args, stdin=value, accept=(1,))).code


async def _in_own_folder(repo: Repository, old: str, new: str) -> tuple[str, ...]:
    folders = {".sandreel", "sandre~1"}  # the second is its short name on NTFS
    real = (repo.root / ".sandreel").resolve()
    if real.is_relative_to(repo.root):
        folders.add(_folded(str(real.relative_to(repo.root))))
    changed = ((change.path, _folded(change.path)) for change in await repo.changes(old, new))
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
