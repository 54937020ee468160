"""Save the ignored files that the agent wrote. No commit or snapshot has them.

Those that `copy` or set-up put there may hold the user's keys, so they never leave the sandbox.
"""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from sandreel.actors.git.cloning import ignore_pattern
from sandreel.actors.git.debris import LARGE, NEVER_WRITTEN, folders_of, generated
from sandreel.actors.git.leftovers import tracked_paths
from sandreel.actors.git.record import Record
from sandreel.actors.git.repository import printable
from sandreel.actors.git.scripts import Scripts
from sandreel.actors.git.transfer import receive, receive_lfs, spooled
from sandreel.events.values import IgnoredFiles

MOST_SAVED = 5000
MOST_NAMED = 200
CROWDED = 500
"""A new folder in which set-up has put more files than this holds dependencies."""


class IgnoredSaver(msgspec.Struct, frozen=True):
    """It updates `record`, which the caller stores."""

    scripts: Scripts
    record: Record
    folder: Path
    copy: Sequence[str]

    async def note_set_up(self, head: str) -> None:
        paths, tracked = await self._candidates(head)
        tops = Counter(next((f for f in folders_of(p) if f not in tracked), p) for p in paths)
        crowded = {folder for folder, files in tops.items() if files > CROWDED}
        self.record.installed = sorted({*self.record.installed, *crowded})
        paths = [path for path in paths if crowded.isdisjoint(folders_of(path))]
        self.record.ignored_at_start |= await self._ids(paths)

    async def save(self, head: str, ref: str) -> IgnoredFiles | None:
        """Bring them to the host in a commit, which the caller is to put under `ref`."""
        clone, before = self.record.clones[0], self.record.ignored_at_start
        paths, _ = await self._candidates(head)
        now = await self._ids([path for path in paths if path in before])
        paths = [path for path in paths if path not in before or before[path] != now.get(path)]
        if not paths:
            return None
        # If there are too many, those in small folders are the likeliest to have been written.
        sizes = Counter(path.partition("/")[0] for path in paths)
        paths.sort(key=lambda path: sizes[path.partition("/")[0]])
        async with spooled(
            *(self.scripts, self.folder, "ignored", clone),
            *paths[:MOST_SAVED],
            step="pack",
            largest=str(LARGE),
        ) as file:
            report = await receive(clone.repo, file)
        [commit] = report["snapshot"]
        if os.path.isdir(clone.lfs):
            await receive_lfs(self.scripts, self.folder, clone, commit, [])
        saved = await tracked_paths(clone.repo, commit)
        kept = [printable(path) for path in paths if path in saved]
        unsaved = [printable(path) for path in paths if path not in saved]
        return IgnoredFiles(
            ref=ref,
            commit=commit,
            paths=tuple(kept[:MOST_NAMED]),
            count=len(kept),
            unsaved=tuple(unsaved[:MOST_NAMED]),
            unsaved_count=len(unsaved),
        )

    async def _candidates(self, head: str) -> tuple[list[str], set[str]]:
        """The ignored files that neither a tool nor `copy` made, and the paths that are tracked."""
        repo = self.record.clones[0].repo
        patterns = (*NEVER_WRITTEN, *map(ignore_pattern, self.record.installed))
        listed = await self._ask("list", patterns="\n".join(patterns))
        tracked = await tracked_paths(repo, head)
        made = generated(listed, tracked, ignored=True)

        def is_copy(path: str) -> bool:
            named = any(path == root or path.startswith(f"{root}/") for root in self.copy)
            return named and (path in self.copy or os.path.lexists(repo.root / path))

        return [
            path for path in listed if not (path in made or path.endswith("/") or is_copy(path))
        ], tracked

    async def _ids(self, paths: list[str]) -> dict[str, str]:
        """Empty for a file that is too large or cannot be read."""
        entries = await self._ask("hash", *paths, largest=str(LARGE)) if paths else []
        found = {path: id for id, _, path in (entry.partition("\t") for entry in entries)}
        return {path: found.get(path, "") for path in paths}

    async def _ask(self, step: str, *paths: str, **variables: str) -> list[str]:
        done = await self.scripts.run(
            "ignored",
            "look at the ignored files",
            *paths,
            step=step,
            module="",
            into=None,
            **variables,
        )
        return os.fsdecode(done.stdout).split("\0")[:-1]
