"""Save a workspace: the sandbox sends a snapshot, and the host works out what it means."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sandreel.actors.batching import in_batch
from sandreel.actors.errors import GitError
from sandreel.actors.git.cloning import ignore_pattern, within
from sandreel.actors.git.debris import NEVER_WRITTEN
from sandreel.actors.git.ignored import IgnoredSaver
from sandreel.actors.git.leftovers import Leftovers, entries_of, still_held, without_debris
from sandreel.actors.git.pruning import write_ref
from sandreel.actors.git.record import Clone, Record
from sandreel.actors.git.remote_objects import Supplier
from sandreel.actors.git.repository import GITLINK, Change, Repository, lines, printable
from sandreel.actors.git.reversals import unresolved
from sandreel.actors.git.rewriting import walk
from sandreel.actors.git.scripts import Scripts
from sandreel.actors.git.transfer import Report, receive, receive_lfs, spooled
from sandreel.events.values import IgnoredFiles, Reset, SavedWork, leftovers_ref

SNAPSHOT = "Snapshot of the workspace"
_DISK_FULL = re.compile("No space left on device|[Qq]uota exceeded|Out of diskspace")


class _Snapshot(msgspec.Struct):
    id: str
    tree: str
    head: str
    extras: list[str]
    report: Report
    uncommitted: list[Change]
    """What differs from `head` and is the agent's doing."""
    at_rest: bool = False


