"""What a pull request's branch has of its own. What it merged in from its base was reviewed."""

import msgspec

from sandreel.actors.git.repository import Repository
from sandreel.actors.git.rewriting import merge_base
from sandreel.events.spec import GitSpec


class Proposed(msgspec.Struct, frozen=True):
    fork: str
    """The newest commit of the base that the branch has."""
    paths: frozenset[str]
    """Those that differ from it."""


async def proposed_by(repo: Repository, git: GitSpec, commit: str) -> Proposed | None:
    """None unless the run is for a pull request."""
    base = git.pull_request and git.target_ref and await repo.resolve(git.target_ref)
    if not (base and (fork := await merge_base(repo, base, commit))):
        return None
    return Proposed(fork, frozenset(change.path for change in await repo.changes(fork, commit)))
