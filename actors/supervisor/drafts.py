"""The work of a task's agent that has stopped to ask. It gets a branch, but is never checked.

So it goes only to a branch that is the task's own, and never to the one that the user works on.
"""

from msgspec.structs import replace

from sandreel.actors.script import Failed
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.landing import Landing
from sandreel.actors.supervisor.work import Work
from sandreel.events.outcome import Accepted, Iteration
from sandreel.events.values import leftovers_ref


def keep_draft(
    context: Context, work: Work, landing: Landing, draft: Accepted, *, stops: tuple[str, ...]
) -> Script[Iteration]:
    """A refusal is only a warning, since the draft is saved. A failure in `stops` is raised."""
    git, iteration, saved = context.spec.git, draft.iteration, draft.work
    if git.in_place or not (saved.commits or saved.leftovers):
        return iteration
    try:
        if git.for_review:
            yield from landing.land(saved, draft.start, final=False, draft=True)
            if not saved.leftovers:  # Else a warm sandbox's next run would land them as its own.
                work.clean = work.good
            return replace(iteration, commits=landing.commits)
        if commit := saved.leftovers:
            saved = replace(saved, ref=leftovers_ref(saved.ref), head=commit, leftovers=None)
            saved = replace(saved, commits=(*saved.commits, commit))
        assert iteration.error
        refusal = yield from landing.hold(saved, draft.start, iteration.error)
        if landing.held:
            return iteration
    except Failed as failed:
        refusal = failed.failure
    if refusal.kind in stops:
        raise Failed(refusal)
    yield context.warn(f"The draft is not on the task's branch. {refusal.message}")
    return iteration
