"""Scripts of host hooks that an agent has changed on the branch from which a run begins.

Such a change lands on a `Branch` with only a warning, and host hooks run in a clone of the base.
"""

from collections.abc import Sequence

from sandreel.actors.git.autorun import run_by
from sandreel.actors.git.repository import Repository, printable
from sandreel.actors.git.rewriting import merge_base
from sandreel.events.spec import GitSpec


async def changed_by_agents(
    repo: Repository, git: GitSpec, commands: Sequence[str], *, is_fork: bool
) -> tuple[str, ...]:
    """Those that `commands` name, and that the user's checkout does not have in that form."""
    trusted = git.target_ref if git.pull_request and git.target_ref else "HEAD"
    if not commands or not (head := await repo.resolve(trusted)):
        return ()
    since = await merge_base(repo, head, git.base) or head
    if since == git.base:
        return ()
    if not is_fork:
        moves = await _moves(repo, git.base_branch or git.branch)
        first = next((at for at, (_, ours) in enumerate(moves) if ours), None)
        if first is None:
            return ()
        if first:  # Until then the branch was the user's own.
            since = moves[first - 1][0]
    not_yours = {change.path for change in await repo.changes(head, git.base)}
    changes = [one for one in await repo.changes(since, git.base) if one.path in not_yours]
    return tuple(map(printable, await run_by(repo, since, changes, commands)))


async def _moves(repo: Repository, branch: str | None) -> list[tuple[str, bool]]:
    """Where the branch has stood, oldest first, and whether Sandreel put it there."""
    if not branch:
        return []
    args = ("log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs")
    listed = await repo.run(*args, f"refs/heads/{branch}", "--", accept=(128,))
    entries = (line.partition(" ") for line in reversed(listed.text.splitlines()))
    return [(commit, reason.startswith("sandreel: ")) for commit, _, reason in entries]
