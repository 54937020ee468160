"""Lends folders to an unprivileged uid while root's sandbox is open, and takes them back.

- The owners are written to a ledger before the first one changes, and the ledger stays until the
  last is back, so that opening and closing again repairs a crash.
- No symlink is followed, and no path is trusted: each step is relative to an open folder.
- Linux clears the setuid and setgid bits of a program whose owner is set, so taking a file back
  never makes a setuid-root program.
"""

import json
import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

Owner = tuple[int, int]

UNUSED_IDS = range(60706, 61184)
"""No account has these: they are above those of people, and below systemd's dynamic users."""


class Tree(msgspec.Struct, frozen=True):
    """A host file or folder that the agent may write."""

    host: str
    sandbox: str
    skipped: frozenset[str] = frozenset()
    """Paths below it, relative to it, that are not the agent's."""
    checkout: bool = False
    """The user's own folder, which keeps its owner: git refuses a checkout that is another's."""


class Entry(msgspec.Struct, frozen=True):
    path: str
    """Relative to the tree, and empty for the tree itself."""
    folder: int | None
    name: str
    status: os.stat_result

    @property
    def owner(self) -> Owner:
        return self.status.st_uid, self.status.st_gid

    def give_to(self, owner: Sequence[int]) -> None:
        with suppress(FileNotFoundError):
            os.chown(self.name, owner[0], owner[1], dir_fd=self.folder, follow_symlinks=False)


def stand_in(workspace: Path) -> Owner:
    """Who root's agent is. Sandboxes seldom share one, so they seldom share a process limit."""
    number = UNUSED_IDS[zlib.crc32(os.fsencode(workspace)) % len(UNUSED_IDS)]
    return number, number


def walk(tree: Tree) -> Iterator[Entry]:
    """Everything in a tree, parents first, but for other file systems and unreadable folders."""
    stack: list[tuple[str, int, list[str]]] = []
    try:
        entry = top = Entry("", None, tree.host, os.lstat(tree.host))
    except FileNotFoundError:
        return
    try:
        while True:
            if not stat.S_ISDIR(entry.status.st_mode):
                yield entry
            elif entry.status.st_dev == top.status.st_dev:
                yield entry
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                    folder = os.open(entry.name, flags, dir_fd=entry.folder)
                    stack.append((entry.path and entry.path + "/", folder, os.listdir(folder)))
            while stack:
                prefix, folder, names = stack[-1]
                if not names:
                    os.close(stack.pop()[1])
                elif prefix + (name := names.pop()) not in tree.skipped:
                    with suppress(FileNotFoundError, PermissionError):
                        entry = Entry(prefix + name, folder, name, os.lstat(name, dir_fd=folder))
                        break
            else:
                return
    finally:
        for _, folder, _ in stack:
            os.close(folder)


def save(file: Path, value: object) -> None:
    draft = file.with_suffix(".new")
    draft.write_text(json.dumps(value))
    draft.replace(file)


def load(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except FileNotFoundError:
        return {}


def _survey(tree: Tree) -> tuple[dict[str, Any], set[int]]:
    """A tree's page of the ledger, and the inodes that also have a name outside it."""
    top = os.lstat(tree.host)
    usual = (
        os.geteuid() if top.st_uid in UNUSED_IDS else top.st_uid,
        os.getegid() if top.st_gid in UNUSED_IDS else top.st_gid,
    )
    others, names_elsewhere = {}, dict[int, int]()
    for entry in walk(tree):
        if entry.owner != usual and not any(number in UNUSED_IDS for number in entry.owner):
            others[entry.path] = entry.owner
        if entry.status.st_nlink > 1 and not stat.S_ISDIR(entry.status.st_mode):
            inode = entry.status.st_ino
            names_elsewhere[inode] = names_elsewhere.get(inode, entry.status.st_nlink) - 1
    page = {"usual": usual, "others": others, "mode": stat.S_IMODE(top.st_mode)}
    return page, {inode for inode, count in names_elsewhere.items() if count}


def lend(trees: Sequence[Tree], agent: Owner, ledger: Path) -> None:
    surveys = {tree.host: _survey(tree) for tree in trees}
    save(ledger, {host: page for host, (page, _) in surveys.items()} | load(ledger))
    for tree in trees:
        shared = surveys[tree.host][1]
        for entry in walk(tree):
            mode = entry.status.st_mode
            if tree.checkout and not entry.path:
                entry.give_to((-1, agent[1]))
                os.chmod(tree.host, stat.S_IMODE(mode) | stat.S_IRWXG)
            elif stat.S_ISDIR(mode) or (
                (stat.S_ISREG(mode) or stat.S_ISLNK(mode) or stat.S_ISSOCK(mode))
                and not mode & (stat.S_ISUID | stat.S_ISGID)
                and entry.status.st_ino not in shared
            ):
                entry.give_to(agent)


def take_back(trees: Sequence[Tree], agent: Owner, ledger: Path) -> None:
    pages = load(ledger)
    for tree in trees:
        if page := pages.get(tree.host):
            for entry in walk(tree):
                uid, gid = entry.owner
                if uid == agent[0] or uid in UNUSED_IDS or (tree.checkout and not entry.path):
                    owner = tuple(page["others"].get(entry.path, page["usual"]))
                    if owner != (uid, gid):
                        entry.give_to(owner)
            if tree.checkout:
                os.chmod(tree.host, page["mode"])
    ledger.unlink(missing_ok=True)


def strangers(trees: Sequence[Tree], uid: int) -> set[str]:
    """The sandbox's paths of what `uid` does not own."""
    return {
        f"{tree.sandbox}/{entry.path}"
        for tree in trees
        for entry in walk(tree)
        if entry.path and entry.status.st_uid != uid
    }
