"""Stream to a remote sandbox what a local one would borrow from the user's repository.

It goes into a repository of its own in the scratch folder, which the clone borrows from. The
agent's `git gc` cannot reach it there, so what has been sent once is never sent again.
"""

import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
import trio

from sandreel.actors.errors import GitError
from sandreel.actors.git.record import Clone, Record, file_errors
from sandreel.actors.git.repository import lines, printable
from sandreel.actors.git.scripts import Scripts
from sandreel.actors.git.transfer import lfs_names
from sandreel.actors.per_loop import per_loop
from sandreel.actors.sandbox.capture import capture
from sandreel.actors.sandbox.protocol import Command

_BORROWED = 'to=$SANDREEL_SCRATCH/borrowed/$1; mkdir -p "$to/lfs/objects" && '
_TAKE_PACK = _BORROWED + (
    '{ [ -d "$to/objects" ] || git init -q --bare --template= --object-format="$2" "$to"; } && '
    'shift 2 && git --git-dir="$to" index-pack --stdin --fix-thin "$@"'
)
_TAKE_LFS = _BORROWED + 'tar -xmof - -C "$to/lfs/objects"'
_TAKE_TREE = "tar -xof -"

WHOLE_AT_ONCE = 8
"""Each first upload spools the whole history to our disk, so a fleet's take turns."""
_turns = per_loop(lambda: trio.CapacityLimiter(WHOLE_AT_ONCE))


class Supplier(msgspec.Struct, frozen=True):
    """It updates `record`, which the caller stores."""

    scripts: Scripts
    record: Record
    folder: Path

    async def send_workspace(self, tree: Path) -> None:
        """Fill a new sandbox from `tree`, the clone as the host made it."""
        async with _turns():
            await self._send_files({path.name: path for path in tree.iterdir()}, _TAKE_TREE)
            for number, clone in enumerate(self.record.clones):
                await self.send(clone, clone.given.values(), with_files=[clone.base])
                await self.scripts.run(
                    "arrive",
                    "lay the workspace out",
                    module=clone.path,
                    number=str(number),
                    base="" if self.record.checked_out else clone.base,
                )

    async def send(
        self, clone: Clone, commits: Iterable[str] = (), *, with_files: Iterable[str] = ()
    ) -> None:
        """The commits that the sandbox lacks. Those `with_files` get their LFS objects too."""
        number, with_files = str(self.record.clones.index(clone)), list(with_files)
        if clone.partial and (trees := {f"{c}^{{tree}}" for c in with_files if c != clone.base}):
            # A commit that it holds may have been sent before its files were fetched.
            await self._send_pack(clone, number, trees, [f"{clone.base}^{{tree}}"])
        if wanted := {*commits, *with_files}.difference(clone.held):
            await self._send_pack(clone, number, wanted, clone.held)
            clone.held += wanted
        if with_files and Path(clone.lfs).is_dir():
            names = await lfs_names(clone.repo, (f"{commit}^{{tree}}" for commit in with_files))
            files = {name: Path(clone.lfs, name) for name in set(names).difference(clone.held_lfs)}
            if files := {name: path for name, path in files.items() if path.is_file()}:
                await self._send_files(files, _TAKE_LFS, number)
                clone.held_lfs += files

    async def _send_pack(
        self, clone: Clone, number: str, wanted: set[str], held: list[str]
    ) -> None:
        # The user may have pruned something since we were told of it.
        args = ("cat-file", "--batch-check=%(objectname)")
        found = (await clone.repo.run(*args, stdin=lines([*wanted, *held]))).text.split("\n")
        revisions = (
            oid if at < len(wanted) else f"^{oid}" for at, oid in enumerate(found) if oid.isalnum()
        )
        # A thin pack could build on a file that was fetched after its commit was sent.
        form = "--missing=allow-promisor" if clone.partial else "--thin"
        with self._spool() as spool:
            await clone.repo.run(
                *("pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout", form),
                stdin=lines(revisions),
                stdout=spool,
            )
            kind = "sha256" if len(clone.base) == 64 else "sha1"
            promise = ["--promisor"] if clone.partial else []
            await self._pipe(Path(spool.name), _TAKE_PACK, number, kind, *promise)

    async def _send_files(self, files: Mapping[str, Path], script: str, *args: str) -> None:
        def pack(archive: str) -> None:
            with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
                for name, path in files.items():
                    tar.add(path, name)

        with file_errors(f"pack the workspace in {self.folder}"), self._spool() as spool:
            await trio.to_thread.run_sync(pack, spool.name)
            await self._pipe(Path(spool.name), script, *args)

    def _spool(self) -> "tempfile._TemporaryFileWrapper[bytes]":
        return tempfile.NamedTemporaryFile(dir=self.folder)

    async def _pipe(self, file: Path, script: str, *args: str) -> None:
        command = Command(("sh", "-c", script, "sh", *args), self.scripts.env, file)
        done = await capture(self.scripts.box, command, seconds=4 * 3600)
        if done.code != 0:
            reason = printable(done.stderr) or f"exit code {done.code}"
            raise GitError(
                f"The repository could not be put in the sandbox: {reason}. "
                "Its image needs git and tar, and its disk needs room."
            )
