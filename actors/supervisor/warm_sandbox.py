"""A warm sandbox's own part: run the caller's commands, and land what is left when it closes."""

from functools import partial

from sandreel.actors.script import Await, Failed
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.landing import Landing
from sandreel.actors.supervisor.shells import Shells
from sandreel.actors.supervisor.work import Work
from sandreel.actors.watch import Watch
from sandreel.events.commands import Invocation
from sandreel.events.life import CloseRequested, ExecRequested, RunLeft, SandboxHeld
from sandreel.events.values import Failure

EXEC_LOST = "What `exec` did since the last run went with the sandbox."


def hold(context: Context, work: Work, landing: Landing, shells: Shells) -> Script[tuple[str, ...]]:
    """Return the commits that landed at the close."""
    yield from work.insist(work.replace_if_lost)
    start, handover, commands_since_run = work.good.head, None, False
    work.may_change()
    context.phase = "holding the sandbox"
    yield SandboxHeld()
    while True:
        event = yield Await(ExecRequested, RunLeft, CloseRequested)
        if isinstance(event, CloseRequested):
            break
        commands_since_run = isinstance(event, ExecRequested)
        if isinstance(event, RunLeft):
            handover = event.handover
        elif isinstance(event, ExecRequested):
            argv = ("sh", "-c", event.script)
            invocation = Invocation(argv=argv, role="exec", timeout=event.timeout, root=event.root)
            yield from context.run_command(Watch(event.command), invocation)

    yield from shells.close()
    work.take_over(handover)
    try:
        saved = None if work.gone else (yield from work.save("close"))
    except Failed as failed:
        if not work.gone:
            raise
        if commands_since_run:
            raise Failed(Failure("sandbox", f"{failed.failure.message} {EXEC_LOST}")) from None
        saved = None
    saved = saved or (yield from work.insist(partial(work.save, "close")))
    context.raise_if_halted()
    if not (event.land and saved.commits) or context.spec.for_shell:
        return ()
    if error := (yield from work.insist(partial(landing.land, saved, start, final=False))):
        raise Failed(error)
    return landing.commits
