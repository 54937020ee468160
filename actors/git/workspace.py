"""A run's private clone.

- The host runs git in the clone only in `create`, and writes to it last in the first `plan`.
  From then on its config, hooks and paths are the agent's, and all is done through a sandbox.
- All state is in `folder`, so an equal object in another process can save the work of this one.
- A remote sandbox works on a copy. The clone here stays as it was made, for the next one.
"""

import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import trio

from sandreel.actors.errors import GitError
from sandreel.actors.git import mounts
from sandreel.actors.git.cloning import Cloner, fetch_files, ignore_pattern, shared_refs
from sandreel.actors.git.host import config_variables
from sandreel.actors.git.ignored import IgnoredSaver
from sandreel.actors.git.leftovers import Leftovers
from sandreel.actors.git.pins import drop_pins, pin, saved_ref
from sandreel.actors.git.record import Clone, Record, file_errors
from sandreel.actors.git.remote_objects import Supplier
from sandreel.actors.git.repository import Repository
from sandreel.actors.git.saving import Saver
from sandreel.actors.git.scripts import Scripts
from sandreel.actors.git.spawning import run_program
from sandreel.actors.sandbox.capture import capture
from sandreel.actors.sandbox.protocol import Box, Command, Mount
from sandreel.actors.work_folders import DELETE, forget_work_folder
from sandreel.events.values import Checkpoint, SavedWork

_BORROW = """cd "$1" || exit
printf '%s\\n' "$2" >objects/info/alternates
[ ! -e lfs/borrowed ] || printf '%s\\n' "$3" >lfs/borrowed
"""

# A file that git could not read may be the reason for the archive.
_ARCHIVE = "chmod -R u+rX .; exec tar -cf - ."


