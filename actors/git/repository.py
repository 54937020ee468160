"""The user's repository, and what can be asked of it."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

import msgspec
import trio

from sandreel.actors.batching import in_batch
from sandreel.actors.concurrency import once
from sandreel.actors.errors import GitError, UsageError
from sandreel.actors.git.host import Answer, require_git, run_git
from sandreel.actors.open_files import allow_many_files
from sandreel.actors.per_loop import per_loop

GITLINK = "160000"
_TWO_IDS = re.compile(r"([0-9a-f]{40}|[0-9a-f]{64}) ([0-9a-f]{40}|[0-9a-f]{64})")
_PLAIN_NAME = re.compile(r"[\w-]+(/[\w-]+)*", re.ASCII)


def lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))


def printable(name: str) -> str:
    """A file's name for a message: control characters and stray bytes become escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def nested(one: str, other: str) -> bool:
    """Whether one ref's name is a folder of the other's, which git cannot store."""
    return one.startswith(f"{other}/") or other.startswith(f"{one}/")


class Change(msgspec.Struct, frozen=True):
    """One path's entry in the second of two trees. A deleted path has a mode of zeros."""

    path: str
    mode: str
    id: str
    status: str


_new_enough: set[str | None] = set()
# The save, the guards and the landing each ask how the same two commits differ.
_last_changes = per_loop(dict[tuple[Path, str, str], list[Change]])


