"""Find others' changes that are in the agent's history and were never in its files.

`git reset --soft main` moves HEAD and leaves the files, so the next commit undoes all that `main`
had gained. That commit is just like one that undoes it on purpose after a merge. Only the clone's
reflog tells them apart, so save.sh reports each such move as a `Reset`. It does the same for a
commit that the reflog does not show being made.
"""

from collections.abc import Collection, Iterable, Sequence

import msgspec

from sandreel.actors.git.repository import Repository, printable
from sandreel.actors.git.rewriting import (
    foundation,
    merge,
    merge_base,
    squash,
    walk,
    with_parents,
)
from sandreel.events.values import Reset


class _Comparison(msgspec.Struct, frozen=True):
    tree: str
    """The files with the others' changes put back."""
    undone: list[str]
    disputed: Sequence[str]
    """Where both changed the same lines, so that the files do not show what the agent saw."""


async def unresolved(
    repo: Repository,
    resets: Iterable[Reset],
    merges: Iterable[Reset],
    head: str,
    files: str,
    theirs: Sequence[str],
) -> list[Reset]:
    """Those by which `head` or `files` may lack something. `git reset --hard` is none of them.

    After `merges`, git may have shown the agent the others' lines, so a dispute is no reversal.
    """
    found = []
    suspects = await _onto_others(repo, resets, head, theirs)
    for reset in dict.fromkeys(suspects + await _onto_others(repo, merges, head, theirs)):
        for state in (files, head):
            compared = await _compare(repo, reset, state)
            in_doubt = compared.disputed and reset in suspects
            if compared.undone or (in_doubt and not await _has_some(repo, reset, files)):
                found.append(reset)
                break
    return found


async def find(
    repo: Repository,
    resets: Iterable[Reset],
    head: str,
    theirs: Sequence[str],
    trailer: str,
    earlier: Collection[str] = (),
) -> tuple[tuple[str, ...], str | None]:
    """The paths at which `head` undoes others' work, and a commit that does not, if one can be.

    `earlier` are commits of the agent's own, which may be on a branch by now.
    """
    paths: list[str] = []
    tree, conflicts = head, False
    for reset in await _onto_others(repo, resets, head, theirs, earlier):
        compared = await _compare(repo, reset, tree)
        paths += (*compared.undone, *compared.disputed)
        conflicts |= bool(compared.disputed)
        tree = compared.tree
    if conflicts or not paths:
        return tuple(sorted(set(paths))), None
    own = await walk(repo, [head], await _with_refs(repo, theirs))
    repaired = await squash(repo, list(own), tree, await foundation(repo, head, own), trailer)
    return tuple(sorted(set(paths))), repaired


async def _with_refs(repo: Repository, theirs: Iterable[str]) -> list[str]:
    return [*theirs, *(await repo.refs("refs/heads", "refs/tags", "refs/remotes")).values()]


async def _onto_others(
    repo: Repository,
    resets: Iterable[Reset],
    head: str,
    theirs: Iterable[str],
    earlier: Collection[str] = (),
) -> list[Reset]:
    """Narrow each to the commits that `head` has and the agent did not make."""
    found, known = dict[Reset, None](), await _with_refs(repo, theirs)
    for reset in resets:
        if not (await repo.resolve(reset.old) and await repo.resolve(reset.new)):
            continue
        if not (reached := await merge_base(repo, reset.new, head)):
            continue
        made = await walk(repo, [reached], known)
        if reached in earlier:
            since = await walk(repo, [reached], [reset.old])
            made |= {oid: parents for oid, parents in since.items() if oid in earlier}
        for new in await foundation(repo, reached, made):
            if (old := await merge_base(repo, new, reset.old)) and old != new:
                found[Reset(old, new)] = None
    return list(found)


async def _compare(repo: Repository, reset: Reset, files: str) -> _Comparison:
    """Merge the others' changes into the files. If these have them, nothing changes."""
    ours = await with_parents(repo, files, reset.old)
    tree, disputed = await merge(repo, ours, await with_parents(repo, reset.new, reset.old))
    changed = (printable(change.path) for change in await repo.changes(ours, tree))
    conflicts = set(disputed)
    return _Comparison(tree, [path for path in changed if path not in conflicts], disputed)


async def _has_some(repo: Repository, reset: Reset, files: str) -> bool:
    """Whether a file is just as the others left it, which shows that the files moved too."""
    incoming = {change.path for change in await repo.changes(reset.old, reset.new)}
    return bool(incoming - {change.path for change in await repo.changes(reset.new, files)})
