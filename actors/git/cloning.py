"""Make the private clones. This is the only time that the host runs git in them.

A clone's git folder is written directly. `git clone` would copy the objects of a shallow
repository, rename the branches, and bring in the user's templates and hooks.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import trio

from sandreel.actors.git.config import (
    config_entry,
    read_config,
    text_if_any,
    without_credentials,
)
from sandreel.actors.git.host import run_git
from sandreel.actors.git.pins import pin, saved_ref
from sandreel.actors.git.pruning import write_ref
from sandreel.actors.git.record import Clone
from sandreel.actors.git.repository import Repository, nested
from sandreel.actors.git.scripts import source
from sandreel.actors.git.submodules import local_copy, submodules_of

# How files are laid out and compared. No other setting of the user's is passed on.
_INHERITED = ("filemode", "symlinks", "ignorecase", "precomposeunicode", "autocrlf", "eol")
_LFS_FILTER = 'sh "$(git rev-parse --git-common-dir)/lfs/filter.sh"'


async def shared_refs(repo: Repository, branch: str, fetched: Mapping[str, str]) -> dict[str, str]:
    """The user's refs that a clone has, when `branch` is the agent's.

    `fetched` names a remote-tracking ref for each branch that is to stand where that does.
    """
    own = f"refs/heads/{branch}"
    refs = await repo.refs("refs/heads", "refs/tags", "refs/remotes/origin", *fetched.values())
    for name, tracking in fetched.items():
        if tracking in refs:
            refs = {ref: oid for ref, oid in refs.items() if not nested(ref, f"refs/heads/{name}")}
            refs[f"refs/heads/{name}"] = refs[tracking]
    return {ref: oid for ref, oid in refs.items() if ref != own and not nested(ref, own)}


async def fetch_files(repo: Repository, old: str, new: str) -> None:
    """Have a partial clone fetch what `new` adds: a sandbox lacks the credentials to."""
    await repo.git("diff-tree", "-r", "--shortstat", old, new, "--")  # a diff fetches in one go


def ignore_pattern(path: str) -> str:
    """The line of an ignore file that matches just this path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?").replace("\r", "?")