class Saver(msgspec.Struct):
    """One save. It updates `record`, which the caller stores."""

    scripts: Scripts
    record: Record
    folder: Path
    ref: str
    target: str | None
    copied: Sequence[str]
    baseline: bool
    supplier: Supplier | None
    ignored: IgnoredSaver | None
    """None in place, where the files are the user's own and stay where they are."""
    leftovers: Leftovers | None
    problems: list[str] = msgspec.field(default_factory=list)

    async def save(self) -> SavedWork:
        main, *modules = self.record.clones
        last_head = main.head
        taken = await self._take(main)
        self.record.held.pop(self.ref, None)  # This save may have been tried before.
        self.record.held = still_held(self.record.held, taken.uncommitted)
        if taken.at_rest:
            return await self._result(taken, extra=False)
        if self.baseline:
            self.record.filters = sorted(set(taken.report["filter"]))
        changed = set(taken.report["module"])
        extra = False
        for module in reversed(modules):  # inner ones first: outer ones point to their commits
            if module.path in changed:
                inner = await self._take(module)
                await self._check_gitlinks(module, inner)
                extra |= bool(inner.extras)
                if inner.uncommitted:
                    self._problem(f"The submodule {module.path} has uncommitted changes")
        for path in sorted(changed - {module.path for module in modules}):
            self._problem(f"The submodule {path}, of which you have no copy, has changes")
        await self._check_gitlinks(main, taken)
        if taken.report["on"] != [f"refs/heads/{self.scripts.branch}"]:
            await self._off_branch(main, taken, last_head)

        ignored = await self._save_ignored(taken) if taken.report["ignored"] else None
        if self.leftovers and taken.uncommitted and not self.problems:
            saved = await self._commit_leftovers(self.leftovers, taken, extra)
        else:
            saved = await self._result(taken, extra)
        return replace(saved, ignored=ignored)

    async def _save_ignored(self, taken: _Snapshot) -> IgnoredFiles | None:
        """Their ref is a snapshot like the plain one, with them added."""
        assert self.ignored
        repo = self.record.clones[0].repo
        if self.baseline:
            await self.ignored.note_set_up(taken.head)
            return None
        ignored = await self.ignored.save(taken.head, f"{self.ref}-ignored")
        if ignored:
            files = [c for c in await repo.changes(taken.id, ignored.commit) if c.status != "D"]
            tree = await self._apply(repo, taken.id, files)
            parents = (taken.head, *taken.extras, ignored.commit)
            snapshot = await repo.commit_tree(tree, parents, SNAPSHOT)
            await write_ref(repo, ignored.ref, snapshot, reflog=True)
        return ignored

    async def _commit_leftovers(self, how: Leftovers, taken: _Snapshot, extra: bool) -> SavedWork:
        main, held, waiting = self.record.clones[0], self.record.held, None
        if how.take_up:
            held.clear()
        earlier = {path for entries in held.values() for path, _, _ in entries}
        own = [change for change in taken.uncommitted if change.path not in earlier]
        work, debris = await without_debris(main.repo, taken.head, own)
        if work:
            tree = await self._apply(main.repo, taken.head, work)
            commit = await main.repo.commit_tree(tree, (taken.head,), how.message)
            if how.hold or taken.report["hook"]:
                waiting = commit
                await write_ref(main.repo, leftovers_ref(self.ref), commit)
                if how.hold:
                    held[self.ref] = entries_of(work)
            else:
                committed = set(work)
                rest = [change for change in taken.uncommitted if change not in committed]
                await self._rebuild(main, taken, commit, taken.tree)
                taken.uncommitted = rest
                if self.supplier:
                    await self.supplier.send(main, [commit])
                await self.scripts.run("advance", "commit what was left", commit=commit)
        return replace(
            await self._result(taken, extra),
            leftovers=waiting,
            debris=debris,
            held_earlier=tuple(map(printable, sorted(earlier))),
        )

    async def _result(self, taken: _Snapshot, extra: bool) -> SavedWork:
        main = self.record.clones[0]
        repo, commits = main.repo, dict[str, list[str]]()
        self.record.stranded = bool(self.problems)
        tip = main.given.get(f"refs/heads/{self.target}")
        # What the user has taken out of the target since is on no branch, and still not the run's.
        theirs = [*main.former, *filter(None, [tip])]
        if taken.head != tip:
            commits = await walk(repo, [taken.head], theirs, "--not", "--branches")
        resets, merges = (
            [Reset(*line.partition(" ")[::2]) for line in taken.report[word]]
            for word in ("reset", "merge")
        )
        if (resets := main.resets + resets) or merges:
            theirs += (main.base, *main.given.values())
            main.resets = await unresolved(repo, resets, merges, taken.head, taken.tree, theirs)
        return SavedWork(
            ref=self.ref,
            head=taken.head,
            snapshot=taken.id,
            files=taken.tree,
            commits=tuple(commits),
            dirty=bool(taken.uncommitted),
            extra=extra or bool(taken.extras),
            stranded=" ".join(list(dict.fromkeys(self.problems))[:5]) or None,
            paths=tuple(map(printable, await _paths_changed(repo, commits))),
            edited=tuple(printable(change.path) for change in taken.uncommitted),
            resets=tuple(main.resets),
        )

    def _problem(self, sentence: str) -> None:
        self.problems.append(f"{printable(sentence[:500])}.")

    async def _take(self, clone: Clone) -> _Snapshot:
        """Bring one repository's snapshot to the host, and pin it."""
        repo = clone.repo
        head = clone.head or clone.base
        # The workspace's own script looks at every submodule, the nested ones too.
        modules = {} if clone.path else self._modules()
        look_closely = clone.path or modules or self.baseline or self.record.stranded
        lands = self.ignored and not clone.path
        async with spooled(
            *(self.scripts, self.folder, "save", clone),
            *within(clone.path, self.copied),
            known="\n".join(f"^{oid}" for oid in {clone.base, *clone.given.values()}),
            sent=f"^{clone.snapshot}\n^{head}" if clone.snapshot else "",
            fallback=head,
            patterns=self._uninteresting() if lands else "",
            hooks="yes" if lands and self.leftovers else "",
            at_rest="" if look_closely else self._refs_at_rest(clone),
            modules="\n".join(f"{commit} {path}" for path, commit in modules.items()),
        ) as file:
            clone.in_order = file.readline(16) == b"at rest\n"
            if clone.in_order:
                return await self._pin_head(clone, head)
            file.seek(0)
            report = await receive(repo, file)
        for reason in filter(_DISK_FULL.search, report["unsaved"]):  # No fault of the work's.
            raise GitError(f"The work could not be saved: {printable(reason[:500])}.")
        [snapshot] = report["snapshot"]
        asked = (f"{snapshot}^{{tree}}", f"{snapshot}^^{{tree}}", f"{snapshot}^@")
        if (found := await repo.run("rev-parse", *asked, accept=(128,))).code:
            raise GitError("The sandbox sent a snapshot without the commit that it is of.")
        tree, committed, head, *extras = found.text.split()
        await write_ref(repo, self.ref, snapshot, reflog=True)
        clone.head, clone.snapshot = head, snapshot

        if self.baseline:
            clone.baseline = (head, tree)
        uncommitted = await repo.changes(committed, tree)
        for baseline in filter(None, (clone.baseline, *clone.inherited) if uncommitted else ()):
            before = {(c.path, c.mode, c.id) for c in await repo.changes(*baseline)}
            uncommitted = [c for c in uncommitted if (c.path, c.mode, c.id) not in before]
        # A merge moves a gitlink but not the submodule. To commit that would undo the merge.
        unmoved = {(m.path, oid) for m in self.record.clones for oid in (m.base, m.restored)}
        uncommitted = [
            c for c in uncommitted if (os.path.join(clone.path, c.path), c.id) not in unmoved
        ]
        if report["lfs"]:
            # What refs hold now, so nothing under it is missing.
            whole = [f"^{oid}" for oid in {clone.base, *(await repo.refs("refs/heads")).values()}]
            for oid in await receive_lfs(self.scripts, self.folder, clone, snapshot, whole):
                self._problem(f"The LFS object {oid} is missing or damaged")
        if report["unfinished"]:
            where = f" in {clone.path}" if clone.path else ""
            self._problem(f"A merge, rebase or the like was left unfinished{where}")
        for reason in report["unsaved"][:1]:
            self._problem(f"Not everything could be saved: {reason}")
        for path in report["hollow"][:5]:
            listed = await repo.git("ls-tree", tree, "--", f":(literal){path}")
            if not listed.startswith("040000"):
                self._problem(f"There are files in {path}, a submodule that is not checked out")
        return _Snapshot(snapshot, tree, head, extras, report, uncommitted)

    def _uninteresting(self) -> str:
        known = (*self.copied, *self.record.installed)
        return "\n".join((*NEVER_WRITTEN, *map(ignore_pattern, known)))

    def _refs_at_rest(self, clone: Clone) -> str:
        refs = clone.given | {f"refs/heads/{self.scripts.branch}": clone.head or clone.base}
        return "\n".join(f"{refs[ref]} {ref}" for ref in sorted(refs, key=os.fsencode))

    async def _pin_head(self, clone: Clone, head: str) -> _Snapshot:
        """The workspace holds nothing but a commit that we have."""
        repo = clone.repo
        if not clone.clean or clone.clean[0] != head:
            if head != clone.base:
                await repo.git(
                    "rev-list", "--objects", "--quiet", head, "--not", "--branches", "--"
                )
            clone.clean = await _clean_snapshot(repo, head)
        clone.head, clone.snapshot, tree = clone.clean
        await write_ref(repo, self.ref, clone.snapshot, reflog=True, only_new=True)
        return _Snapshot(clone.snapshot, tree, head, [], defaultdict(list), [], at_rest=True)

    def _modules(self) -> dict[str, str]:
        found = {clone.path: clone.base for clone in self.record.clones[1:]}
        for clone in self.record.clones:
            found |= {os.path.join(clone.path, path): oid for path, oid in clone.absent.items()}
        return found

    async def _check_gitlinks(self, clone: Clone, taken: _Snapshot) -> None:
        """A gitlink is only an id. The commit behind it has to have come back too."""
        modules = {module.path: module.repo for module in self.record.clones}
        for change in (*await clone.repo.changes(clone.base, taken.head), *taken.uncommitted):
            if change.mode != GITLINK:
                continue
            path = os.path.join(clone.path, change.path)
            if path in modules and await modules[path].resolve(change.id):
                continue
            if not clone.path and self.target:
                args = ("rev-parse", "--quiet", "--verify", f"refs/heads/{self.target}:{path}")
                if (await clone.repo.run(*args, accept=(1,))).text == change.id:
                    continue
            self._problem(f"{path} is a git repository of its own, whose commits cannot come back")

    async def _off_branch(self, clone: Clone, taken: _Snapshot, last_head: str | None) -> None:
        """HEAD is the agent's work wherever it is, unless the agent only went to have a look."""
        repo, on, own = clone.repo, "".join(taken.report["on"]), "".join(taken.report["own"])
        if own.isalnum() and own != taken.head != last_head and not taken.uncommitted:
            revisions = [taken.head, *(f"^{oid}" for oid in (own, *clone.given.values()))]
            args = ("rev-list", "--max-count=1", "--ignore-missing", "--stdin")
            held = own in taken.extras or await repo.resolve(own) == own
            if (
                held
                and not self.problems
                and not (await repo.run(*args, stdin=lines(revisions))).text
            ):
                taken.extras = [oid for oid in taken.extras if not await repo.is_ancestor(oid, own)]
                await repo.git("rev-list", "--objects", "--quiet", own, "--not", "--branches", "--")
                await self._rebuild(
                    clone, taken, own, await repo.git("rev-parse", f"{own}^{{tree}}")
                )
                return
        if on in clone.given and on != f"refs/heads/{self.target}":
            wanted = (clone.base, clone.given.get(f"refs/heads/{self.target}", clone.base))
            if await repo.git("rev-list", "--max-count=1", clone.given[on], "--not", *wanted, "--"):
                name = on.removeprefix("refs/heads/")
                self._problem(f"The agent worked on your branch {name}, which would land with it")

    async def _rebuild(self, clone: Clone, taken: _Snapshot, head: str, tree: str) -> None:
        repo = clone.repo
        taken.id = await repo.commit_tree(tree, (head, *taken.extras), SNAPSHOT)
        taken.head, taken.tree, taken.uncommitted = head, tree, []
        await write_ref(repo, self.ref, taken.id)
        clone.head, clone.snapshot = head, taken.id

    async def _apply(self, repo: Repository, commit: str, changes: list[Change]) -> str:
        """The tree of `commit` with `changes` made."""
        entries = os.fsencode("".join(f"{c.mode} {c.id}\t{c.path}\0" for c in changes))
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            plain = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
            await repo.run(*plain, "read-tree", commit, env=env)
            await repo.run(*plain, "update-index", "-z", "--index-info", stdin=entries, env=env)
            return (await repo.run(*plain, "write-tree", env=env)).text


async def _paths_changed(repo: Repository, commits: dict[str, list[str]]) -> list[str]:
    match list(commits.items()):
        case [(commit, [parent])]:  # Mostly, `changes` has just been asked this.
            return sorted(change.path for change in await repo.changes(parent, commit))
    return await repo.paths_changed_by(list(commits))


async def _clean_snapshot(repo: Repository, head: str) -> tuple[str, str, str]:
    """`head`, a snapshot that has nothing more, and their tree. Runs may share one."""

    async def make(_: object) -> tuple[str, str, str]:
        tree = await repo.git("rev-parse", f"{head}^{{tree}}")
        return head, await repo.commit_tree(tree, [head], SNAPSHOT), tree

    return await in_batch((repo, "clean snapshot", head), None, make)