class Repository(msgspec.Struct, frozen=True):
    root: Path
    git_dir: Path
    common_dir: Path
    """Where objects and refs are. In a linked worktree it differs from `git_dir`."""

    @classmethod
    async def discover(cls, cwd: Path) -> "Repository":
        """The repository that `cwd` is in, if a run can start from it."""
        if not cwd.is_dir():
            raise UsageError(f"{cwd} is not a folder. Name one inside a git repository.")
        allow_many_files()  # Every run begins here.
        if (program := shutil.which("git")) not in _new_enough:
            await once(("git version", program), lambda: require_git(cwd))
            _new_enough.add(program)
        found = await run_git(
            cwd,
            *("rev-parse", "--is-bare-repository", "--path-format=absolute", "--show-toplevel"),
            *("--git-dir", "--git-common-dir", "--verify", "--quiet", "HEAD^{commit}"),
            accept=(1, 128),
        )
        if found.text.startswith("true"):
            raise UsageError(f"{cwd} is a bare repository. Run from a checkout of it.")
        if "not a git repository" in found.stderr:
            raise UsageError(f"{cwd} is not in a git repository. Go to one, or run `git init`.")
        if found.code == 128:
            raise UsageError(f"git cannot use {cwd} as a checkout: {found.stderr}")
        root, git_dir, common_dir = (Path(p).resolve() for p in found.text.split("\n")[1:4])
        if found.code == 1:
            raise UsageError(f"{root} has no commit yet. Make a first one with `git commit`.")
        return cls(root, git_dir, common_dir)

    async def run(
        self,
        *args: str,
        stdin: bytes | IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        env: Mapping[str, str] | None = None,
        accept: Iterable[int] = (),
    ) -> Answer:
        env = {**self.variables, **(env or {})}
        return await run_git(self.root, *args, stdin=stdin, stdout=stdout, env=env, accept=accept)

    @property
    def variables(self) -> dict[str, str]:
        """With these git does not search. An agent that works in place could mislead a search."""
        return {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.root)}

    def worktree(self, root: Path) -> "Repository":
        """The same repository, seen from one of its working trees."""
        if root == self.root:
            return self
        # Not by its .git file, which lies open to an agent that works in a folder above it.
        for note in self.common_dir.glob("worktrees/*/gitdir"):
            with suppress(FileNotFoundError):
                named = note.parent / os.fsdecode(note.read_bytes()).rstrip("\r\n")
                if named.parent.resolve() == root:
                    return Repository(root, note.parent, self.common_dir)
        return Repository(root, self.common_dir, self.common_dir)

    async def git(self, *args: str) -> str:
        """What git prints, without the last newline."""
        return (await self.run(*args)).text

    async def require_identity(self) -> None:
        await self.identity("COMMITTER")
        await self.identity("AUTHOR")

    async def identity(self, role: str = "AUTHOR") -> tuple[str, str]:
        """The user's name and address: as set, never as guessed from the machine's name."""
        answer = await self.run(
            "-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT", accept=(128,)
        )
        if found := re.match(r"(.+) <(.*)> ", answer.text):
            return found[1], found[2]
        raise UsageError(
            "git does not know who you are. Run `git config --global user.name 'Your Name'` "
            "and `git config --global user.email you@example.com`."
        )

    async def current_branch(self) -> str | None:
        answer = await self.run("symbolic-ref", "--quiet", "HEAD", accept=(1,))
        return answer.text.removeprefix("refs/heads/") or None

    async def head(self) -> tuple[str | None, str | None]:
        """The checked-out branch, and its commit if one call could tell both."""
        args = ("rev-parse", "HEAD^{commit}", "--symbolic-full-name", "HEAD")
        commit, _, ref = (await self.run(*args, accept=(128,))).text.partition("\n")
        if ref.startswith("refs/heads/"):
            return ref.removeprefix("refs/heads/"), commit
        return await self.current_branch(), None

    async def resolve(self, rev: str) -> str | None:
        """The id of the commit that `rev` names."""
        if "\0" in rev:
            return None
        args = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{rev}^{{commit}}")
        answer = await self.run(*args, accept=(1, 128))
        return answer.text if answer.code == 0 and answer.text.isalnum() else None

    async def refs(self, *prefixes: str) -> dict[str, str]:
        """Full names and their ids. Symbolic refs are left out."""
        listed = await self.git(
            "for-each-ref", "--format=%(refname) %(objectname) %(symref)", *prefixes
        )
        rows = (line.split(" ") for line in listed.split("\n") if line)
        return {name: oid for name, oid, symbolic in rows if not symbolic}

    async def refs_under(self, name: str) -> dict[str, str]:
        """The ref of this full name, or those in this folder. One git serves many callers."""
        listed = await in_batch((self, "refs"), name, lambda names: self.refs(*names))
        folder = f"{name}/"
        return {ref: oid for ref, oid in listed.items() if ref == name or ref.startswith(folder)}

    async def update_refs(self, updates: Iterable[str], *options: str) -> None:
        """Carry out lines of `git update-ref --stdin`, all or none."""
        # Every deletion takes the one lock on packed-refs, and a fleet's runs end together.
        args = ("-c", "core.packedRefsTimeout=30000", "update-ref", *options, "--stdin")
        await self.run(*args, stdin=lines(updates))

    async def update_own_refs(self, updates: list[str], *options: str) -> None:
        """Like `update_refs`, in one transaction with those of other runs that come at once."""

        async def together(batch: list[list[str]]) -> bool:
            try:
                await self.update_refs(chain.from_iterable(batch), *options)
            except GitError:
                if len(batch) == 1:
                    raise
                return False
            return True

        # Only a deletion may have to wait for packed-refs, so deletions go apart.
        deletes = any(line.startswith("delete ") for line in updates)
        # Shielded, or a caller that has left could still have its refs written.
        with trio.CancelScope(shield=True):
            done = await in_batch((self, "update", deletes, options), updates, together)
        if not done:  # One run's fault must not fail the others.
            await self.update_refs(updates, *options)

    async def tip(self, branch: str) -> str | None:
        """Where a branch stands. Unlike `resolve`, it never finds a tag of a like name."""
        return (await self.refs_under(f"refs/heads/{branch}")).get(f"refs/heads/{branch}")

    async def lfs_store(self) -> Path:
        """The folder of LFS objects, which need not exist."""
        named = await self.git("config", "--default=lfs", "lfs.storage")
        return self.common_dir / named / "objects"

    async def has_uncommitted(self) -> bool:
        args = ("status", "--porcelain", "--untracked-files=normal", "--no-renames")
        return bool(await self.git(*args, "--", ":(exclude).sandreel"))

    async def check_branch_name(self, name: str) -> None:
        ref = f"refs/heads/{name}"
        if (
            name in ("HEAD", "@")
            or name.startswith(("-", "refs/"))
            or "\0" in name
            or any(len(os.fsencode(part)) > 250 for part in name.split("/"))
            or (
                not _PLAIN_NAME.fullmatch(name)
                and (await self.run("check-ref-format", ref, accept=(1,))).code
            )
        ):
            raise UsageError(f"{name!r} cannot be a branch's name. Use one like agent/fix-42.")
        for other in await self.refs("refs/heads"):
            if nested(ref, other):
                raise UsageError(
                    f"git cannot have a branch {name} beside your branch "
                    f"{other.removeprefix('refs/heads/')}. Choose another name."
                )

    async def checked_out_at(self, branch: str) -> Path | None:
        """The working tree that is on `branch`, or is in the middle of rebasing or bisecting it."""
        ref = f"refs/heads/{branch}"
        listed = await self.git("worktree", "list", "--porcelain", "-z")
        for number, record in enumerate(listed.split("\0\0")[:-1]):
            facts = dict(field.partition(" ")[::2] for field in record.split("\0"))
            # git names the main working tree wrongly when its git folder is elsewhere.
            ours = number == 0 and self.git_dir == self.common_dir
            path = self.root if ours else Path(facts["worktree"]).resolve()
            if "prunable" in facts:
                continue
            if facts.get("branch") == ref or (
                "detached" in facts and _returns_to(self.worktree(path).git_dir, branch)
            ):
                return path
        return None

    async def delete_branch(self, branch: str, tip: str) -> None:
        """Unless it has moved from `tip`, or is checked out."""
        if not await self.checked_out_at(branch):
            await self.run("update-ref", "-d", f"refs/heads/{branch}", tip, accept=(1,))

    async def is_ancestor(self, a: str, b: str) -> bool:
        """Whether `b` is or descends from `a`."""
        return (await self.run("merge-base", "--is-ancestor", a, b, accept=(1,))).code == 0

    async def changes(self, old: str, new: str) -> list[Change]:
        """How two commits or trees differ."""
        if old == new:
            return []
        if (key := (self.common_dir, old, new)) in _last_changes():
            return list(_last_changes()[key])
        args = ("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new, "--")
        fields = (await self.run(*args)).fields
        rows = zip((field.split(" ") for field in fields[::2]), fields[1::2], strict=True)
        changes = [Change(path, mode, oid, status) for (_, mode, _, oid, status), path in rows]
        if _TWO_IDS.fullmatch(f"{old} {new}"):  # A name may stand for another commit the next time.
            _last_changes().clear()
            _last_changes()[key] = list(changes)
        return changes

    async def paths_changed_by(self, commits: Sequence[str]) -> list[str]:
        """A merge counts for what it has that none of its parents had."""
        if not commits:
            return []
        args = ("diff-tree", "--stdin", "-r", "-c", "-z", "--root", "--no-commit-id", "--name-only")
        listed = await self.run(*args, "--ignore-submodules=none", stdin=lines(commits))
        return sorted(set(listed.fields))

    async def commit_tree(
        self, tree: str, parents: Iterable[str], message: str, env: Mapping[str, str] | None = None
    ) -> str:
        flags = (part for parent in dict.fromkeys(parents) for part in ("-p", parent))
        text = message.encode(errors="replace").rstrip() + b"\n"
        answer = await self.run("commit-tree", "--no-gpg-sign", *flags, tree, stdin=text, env=env)
        return answer.text


def _returns_to(git_dir: Path, branch: str) -> bool:
    notes = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
    for note in (*notes, "rebase-merge/update-refs"):
        try:
            names = os.fsdecode((git_dir / note).read_bytes()).split("\n")
        except OSError:
            continue
        if branch in names or f"refs/heads/{branch}" in names:
            return True
    return False
