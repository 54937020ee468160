"""Make merges and copies of commits in the object store, never in a checkout."""

from collections.abc import Iterable, Sequence

from sandreel.actors.errors import GitError
from sandreel.actors.git.repository import Repository, lines, printable

SCAFFOLD = "Give a merge its base"
"""`git merge-tree` takes a base only from 2.40 on, so a commit is made that has the right one."""


async def merge(repo: Repository, ours: str, theirs: str) -> tuple[str, tuple[str, ...]]:
    """The merged tree, and the paths at which it has conflict markers."""
    args = ("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs)
    answer = await repo.run(*args, accept=(1,))
    if not answer.fields:
        raise GitError(f"git merge-tree failed in {repo.root}: {answer.stderr}")
    tree, *paths = answer.fields
    conflicts = tuple(printable(path) for path in paths if path)
    # Some conflicts, such as a folder that was renamed two ways, are in no one file.
    return tree, conflicts or (("/",) if answer.code else ())


async def with_parents(repo: Repository, files: str, *parents: str) -> str:
    """A commit with the files of that commit or tree, to be merged as if it had these parents."""
    return await repo.commit_tree(f"{files}^{{tree}}", parents, SCAFFOLD)


async def merge_base(repo: Repository, one: str, *others: str) -> str | None:
    return (await repo.run("merge-base", one, *others, accept=(1,))).text or None


async def walk(
    repo: Repository, tips: Iterable[str], known: Iterable[str], *more: str
) -> dict[str, list[str]]:
    """The commits under `tips` and not under `known`, oldest first, each with its parents."""
    args = ("rev-list", "--parents", "--reverse", "--topo-order", "--ignore-missing", "--stdin")
    listed = await repo.run(*args, *more, stdin=lines([*tips, *(f"^{oid}" for oid in known)]))
    return {oid: parents for oid, *parents in map(str.split, listed.text.splitlines())}


async def foundation(repo: Repository, head: str, commits: dict[str, list[str]]) -> list[str]:
    """The newest commits under `head` that are not among `commits`, as `walk` gave those."""
    below = dict.fromkeys(up for parents in commits.values() for up in parents if up not in commits)
    if len(below) > 1:
        independent = (await repo.git("merge-base", "--independent", *below)).split()
        return [oid for oid in below if oid in independent]
    return list(below) if commits else [head]


async def copy_onto(
    repo: Repository, commits: dict[str, list[str]], tip: str, tree: str, trailer: str
) -> dict[str, str]:
    """Commits on top of `tip` that lead to `tree`, each with the one that it is a copy of.

    They are squashed if they do not give that tree one by one, as when a merge among them had
    conflicts. One whose change `tip` has already is left out.
    """
    copies: dict[str, str] = {}
    files = unchanged = await repo.git("rev-parse", f"{tip}^{{tree}}")
    last = tip
    for commit, parents in commits.items():
        if len(parents) != 1:
            continue
        picked, conflicts = await merge(repo, await with_parents(repo, files, *parents), commit)
        if conflicts:
            break
        if picked != files:
            last, files = await copy_commit(repo, commit, picked, [last]), picked
            copies[last] = commit
    if files == tree:
        return copies
    if tree == unchanged:
        return {}
    return {await squash(repo, list(commits), tree, [tip], trailer): list(commits)[-1]}


async def squash(
    repo: Repository, commits: Sequence[str], tree: str, parents: Sequence[str], trailer: str
) -> str:
    """One commit with the messages of all."""
    args = ("log", "--no-walk=unsorted", "--no-show-signature", "--encoding=UTF-8", "--format=%B")
    messages = (await repo.run(*args, "--stdin", "--", stdin=lines(commits))).text
    return await repo.commit_tree(tree, parents, f"{messages.strip()}\n\n{trailer}")


async def copy_commit(
    repo: Repository, commit: str, tree: str, parents: Sequence[str], message: bytes | None = None
) -> str:
    """People, dates and by default the message stay as they are. A signature would not hold."""
    headers, _, own = (await repo.run("cat-file", "commit", commit)).stdout.partition(b"\n\n")
    kept = [
        line + b"\n"
        for line in headers.split(b"\n")
        if line.startswith((b"author ", b"committer ", b"encoding "))
    ]
    place = lines([f"tree {tree}", *(f"parent {parent}" for parent in parents)])
    text = b"".join([place, *kept, b"\n", own if message is None else message])
    return (await repo.run("hash-object", "-t", "commit", "-w", "--stdin", stdin=text)).text
