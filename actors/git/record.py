"""What the host remembers of a workspace, in a file that no sandbox sees."""

import copy
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from sandreel.actors.errors import GitError, describe_os_error
from sandreel.actors.git.repository import Repository
from sandreel.events.values import Reset

Entry = tuple[str, str, str]
"""A path, its mode and its object."""


class Clone(msgspec.Struct):
    """One private repository: the workspace's own, or a submodule's."""

    path: str
    """Its working tree, relative to the workspace's. Empty for the workspace's own."""
    git_dir: str
    base: str
    origin: tuple[str, str, str]
    """The root and the git folders of the user's repository that it borrows from."""
    objects: list[str]
    """The object folders that it borrows: the origin's, and those that the origin borrows."""
    lfs: str
    """The origin's folder of LFS objects, which need not exist."""
    given: dict[str, str]
    """The user's refs, as the clone was last told them."""
    partial: bool = False
    absent: dict[str, str] = {}
    """Its submodules of which the user has no copy, and their commits."""
    baseline: tuple[str, str] | None = None
    """HEAD and the files' tree before the agent began. What differs is not the agent's work."""
    restored: str | None = None
    """The commit at which a restore last put this submodule, unless that was new work."""
    head: str | None = None
    """With `snapshot`, what was last saved."""
    snapshot: str | None = None
    inherited: list[tuple[str, str]] = []
    """The baselines of earlier runs, whose files may be restored here."""
    clean: tuple[str, str, str] | None = None
    """A head, a snapshot that has nothing more than it, and their tree."""
    in_order: bool = True
    """When last seen, it was on the agent's branch and had the user's refs as given."""
    former: list[str] = []
    """Where the user's branches stood before. Nothing under these is the agent's work."""
    resets: list[Reset] = []
    """As of the last save."""
    held: list[str] = []
    """With `held_lfs`, what a remote sandbox has been sent."""
    held_lfs: list[str] = []

    @property
    def repo(self) -> Repository:
        return Repository(*map(Path, self.origin))


class Record(msgspec.Struct):
    clones: list[Clone]
    """The workspace's own first. A submodule comes after the repository that holds it."""
    filters: list[str] = []
    handed_over: bool = False
    """A sandbox may have had the clones, so the host stays out of them."""
    stranded: bool = False
    """The last save had to leave something behind."""
    checked_out: bool = True
    """Whether the host laid the files out. For a remote sandbox, only its own hooks need that."""
    as_made: list[Clone] = []
    """The clones as they still are on the host, when the work is done on remote copies."""
    held: dict[str, list[Entry]] = {}
    """Leftovers that did not land and are still in the workspace, by the ref of their save."""
    ignored_at_start: dict[str, str] = {}
    """The ignored files that set-up made, and their index entries."""
    installed: list[str] = []
    """Ignored folders that set-up filled."""

    def begin_again(self) -> None:
        """Forget all that went with a remote sandbox, but for what its set-up had made."""
        self.as_made = self.as_made or self.clones
        before, self.clones = self.clones, copy.deepcopy(self.as_made)
        for old, new in zip(before, self.clones, strict=True):
            new.inherited = [*old.inherited, *filter(None, [old.baseline])]
            new.former, new.resets = old.former, old.resets

    def follow_moves(self, repo: Repository, git_dir: Path) -> None:
        """Mend the paths, if the user's repository or the workspace is not where it was made."""
        main = self.clones[0]
        now = (repo.root, repo.git_dir, repo.common_dir, git_dir)
        moves = dict(zip(map(Path, (*main.origin, main.git_dir)), now, strict=True))
        if all(old == new for old, new in moves.items()):
            return

        def moved(path: str) -> str:
            old = next((p for p in (Path(path), *Path(path).parents) if p in moves), None)
            return str(moves[old] / Path(path).relative_to(old)) if old else path

        for clone in (*self.clones, *self.as_made):
            root, own, common = map(moved, clone.origin)
            clone.origin, clone.git_dir = (root, own, common), moved(clone.git_dir)
            clone.objects, clone.lfs = list(map(moved, clone.objects)), moved(clone.lfs)

    @classmethod
    def load(cls, folder: Path) -> "Record":
        try:
            return msgspec.convert(json.loads((folder / "git.json").read_bytes()), cls)
        except (OSError, ValueError) as error:
            raise GitError(f"There is no usable workspace in {folder}: {error}.") from error

    def _encoded(self) -> str:
        # The json module, because names that are not UTF-8 hold surrogates, which msgspec refuses.
        return json.dumps(msgspec.to_builtins(self))

    def has_changed(self, folder: Path) -> bool:
        stored = folder / "git.json"
        return not stored.exists() or stored.read_text() != self._encoded()

    def store(self, folder: Path) -> None:
        with (folder / "git.json.new").open("w") as file:
            file.write(self._encoded())
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, folder / "git.json")


@contextmanager
def file_errors(doing: str) -> Iterator[None]:
    """Report a full disk, and the like, as a `GitError`."""
    try:
        yield
    except OSError as error:
        raise GitError(f"Could not {doing}: {describe_os_error(error)}") from error
