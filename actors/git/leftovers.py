"""Choose which uncommitted changes go into the commit of leftovers."""

import os

import msgspec

from sandreel.actors.git.debris import LARGE, generated, leads_outside, summed_up
from sandreel.actors.git.record import Entry
from sandreel.actors.git.repository import GITLINK, Change, Repository, lines, printable
from sandreel.events.values import Debris

SYMLINK = "120000"
LONGEST_LINK = 4096


class Leftovers(msgspec.Struct, frozen=True):
    """What a save is to do with uncommitted changes. See `SaveRequested`."""

    message: str
    hold: bool = False
    take_up: bool = False


async def tracked_paths(repo: Repository, commit: str) -> set[str]:
    """Its files and its folders."""
    return set((await repo.run("ls-tree", "-r", "-t", "-z", "--name-only", commit)).fields)


async def without_debris(
    repo: Repository, head: str, changes: list[Change]
) -> tuple[list[Change], tuple[Debris, ...]]:
    """Only a new file or a link can be debris: an edit to a tracked file is always work."""
    new = [c for c in changes if c.mode != GITLINK and (c.status == "A" or c.mode == SYMLINK)]
    if not new:
        return changes, ()
    added = [change.path for change in new if change.status == "A"]
    found = generated(added, await tracked_paths(repo, head))
    new = [change for change in new if change.path not in found]
    args = ("cat-file", "--batch-check=%(objectsize)")
    sizes = (await repo.run(*args, stdin=lines(change.id for change in new))).text.split()
    links = []
    for change, size in zip(new, map(int, sizes), strict=True):
        if size > (LONGEST_LINK if change.mode == SYMLINK else LARGE):
            found[change.path] = change.path, "large"
        elif change.mode == SYMLINK:
            links.append((change, size))
    if links:
        batch = await repo.run("cat-file", "--batch=", stdin=lines(link.id for link, _ in links))
        at = 1  # Each target stands between an empty line and a newline.
        for link, size in links:
            if leads_outside(link.path, os.fsdecode(batch.stdout[at : at + size])):
                found[link.path] = link.path, "outside link"
            at += size + 2
    work = [change for change in changes if change.path not in found]
    return work, summed_up((printable(path), kind) for path, kind in found.values())


def entries_of(changes: list[Change]) -> list[Entry]:
    return [(change.path, change.mode, change.id) for change in changes]


def still_held(held: dict[str, list[Entry]], changes: list[Change]) -> dict[str, list[Entry]]:
    """What earlier runs held back and is still uncommitted, unless a run has built on it since.

    To change one of a run's files is to take up all of them, since half of its work is no use.
    """
    now = {entry[0]: entry for entry in entries_of(changes)}
    left = {ref: [entry for entry in entries if entry[0] in now] for ref, entries in held.items()}
    return {
        ref: entries
        for ref, entries in left.items()
        if entries and all(now[entry[0]] == entry for entry in entries)
    }
