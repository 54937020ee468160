"""Where a pull request's run begins: on the remote as it is now, whatever is checked out here."""

from functools import partial

from sandreel.actors.concurrency import once
from sandreel.actors.errors import UsageError
from sandreel.actors.forge.remote import Remote
from sandreel.actors.git.rewriting import merge_base


async def begin(remote: Remote, branch: str) -> tuple[str | None, str, int | None]:
    """Fetch, and try the access before any agent is paid.

    Returns the branch's tip if it exists, the base's, and the number of an earlier pull request
    that had a branch of this name.
    """
    repo = remote.repo
    await repo.check_branch_name(branch)
    if branch == remote.base:
        raise UsageError(f"A pull request needs a branch other than its base, {remote.base}.")
    base, pushed = await remote.fetch(branch)
    if pushed and branch == await remote.default_branch():
        raise UsageError(f"{branch} is the default branch, which is never pushed; name another.")
    trial = partial(remote.try_access, f"{branch}-trial" if pushed else branch)
    await once(("forge", repo.root, remote.address), trial)
    local = await repo.tip(branch)
    has_own = local is not None and not await repo.is_ancestor(local, base)
    pull = await remote.forge.find(branch, remote.base)
    if pull and pull.state != "open" and (pushed or has_own):
        raise UsageError(
            f"The branch {branch} belongs to {pull.url}, which is {pull.state}; "
            f"name another, or delete it here and on {remote.name}."
        )
    tip = local
    if local and not has_own:
        tip = pushed or base
    elif pushed and (
        not local or await merge_base(repo, local, pushed, *await remote.former(branch)) == local
    ):
        tip = pushed  # All of the local branch was pushed, so the remote's is the newer.
    if tip and tip != local:
        await repo.git(
            "update-ref", "-m", "sandreel: fetch", f"refs/heads/{branch}", tip, local or ""
        )
    return tip, base, pull.number if pull and pull.state != "open" else None