@dataclass(frozen=True)
class Workspace:
    repo: Repository
    _: KW_ONLY
    run_id: str
    folder: Path
    base: str
    branch: str
    """The agent's branch in the clone."""
    target: str | None
    in_place: bool
    isolated: bool
    copied: tuple[str, ...] = ()
    """Untracked paths that are copied in. They are never saved, and never restored."""
    copy: tuple[str, ...] = ()
    """What the user named to be copied. A folder among them may hold ignored files too."""
    remote: bool = False
    former: tuple[str, ...] = ()
    """Commits that are not this run's, even if the user takes them off every branch."""
    fetched: str | None = None
    """The remote-tracking ref that stands in for the user's own `target`."""
    author: tuple[str, str] | None = None
    """The user's name and address, if git has been asked already."""

    @property
    def _fetched(self) -> dict[str, str]:
        return {self.target: self.fetched} if self.target and self.fetched else {}

    @property
    def archive(self) -> Path:
        return self.folder / "workspace.tar"

    @property
    def keeping_place(self) -> Path:
        """Where it is kept, if it holds work that git could not bring back."""
        return self.archive if self.remote else self.path

    @property
    def path(self) -> Path:
        """The working tree."""
        return self.repo.root if self.in_place else self.folder / "tree"

    @property
    def env(self) -> Mapping[str, str]:
        """Variables for every command in the sandbox."""
        if self.isolated:
            # An engine may show the files as another user's, and a set-up hook may run as root.
            return config_variables({"safe.directory": "*"})
        if self.in_place:
            return {"GIT_DIR": str(self._git_dir), "GIT_WORK_TREE": str(self.path)}
        return {"GIT_CEILING_DIRECTORIES": str(self.folder)}

    @property
    def _git_dir(self) -> Path:
        return self.folder / ("git" if self.in_place else "tree/.git")

    @property
    def _copied(self) -> list[str]:
        return [os.path.normpath(path) for path in self.copied]

    async def create(self, *, used_on_host: bool = False) -> None:
        """Make the clone, unless it has been made."""
        if (self.folder / "git.json").exists():
            return
        for half_made in (self.folder / "git", self.folder / "tree"):
            await _delete(half_made)
        identity = self.author or await self.repo.identity()
        check_out = used_on_host or not self.remote
        cloner = Cloner(
            self.run_id,
            self.path,
            self.branch,
            identity,
            self.in_place,
            self._copied,
            check_out,
            self._fetched,
        )
        with file_errors(f"make a workspace in {self.folder}"):
            clones = await cloner.clone(self.repo, self.base, self._git_dir, "")
            clones[0].former = list(self.former)
            await self._store(Record(clones, checked_out=check_out))

    async def inherit(self, baselines: Iterable[str]) -> None:
        """What set-up had made in the snapshots under these refs is not the agent's work either."""
        record = self._load()
        for ref in baselines:
            head, files = await self.repo.resolve(f"{ref}^"), await self.repo.resolve(ref)
            if head and files:
                record.clones[0].inherited.append((head, files))
        await self._store(record)

    async def plan(self) -> tuple[tuple[Mount, ...], tuple[str, ...]]:
        """The mounts and the hidden folders for a sandbox. Host git is done with the clone."""
        record = self._load()
        if self.remote or not self.isolated:
            return (), ()
        with file_errors(f"prepare the workspace in {self.folder}"):
            if not record.handed_over:
                await trio.to_thread.run_sync(mounts.hand_over, record, self.folder)
                record.handed_over = True
                await self._store(record)
            own, hidden = (
                mounts.covers(record, self.folder, self.path) if self.in_place else ([], [])
            )
            return (*mounts.borrowed(record, self.folder), *own), tuple(hidden)

    async def follow_repository(self, box: Box) -> None:
        """Tell the clones where the user's objects are now, if they borrow by the host's paths."""
        record = self._load()
        if self.isolated or self.remote or record == Record.load(self.folder):
            return
        for clone in record.clones:
            argv = ("sh", "-c", _BORROW, "sh", clone.git_dir, clone.objects[0], clone.lfs)
            await capture(box, Command(argv))

    async def send(self, box: Box) -> None:
        """Put a fresh copy of the clone in a remote sandbox that has just started."""
        record = self._load()
        record.begin_again()
        await Supplier(self._scripts(box, record), record, self.folder).send_workspace(self.path)
        await self._store(record)

    async def bring_back(self, box: Box) -> None:
        """Keep a remote workspace as `archive`. It is the agent's, so the host never unpacks it."""
        with tempfile.NamedTemporaryFile(dir=self.folder) as file:
            sink = trio.wrap_file(file)

            async def write(data: bytes) -> None:
                await sink.write(data)

            await capture(box, Command(("sh", "-c", _ARCHIVE)), into=write)
            await sink.flush()
            await trio.to_thread.run_sync(os.fsync, file.fileno())
            os.link(file.name, self.archive)

    async def refresh(self, box: Box, *, undisturbed: bool = False) -> str | None:
        """Update the user's refs in the clone. But for the target, those the agent moved stay.

        `undisturbed`: no command has run in it since it was made or saved.
        Returns where the target stands.
        """
        record = self._load()
        clone = record.clones[0]
        old, new = clone.given, await shared_refs(self.repo, self.branch, self._fetched)
        target = f"refs/heads/{self.target}" if self.target else ""
        tip = new.get(target)
        if undisturbed and clone.in_order and new == old:
            return tip
        if target in old and old[target] != tip:
            clone.former.append(old[target])
        updates = [f"delete {ref} {oid}" for ref, oid in old.items() if ref not in new]
        updates += (
            f"update {ref} {oid} {old.get(ref, '0' * len(oid))}"
            for ref, oid in new.items()
            if old.get(ref) != oid and ref != target
        )
        if clone.partial and target in new:
            with suppress(GitError):  # the agent may never look at these files
                await fetch_files(self.repo, clone.base, new[target])
        if supplier := self._supplier(box, record):
            await supplier.send(clone, new.values(), with_files=filter(None, [new.get(target)]))
        done = await self._scripts(box, record).run(
            "refresh",
            "update the branches",
            updates="\n".join(updates),
            target=target if target in new else "",
            tip=new.get(target, ""),
        )
        if (waiting := os.fsdecode(done.stdout).strip()) in old:
            new[waiting] = old[waiting]
        clone.given = new
        await self._store(record)
        return tip

    async def save(
        self, box: Box, label: str, *, leftovers: Leftovers | None = None, baseline: bool = False
    ) -> SavedWork:
        """Pin the workspace's commits and files in the user's repository.

        With `leftovers`, what is uncommitted becomes a commit, unless something is stranded.
        `baseline` says that what is uncommitted now is not the agent's work.
        """
        record = self._load()
        scripts = self._scripts(box, record, trust_filters=baseline)
        ref = saved_ref(self.run_id, label)
        supplier = self._supplier(box, record)
        copy = [*map(os.path.normpath, self.copy), *self._copied]
        ignored = None if self.in_place else IgnoredSaver(scripts, record, self.folder, copy)
        saver = Saver(
            *(scripts, record, self.folder, ref, self.target, self._copied, baseline, supplier),
            ignored=ignored,
            leftovers=leftovers,
        )
        with file_errors(f"save the work in {self.path}"):
            saved = await saver.save()
        await self._store(record)
        return saved

    async def restore(self, box: Box, checkpoint: Checkpoint, ignored: str | None = None) -> None:
        """Put the agent's branch and, unless they are the user's own, the files at a checkpoint."""
        await self._lay_out(box, checkpoint, unused=False)
        if ignored and await self.repo.resolve(ignored):  # The user may have let its ref go.
            record = self._load()
            if supplier := self._supplier(box, record):
                await supplier.send(record.clones[0], with_files=[ignored])
            await self._scripts(box, record).run(
                "ignored", "put the ignored files back", step="restore", commit=ignored
            )
            await self._store(record)

    async def check_out(self, box: Box, commit: str) -> None:
        """Move a clone in which no agent has been to `commit`. What host hooks made stays."""
        await self._lay_out(box, Checkpoint(commit), unused=True)

    async def _lay_out(self, box: Box, checkpoint: Checkpoint, *, unused: bool) -> None:
        record = self._load()
        files = checkpoint.snapshot or checkpoint.head
        await pin(self.repo, self.run_id, checkpoint.head)
        if record.clones[0].partial:
            await fetch_files(self.repo, self.base, files)
        if supplier := self._supplier(box, record):
            await supplier.send(record.clones[0], [checkpoint.head], with_files=[files])
        modules = []
        committed = {sub.path: at for sub, at in await _submodules_at(record, checkpoint.head)}
        for clone, commit in [] if self.in_place else await _submodules_at(record, files):
            link = os.path.relpath(clone.git_dir, self.path / clone.path)
            modules.append(f"{commit} {clone.path}//{link}")
            # One that is ahead of what is committed holds the agent's work, which is yet to land.
            if await clone.repo.is_ancestor(commit, committed.get(clone.path, clone.base)):
                clone.restored = commit
            if supplier:
                await supplier.send(clone, with_files=[commit])
        await self._scripts(box, record, trust_filters=unused).run(
            "restore",
            "restore the workspace",
            *self._copied,
            head=checkpoint.head,
            unused="yes" if unused else "",
            files="" if self.in_place else files,
            modules="\n".join(modules),
            spared="\n".join(map(ignore_pattern, self._copied)),
        )
        record.clones[0].head = checkpoint.head
        await self._store(record)

    async def delete(self) -> None:
        """Delete the clone. Its pins are the run's, and stay."""
        await _delete(self.folder)

    async def remove(self) -> None:
        """Delete the clone and its pins. Saved work stays."""
        try:
            modules = [clone.repo for clone in self._load().clones[1:]]
        except GitError:  # never made, or half removed
            modules = []
        # The pins go first: after a crash, only a folder that is left leads to them.
        for repo in (self.repo, *modules):
            if repo.root.is_dir():
                await drop_pins(repo, self.run_id)
        await _delete(self.folder)
        with file_errors(f"remove the links to {self.folder}"):
            forget_work_folder(self.repo.root, self.run_id, self.folder)

    def _scripts(self, box: Box, record: Record, trust_filters: bool = False) -> Scripts:
        return Scripts(box, self.env, self.branch, ["*"] if trust_filters else record.filters)

    def _supplier(self, box: Box, record: Record) -> Supplier | None:
        return Supplier(self._scripts(box, record), record, self.folder) if self.remote else None

    def _load(self) -> Record:
        record = Record.load(self.folder)
        record.follow_moves(self.repo, self._git_dir)
        return record

    async def _store(self, record: Record) -> None:
        with file_errors(f"write to {self.folder}"):
            if record.has_changed(self.folder):
                await trio.to_thread.run_sync(record.store, self.folder)


async def _submodules_at(record: Record, commit: str) -> list[tuple[Clone, str]]:
    """Each submodule that `commit` has, with its commit there. Outer ones come first."""
    found = {"": (record.clones[0], commit)}
    for clone in record.clones[1:]:
        above = max((path for path in found if clone.path.startswith(f"{path}/")), default="")
        outer, at = found[above]
        name = f"{at}:{os.path.relpath(clone.path, above or '.')}"
        answer = await outer.repo.run("rev-parse", "--quiet", "--verify", name, accept=(1, 128))
        if answer.text and await clone.repo.resolve(answer.text) == answer.text:
            found[clone.path] = (clone, answer.text)
    return list(found.values())[1:]


async def _delete(path: Path) -> None:
    if not os.path.lexists(path):
        return
    code, _, errors = await run_program(["rm", "-rf", "--", path])
    if code != 0:  # Some tools make their folders read-only.
        code, _, errors = await run_program(["sh", "-c", DELETE, "sh", path.absolute()])
    if code != 0:
        reason = errors[-500:].decode(errors="replace").strip()
        raise GitError(f"{path} could not be deleted: {reason}")