class Cloner(msgspec.Struct, frozen=True):
    run_id: str
    workspace: Path
    branch: str
    identity: tuple[str, str]
    in_place: bool
    copied: Sequence[str]
    check_out: bool
    fetched: Mapping[str, str]

    async def clone(self, repo: Repository, base: str, git_dir: Path, path: str) -> list[Clone]:
        """Clone `repo` at `base`, and then each submodule of which the user has a copy."""
        given = await shared_refs(repo, self.branch, {} if path else self.fetched)
        tips = (oid for ref, oid in given.items() if ref.startswith("refs/heads/"))
        await pin(repo, self.run_id, base, on_a_branch=base in tips and not self.fetched)
        config = await read_config(repo, "--list")
        if path and not self.in_place:
            given = {ref: oid for ref, oid in given.items() if not ref.startswith("refs/heads/")}
        clone = Clone(
            path=path,
            git_dir=str(git_dir),
            base=base,
            # Later on a submodule's working tree may be gone, and only its objects are needed.
            origin=(
                str(repo.git_dir if path else repo.root),
                str(repo.git_dir),
                str(repo.common_dir),
            ),
            objects=_object_folders(repo.common_dir / "objects"),
            lfs=str((repo.common_dir / config.get("lfs.storage", "lfs") / "objects").resolve()),
            given=given,
            partial=any(key.endswith((".promisor", ".partialclone")) for key in config),
        )
        submodules = await submodules_of(repo, base)
        copies = {sub: await local_copy(repo, sub) for sub in submodules}
        settings = await self._settings(clone, config)
        for sub, copy in copies.items():
            if copy and sub.name:
                url = config.get(f"submodule.{sub.name}.url", sub.url)
                settings[f"submodule.{sub.name}.url"] = without_credentials(url)
        await trio.to_thread.run_sync(self._write, clone, config, settings)
        if clone.partial:
            await fetch_files(repo, await repo.git("hash-object", "-t", "tree", "--stdin"), base)
        if self.in_place:
            await self._adopt(clone)
        elif self.check_out:
            await self._git(clone, "-c", "checkout.workers=0", "read-tree", "--reset", "-u", base)

        clones = [clone]
        for sub, copy in copies.items():
            if copy is None or (self.in_place and copy.root == copy.git_dir):
                clone.absent[sub.path] = sub.commit
                continue
            start = (await copy.resolve("HEAD") if self.in_place else None) or sub.commit
            private = git_dir / "modules" / (sub.name or sub.path)
            clones += await self.clone(copy, start, private, os.path.join(path, sub.path))
        return clones

    async def _settings(self, clone: Clone, config: Mapping[str, str]) -> dict[str, str]:
        sha256 = len(clone.base) == 64
        settings = {
            "core.repositoryformatversion": str(int(sha256)),
            "core.bare": "false",
            **{f"core.{k}": config[f"core.{k}"] for k in _INHERITED if f"core.{k}" in config},
            "user.name": self.identity[0],
            "user.email": self.identity[1],
            "commit.gpgsign": "false",
            "tag.gpgsign": "false",
            "gc.auto": "0",
            "maintenance.auto": "false",
        }
        if sha256:
            settings["extensions.objectformat"] = "sha256"
        if "remote.origin.url" in config:
            url = await clone.repo.git("ls-remote", "--get-url", "origin")
            url = without_credentials(url) if ":" in url else str(clone.repo.root / url)
            settings["remote.origin.url"] = url
            settings["remote.origin.fetch"] = "+refs/heads/*:refs/remotes/origin/*"
        if clone.partial:
            settings["remote.origin.promisor"] = "true"
        if os.path.isdir(clone.lfs):
            settings["filter.lfs.clean"] = f"{_LFS_FILTER} clean"
            settings["filter.lfs.smudge"] = f"{_LFS_FILTER} smudge"
            settings["filter.lfs.required"] = "true"
        return settings

    def _write(self, clone: Clone, config: Mapping[str, str], settings: Mapping[str, str]) -> None:
        git_dir, theirs = Path(clone.git_dir), clone.repo.common_dir
        own = {} if clone.path else {f"refs/heads/{self.branch}": clone.base}
        files = {
            "sandreel": "",  # by which the scripts know that this is still our git folder
            "HEAD": f"{clone.base}\n" if clone.path else f"ref: refs/heads/{self.branch}\n",
            "config": "".join(config_entry(key, value) for key, value in settings.items()),
            "packed-refs": "".join(f"{oid} {ref}\n" for ref, oid in (clone.given | own).items()),
            "objects/info/alternates": f"{clone.objects[0]}\n",
            "info/exclude": self._ignore_rules(clone, config),
            "info/attributes": text_if_any(theirs / "info/attributes"),
        }
        if shallow := text_if_any(theirs / "shallow"):
            files["shallow"] = shallow
        if "filter.lfs.clean" in settings:
            files |= {"lfs/filter.sh": source("lfs_filter"), "lfs/borrowed": f"{clone.lfs}\n"}
        for name in ("refs/heads", "refs/tags", "objects/pack", "hooks"):
            (git_dir / name).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (git_dir / name).parent.mkdir(exist_ok=True)
            (git_dir / name).write_bytes(os.fsencode(text))
        if clone.path and not self.in_place:
            tree = self.workspace / clone.path
            tree.mkdir(parents=True, exist_ok=True)
            link = f"gitdir: {os.path.relpath(git_dir, tree)}\n"
            (tree / ".git").write_bytes(os.fsencode(link))

    def _ignore_rules(self, clone: Clone, config: Mapping[str, str]) -> str:
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
        personal = clone.repo.root / os.path.expanduser(config.get("core.excludesfile", default))
        rules = [text_if_any(personal), text_if_any(clone.repo.common_dir / "info/exclude")]
        rules += map(ignore_pattern, within(clone.path, self.copied))
        if self.in_place and not clone.path:
            rules.append("/.sandreel")
        return "".join(rule.removeprefix("\ufeff") + "\n" for rule in rules)

    async def _git(
        self, clone: Clone, *args: str, stdin: bytes | None = None, **env: str
    ) -> list[str]:
        tree = self.workspace / clone.path
        env |= {"GIT_DIR": clone.git_dir, "GIT_WORK_TREE": str(tree)}
        # With the clone's own settings alone, LFS files come from disk and never from a server.
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        accept = (1,) if "--ignore-errors" in args else ()
        return (await run_git(tree, *args, stdin=stdin, env=env, accept=accept)).text.split("\0")

    async def _adopt(self, clone: Clone) -> None:
        """Index the user's own files, and save their uncommitted edits before an agent comes."""
        repo, tree = clone.repo, self.workspace / clone.path
        await self._git(clone, "read-tree", clone.base)
        marked = (await repo.run("ls-files", "-z", "-t")).fields
        sparse = {e[2:] for e in marked if e[0] == "S" and not os.path.lexists(tree / e[2:])}
        # The agent will not see these files, and must not commit that as their deletion.
        unseen = "".join(
            f"{path}\0"
            for path in await self._git(clone, "ls-files", "-z")
            if path in sparse or (not clone.path and path.startswith(".sandreel/"))
        )
        args = ("update-index", "-z", "--skip-worktree", "--stdin")
        await self._git(clone, *args, stdin=os.fsencode(unseen))
        await self._git(clone, "update-index", "-q", "--refresh")

        index = shutil.copy2(Path(clone.git_dir, "index"), Path(clone.git_dir, "index.before"))
        env = {"GIT_INDEX_FILE": str(index), "GIT_OBJECT_DIRECTORY": clone.objects[0]}
        await self._git(clone, "add", "--all", "--ignore-errors", stdin=None, **env)
        [files] = await self._git(clone, "write-tree", stdin=None, **env)
        os.unlink(index)
        if (edited := Path(clone.git_dir, "lfs/objects")).is_dir():
            await trio.to_thread.run_sync(
                lambda: shutil.copytree(edited, clone.lfs, dirs_exist_ok=True)
            )
        name, email = self.identity
        who = {f"GIT_{role}_NAME": name for role in ("AUTHOR", "COMMITTER")}
        who |= {f"GIT_{role}_EMAIL": email for role in ("AUTHOR", "COMMITTER")}
        before = await repo.commit_tree(files, (clone.base,), "Your files before the run", who)
        await write_ref(repo, saved_ref(self.run_id, "before"), before, reflog=True)
        clone.baseline, clone.snapshot = (clone.base, files), before


def within(folder: str, paths: Sequence[str]) -> list[str]:
    """Those of the workspace's `paths` that are in `folder`, relative to it."""
    prefix = f"{folder}/" if folder else ""
    return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]


def _object_folders(objects: Path) -> list[str]:
    folders = [objects.resolve()]
    for folder in folders:
        for line in text_if_any(folder / "info/alternates").split("\n"):
            other = (folder / line).resolve()
            if not line.startswith("#") and other.is_dir() and other not in folders:
                folders.append(other)
    return [str(folder) for folder in folders]
