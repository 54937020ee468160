"""The refs that Sandreel keeps in the user's repository."""

from sandreel.actors.sandbox.git.repository import Repository, lines


def saved_ref(run_id: str, label: str) -> str:
    return f"refs/sandreel/{run_id}/{label}"


async def pin(repo: Repository, run_id: str, commit: str) -> None:
    """Keep a commit from being pruned while a run depends on it."""
    await repo.git("update-ref", f"refs/sandreel/pins/{run_id}/{commit}", commit)


async def drop_pins(repo: Repository, run_id: str) -> None:
    """Let go of what `pin` holds for a run. Saved work stays."""
    if refs := await repo.refs(f"refs/sandreel/pins/{run_id}"):
        # Every deletion takes the one lock on packed-refs, and a fleet's runs end together.
        args = ("-c", "core.packedRefsTimeout=30000", "update-ref", "--stdin")
        await repo.run(*args, stdin=lines(f"delete {ref}" for ref in refs))
