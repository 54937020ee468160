"""Save the workspace of a run that died, from a fresh sandbox with no network or secrets."""

from contextlib import suppress
from functools import partial

import trio

from sandreel.actors.effects import failure_of
from sandreel.actors.errors import SandreelError
from sandreel.actors.git.pins import saved_ref
from sandreel.actors.git.pruning import despite_gc
from sandreel.actors.git.repository import Repository
from sandreel.actors.sandbox.backends.builtin import Builtin
from sandreel.actors.sandbox.protocol import Sandbox
from sandreel.actors.sandbox.site import Site
from sandreel.events.secrets import Secrets
from sandreel.events.tally import Tally
from sandreel.events.workspace import WorkRescued

RESCUED = "rescued"
"""The label of a rescue that brought everything back. A resume may build on no other."""


async def remove_leftovers(repository: Repository, sandbox: Sandbox, run_id: str) -> list[str]:
    """A container dies with its run, unless it had yet to start. A pod also stays listed."""
    if isinstance(sandbox, Builtin):
        with suppress(SandreelError):  # With its engine down, a container does not run either.
            return await sandbox.remove_leftovers(repository.root, lambda owner: owner == run_id)
    return []


async def rescue(
    repository: Repository, tally: Tally, sandbox: Sandbox, secrets: Secrets
) -> WorkRescued:
    """The workspace is removed once all of its work is safe."""
    spec = secrets.unmask_value(tally.spec)
    ref = problem = None
    whole = saved_ref(spec.run_id, RESCUED)
    async with trio.open_nursery() as nursery:
        site = Site(nursery, repository, spec, sandbox)
        try:
            await remove_leftovers(repository, sandbox, spec.run_id)
            with suppress(SandreelError):  # It holds no work, so the rescue goes on.
                await site.remove_check()
            if await repository.resolve(whole):
                ref = whole  # A crash cut the removal short, so what is left is not the work.
            elif spec.sandbox.remote:  # Its workspace ended with its sandbox.
                if site.workspace.archive.exists():
                    problem = "Some work could only be brought back as an archive."
            elif tally.workspace_matters and sandbox.remote:
                problem = "The run used an engine on this machine; name that one to save its work."
            elif tally.workspace_matters:
                try:
                    await site.open(offline=True)
                    await site.workspace.follow_repository(site.box)
                    save = partial(site.workspace.save, site.box, f"{RESCUED}-in-part")
                    work = await despite_gc(repository, save)
                finally:
                    await site.close()
                ref, problem = work.ref, work.stranded
                if not problem:
                    ref = whole
                    moves = (f"update {ref} {work.snapshot}", f"delete {work.ref}")
                    await repository.update_refs(moves)
                ref = ref if work.commits or work.dirty or work.extra else None
                ref = work.ignored.ref if work.ignored else ref
            if not problem:
                await site.workspace.remove()
        except Exception as error:
            problem = failure_of(error).message
    return WorkRescued(spec.run_id, ref, problem and f"{problem} It is in {site.folder}.")
