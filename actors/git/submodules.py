"""A commit's submodules, and the user's own copies of them."""

import os
import re
from pathlib import Path

import msgspec

from sandreel.actors.git.config import read_config, text_if_any
from sandreel.actors.git.repository import GITLINK, Repository


class Submodule(msgspec.Struct, frozen=True):
    path: str
    commit: str
    name: str | None
    url: str


async def submodules_of(repo: Repository, commit: str) -> list[Submodule]:
    # -d lists folders and submodules, and spares listing every file.
    entries = (await repo.run("ls-tree", "-r", "-d", "-z", commit)).fields
    links = [entry.split(" ", 2)[2].split("\t", 1) for entry in entries if entry[:6] == GITLINK]
    if not links:
        return []
    declared = await read_config(repo, "--list", f"--blob={commit}:.gitmodules", accept=(1, 128))
    names = {
        path: key.removeprefix("submodule.").removesuffix(".path")
        for key, path in declared.items()
        # A name becomes a folder, and must stay inside the git folder.
        if re.fullmatch(r"submodule\.[^/].*\.path", key) and ".." not in key[10:-5].split("/")
    }
    return [
        Submodule(path, oid, names.get(path), declared.get(f"submodule.{names.get(path)}.url", ""))
        for oid, path in links
        if "\n" not in path
    ]


async def moved_submodules(
    repo: Repository, old: str, new: str
) -> list[tuple[str, Repository, str, str]]:
    """Each one's path, the user's copy, and its two commits, if that copy has both."""
    before = {sub.path: sub.commit for sub in await submodules_of(repo, old)}
    return [
        (sub.path, copy, before[sub.path], sub.commit)
        for sub in await submodules_of(repo, new)
        if before.get(sub.path, sub.commit) != sub.commit
        and (copy := await local_copy(repo, sub))
        and await copy.resolve(before[sub.path])
    ]


async def local_copy(repo: Repository, sub: Submodule) -> Repository | None:
    """The user's own repository of a submodule, if it has the commit."""
    tree = repo.root / sub.path
    places = [_git_dir_of(tree)] if tree.resolve() == tree else []
    if sub.name:
        places += (folder / "modules" / sub.name for folder in (repo.git_dir, repo.common_dir))
    for git_dir in places:
        root = tree if git_dir == _git_dir_of(tree) else git_dir
        common = (git_dir / text_if_any(git_dir / "commondir").rstrip("\n")).resolve()
        copy = Repository(root, git_dir, common)
        if (git_dir / "HEAD").is_file() and await copy.resolve(sub.commit):
            return copy
    return None


def _git_dir_of(worktree: Path) -> Path:
    """The git folder of one of the user's working trees."""
    entry = worktree / ".git"
    if not entry.is_file():
        return entry
    named = os.fsdecode(entry.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")
    return (worktree / named).resolve()
