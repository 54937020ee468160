"""The refs that Sandreel keeps in the user's repository."""

from sandreel.actors.git.pruning import write_ref
from sandreel.actors.git.repository import Repository


def saved_ref(run_id: str, label: str) -> str:
    return f"refs/sandreel/{run_id}/{label}"


async def pin(repo: Repository, run_id: str, commit: str, *, on_a_branch: bool = False) -> None:
    """Keep a commit from being pruned while a run depends on it."""
    ref = f"refs/sandreel/pins/{run_id}/{commit}"
    if on_a_branch:  # So it is whole, and a gc that is under way spares it.
        await repo.update_own_refs([f"update {ref} {commit}"])
    else:
        await write_ref(repo, ref, commit)


async def drop_pins(repo: Repository, run_id: str) -> None:
    """Let go of what `pin` holds for a run. Saved work stays."""
    if refs := await repo.refs_under(f"refs/sandreel/pins/{run_id}"):
        await repo.update_own_refs([f"delete {ref}" for ref in refs])
