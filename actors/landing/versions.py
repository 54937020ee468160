"""A candidate's files as they are and as they were before the work, read from the object store."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sandreel.actors.git.repository import Repository

MOST_TEXT = 1 << 20
"""A larger file is not read as a script."""


@dataclass(frozen=True)
class Entry:
    mode: str
    id: str

    @property
    def is_link(self) -> bool:
        return self.mode == "120000"


@dataclass(frozen=True)
class Versions:
    repo: Repository
    commit: str
    before: Mapping[str, Entry | None]
    """Each path that the work changed, and what it was. None if the work made it."""
    deleted: frozenset[str]
    """With `unlanded`, what the candidate does to the branch as it stands."""
    unlanded: frozenset[str]

    @classmethod
    async def of(
        cls, repo: Repository, commit: str, tip: str, base: str, own: Sequence[str]
    ) -> "Versions":
        """A path that has landed from this workspace before is compared with `base`.

        Else one iteration could weaken the check, and the next one make use of that.
        """

        async def way_back(to: str) -> dict[str, tuple[str, Entry | None]]:
            return {
                change.path: (
                    change.status,
                    None if change.status == "D" else Entry(change.mode, change.id),
                )
                for change in await repo.changes(commit, to)
            }

        to_tip = await way_back(tip)
        before = {path: entry for path, (_, entry) in to_tip.items()}
        if landed := await repo.paths_changed_by(own):
            to_base = await way_back(base)
            for path in landed:
                before.pop(path, None)
                if path in to_base:
                    before[path] = to_base[path][1]
        deleted = (path for path, (status, _) in to_tip.items() if status == "A")
        return cls(repo, commit, before, frozenset(deleted), frozenset(to_tip))

    def only(self, paths: frozenset[str]) -> "Versions":
        """As if the work had changed no other."""
        before = {path: entry for path, entry in self.before.items() if path in paths}
        return Versions(self.repo, self.commit, before, self.deleted & paths, self.unlanded & paths)

    async def current(self, path: str) -> Entry | None:
        if path == "." or path.startswith(("/", "../")) or path == ".." or "\0" in path:
            return None
        args = ("--literal-pathspecs", "ls-tree", "-z", "--full-tree", self.commit, "--", path)
        for row in (await self.repo.run(*args)).fields:
            mode, kind, oid = row.partition("\t")[0].split()
            if kind == "blob":
                return Entry(mode, oid)
        return None

    async def earlier(self, path: str) -> Entry | None:
        return self.before[path] if path in self.before else await self.current(path)

    async def text(self, entry: Entry) -> str:
        size = await self.repo.run("cat-file", "-s", entry.id, accept=(128,))
        if size.code or int(size.text) > MOST_TEXT:
            return ""
        return os.fsdecode((await self.repo.run("cat-file", "blob", entry.id)).stdout)

    async def store(self, like: Entry, text: str) -> Entry:
        stored = await self.repo.run("hash-object", "-w", "--stdin", stdin=os.fsencode(text))
        return Entry(like.mode, stored.text)


async def files_of(repo: Repository, commit: str) -> dict[str, Entry]:
    rows = (await repo.run("ls-tree", "-r", "-z", "--full-tree", commit)).fields
    split = (row.split("\t", 1) for row in rows)
    return {path: Entry(*facts.split()[::2]) for facts, path in split}


async def commit_with(
    repo: Repository, commit: str, files: Mapping[str, Entry | None], message: str
) -> str:
    """A child of `commit` with these files put in or taken out. It is only ever checked."""
    absent = Entry("0", "0" * len(commit))
    rows = ((entry or absent, path) for path, entry in files.items())
    updates = os.fsencode("".join(f"{one.mode} {one.id}\t{path}\0" for one, path in rows))
    with tempfile.TemporaryDirectory(prefix="sandreel-index-") as folder:
        env = {"GIT_INDEX_FILE": os.path.join(folder, "index")}
        plain = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
        await repo.run(*plain, "read-tree", commit, env=env)
        await repo.run(*plain, "update-index", "-z", "--index-info", stdin=updates, env=env)
        tree = await repo.run(*plain, "write-tree", "--missing-ok", env=env)
    return await repo.commit_tree(tree.text, (commit,), message)
