"""Make the private clones. This is the only time that the host runs git in them.

A clone's git folder is written directly. `git clone` would copy the objects of a shallow
repository, rename the branches, and bring in the user's templates and hooks.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from sandreel.actors.sandbox.git.pins import pin, saved_ref
from sandreel.actors.sandbox.git.record import Clone
from sandreel.actors.sandbox.git.repository import Repository, nested, run_git
from sandreel.actors.sandbox.git.scripts import source

# How files are laid out and compared. No other setting of the user's is passed on.
_INHERITED = ("filemode", "symlinks", "ignorecase", "precomposeunicode", "autocrlf", "eol")
_LFS_FILTER = 'sh "$(git rev-parse --git-common-dir)/lfs/filter.sh"'


async def shared_refs(repo: Repository, branch: str) -> dict[str, str]:
    """The user's refs that a clone has, when `branch` is the agent's."""
    own = f"refs/heads/{branch}"
    refs = await repo.refs("refs/heads", "refs/tags", "refs/remotes/origin")
    return {ref: oid for ref, oid in refs.items() if ref != own and not nested(ref, own)}


async def fetch_files(repo: Repository, old: str, new: str) -> None:
    """Have a partial clone fetch what `new` adds: a sandbox lacks the credentials to."""
    await repo.git("diff-tree", "-r", "--shortstat", old, new, "--")  # a diff fetches in one go


def ignore_pattern(path: str) -> str:
    """The line of an ignore file that matches just this path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?").replace("\r", "?")


def without_credentials(url: str) -> str:
    """Over HTTP a user name may be a token. Over SSH it is needed, and is no secret."""
    found = re.fullmatch(r"(.*?://)(?:([^/]*)@)?([^?#]*).*", url, re.DOTALL)
    if not found:
        return url
    scheme, user, place = found.groups()
    return f"{scheme}{user.split(':')[0]}@{place}" if user and "ssh" in scheme else scheme + place


@dataclass(frozen=True)
class Cloner:
    run_id: str
    workspace: Path
    branch: str
    identity: tuple[str, str]
    in_place: bool
    copied: Sequence[str]
    check_out: bool

    async def clone(self, repo: Repository, base: str, git_dir: Path, path: str) -> list[Clone]:
        """Clone `repo` at `base`, and then each submodule of which the user has a copy."""
        await pin(repo, self.run_id, base)
        config = await _read_config(repo, "--list")
        given = await shared_refs(repo, self.branch)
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
        submodules = await _submodules(repo, base)
        copies = {sub: await _local_copy(repo, sub) for sub in submodules}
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
            await self._git(clone, "read-tree", "--reset", "-u", base)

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
            "config": "".join(_config_entry(key, value) for key, value in settings.items()),
            "packed-refs": "".join(f"{oid} {ref}\n" for ref, oid in (clone.given | own).items()),
            "objects/info/alternates": f"{clone.objects[0]}\n",
            "info/exclude": self._ignore_rules(clone, config),
            "info/attributes": _read(theirs / "info/attributes"),
        }
        if shallow := _read(theirs / "shallow"):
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
        rules = [_read(personal), _read(clone.repo.common_dir / "info/exclude")]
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
        await repo.git("update-ref", "--create-reflog", saved_ref(self.run_id, "before"), before)
        clone.baseline, clone.snapshot = (clone.base, files), before


def within(folder: str, paths: Sequence[str]) -> list[str]:
    """Those of the workspace's `paths` that are in `folder`, relative to it."""
    prefix = f"{folder}/" if folder else ""
    return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]


@dataclass(frozen=True)
class _Submodule:
    path: str
    commit: str
    name: str | None
    url: str


async def _submodules(repo: Repository, commit: str) -> list[_Submodule]:
    # -d lists folders and submodules, and spares listing every file.
    entries = (await repo.run("ls-tree", "-r", "-d", "-z", commit)).fields
    links = [entry.split(" ", 2)[2].split("\t", 1) for entry in entries if entry[:6] == "160000"]
    if not links:
        return []
    declared = await _read_config(repo, "--list", f"--blob={commit}:.gitmodules", accept=(1, 128))
    names = {
        path: key.removeprefix("submodule.").removesuffix(".path")
        for key, path in declared.items()
        # A name becomes a folder, and must stay inside the git folder.
        if re.fullmatch(r"submodule\.[^/].*\.path", key) and ".." not in key[10:-5].split("/")
    }
    return [
        _Submodule(path, oid, names.get(path), declared.get(f"submodule.{names.get(path)}.url", ""))
        for oid, path in links
        if "\n" not in path
    ]


async def moved_submodules(
    repo: Repository, old: str, new: str
) -> list[tuple[str, Repository, str, str]]:
    """Each one's path, the user's copy, and its two commits, if that copy has both."""
    before = {sub.path: sub.commit for sub in await _submodules(repo, old)}
    return [
        (sub.path, copy, before[sub.path], sub.commit)
        for sub in await _submodules(repo, new)
        if before.get(sub.path, sub.commit) != sub.commit
        and (copy := await _local_copy(repo, sub))
        and await copy.resolve(before[sub.path])
    ]


async def _local_copy(repo: Repository, sub: _Submodule) -> Repository | None:
    """The user's own repository of a submodule, if it has the commit."""
    tree = repo.root / sub.path
    places = [_git_dir_of(tree)] if tree.resolve() == tree else []
    if sub.name:
        places += (folder / "modules" / sub.name for folder in (repo.git_dir, repo.common_dir))
    for git_dir in places:
        root = tree if git_dir == _git_dir_of(tree) else git_dir
        common = (git_dir / _read(git_dir / "commondir").rstrip("\n")).resolve()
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


async def _read_config(repo: Repository, *args: str, accept: Sequence[int] = ()) -> dict[str, str]:
    entries = (await repo.run("config", "-z", *args, accept=accept)).fields
    parts = (entry.partition("\n") for entry in entries)
    return {key: value if has_value else "true" for key, has_value, value in parts}


def _config_entry(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", "\\n") + '"'

    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    header = f"{section} {quoted(subsection)}" if subsection else section
    return f"[{header}]\n\t{name} = {quoted(value)}\n"


def _object_folders(objects: Path) -> list[str]:
    folders = [objects.resolve()]
    for folder in folders:
        for line in _read(folder / "info/alternates").split("\n"):
            other = (folder / line).resolve()
            if not line.startswith("#") and other.is_dir() and other not in folders:
                folders.append(other)
    return [str(folder) for folder in folders]


def _read(file: Path) -> str:
    return os.fsdecode(file.read_bytes()) if file.is_file() else ""
