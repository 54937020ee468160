"""How the work stands to the branch that it is to land on."""

from collections.abc import Collection

from sandreel.actors.git.repository import Repository
from sandreel.actors.git.rewriting import foundation, merge_base, walk
from sandreel.events.landing import AncestryFound, CandidateRequested
from sandreel.events.values import Past


async def find_ancestry(
    repo: Repository, request: CandidateRequested, base_branch: str | None
) -> AncestryFound:
    tip, head, past = request.onto or await repo.tip(request.branch), request.head, request.past
    if not (tip and head):
        return AncestryFound(tip)
    common, former = await merge_base(repo, tip, head), {*request.former}
    if base_branch and common not in (tip, head):
        former |= await _forked_from(repo, request.branch, base_branch, head)
    taken_out: list[str] = []
    if (gone := former - {tip, common}) and (removed := await walk(repo, gone, [tip])):
        own = await walk(repo, [head], [tip, *gone])
        taken_out = [oid for oid in await foundation(repo, head, own) if oid in removed]
    given_up, rewritten = None, False
    if past and past.landed != common and (given_up := await _given_up(repo, past, head)):
        rewritten = await repo.is_ancestor(given_up, tip) and await _is_rewrite(
            repo, given_up, head, past.own
        )
    copy = request.copy and await repo.resolve(request.copy)
    has_copy = bool(copy and await repo.is_ancestor(copy, tip))
    speculative = request.onto is not None
    return AncestryFound(tip, common, tuple(taken_out), given_up, rewritten, has_copy, speculative)


async def _forked_from(repo: Repository, branch: str, source: str, head: str) -> set[str]:
    """Where `branch` stood when an earlier run began `source` from it, as its reflog remembers.

    A branch of the user's own may hold commits that were moved there from `branch` on purpose.
    """
    args = ("log", "--walk-reflogs", "--no-show-signature", "--format=%gs")
    reasons = (await repo.run(*args, f"refs/heads/{source}", "--", accept=(128,))).text
    if not reasons.rpartition("\n")[2].startswith("sandreel: "):
        return set()
    args = ("merge-base", "--fork-point", f"refs/heads/{branch}", head)
    return {(await repo.run(*args, accept=(1, 128))).text} - {"", head}


async def _given_up(repo: Repository, past: Past, head: str) -> str | None:
    """The newest commit of the branch that the agent began with, if `head` no longer has it."""
    kept = await merge_base(repo, past.landed, head)
    if not kept or kept == past.landed:
        return None
    had = await merge_base(repo, past.landed, past.start)
    return had if had and not await repo.is_ancestor(had, head) else None


async def _is_rewrite(repo: Repository, old: str, new: str, own: Collection[str]) -> bool:
    """Whether `new` has another version of the run's commits, and not other work in their place.

    An amend, a rebase and a squash all keep an author's date, and some of the files.
    """

    async def listed(format: str, *args: str) -> set[str]:
        text = await repo.git("log", "--no-show-signature", f"--format={format}", *args, "--")
        return set(filter(None, text.split("\n")))

    gone, come = f"{new}..{old}", f"{old}..{new}"
    return bool(
        await listed("%H", gone) <= set(own)
        and await listed("%at", gone) & await listed("%at", come)
        and await listed("", "--name-only", gone) & await listed("", "--name-only", come)
    )
