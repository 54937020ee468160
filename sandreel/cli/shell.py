"""`sandreel shell`."""

import sys
from typing import Annotated, Any

import trio
from cyclopts import Parameter

from sandreel.actors.errors import SandboxError, UsageError
from sandreel.api.launch.watchers import watching
from sandreel.api.result import RunError
from sandreel.api.settings.request import find_repository
from sandreel.api.shells.live import enter
from sandreel.api.shells.rebuilt import Rebuilding, enter_rebuilt
from sandreel.cli.flags import RunFlags, Text, Texts
from sandreel.cli.task_or_run import logs_named
from sandreel.cli.terminal import say
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandStarted, Invocation
from sandreel.events.life import RunStarted, WarningRaised
from sandreel.events.spec import RunSpec
from sandreel.events.workspace import SandboxWaiting
from sandreel.events.writer import has_writer
from sandreel.replay.logs.finding import name_of, opening_of, with_earlier
from sandreel.replay.sentences import sentence

CUT_SHORT = 125
"""As with `docker run` and `timeout`: the fault is not the command's own."""


def shell(
    run: str = "last",
    /,
    *command: Annotated[str, Parameter(allow_leading_hyphen=False)],
    iteration: int | None = None,
    no_hooks: bool = False,
    sandbox: Text = None,
    image: Text = None,
    env: Texts = None,
    trust: bool = False,
) -> int:
    """Open a shell as the agent's user, in a run's sandbox.

    A run that is alive is entered, and its log says so. Otherwise, or with any option, the sandbox
    is rebuilt from the saved work, with its hooks. What you change there is saved, and never lands.

    Parameters
    ----------
    run
        A task, or a run: an id or its prefix, `last`, or the path of a log or an archive.
    command
        After `--`, one command to run in place of the shell. Its exit status is ours.
    iteration
        Take the files as this iteration saved them, or with 0 as they were before the first.
    no_hooks
        Leave the set-up hooks out.
    sandbox
        Another kind of sandbox than the run had.
    image
        Another image than the run had.
    env
        KEY=VALUE for the sandbox, or KEY alone to pass the host's on.
    trust
        Let someone else's log choose the sandbox, run hooks on this machine and use your secrets.
    """
    logs = with_earlier(logs_named(run, with_agent=True))
    name, spec = name_of(logs[-1]), opening_of(logs[-1]).spec
    if not isinstance(spec, RunSpec):
        raise UsageError(
            f"{name} is a fleet, which has no sandbox; name one of the tasks that `sandreel tasks` "
            "lists, or a run."
        )
    changes: dict[str, Any] = {"sandbox": sandbox, "image": image, "env": env}
    flags = RunFlags(**changes).with_dotenv()
    how = Rebuilding(iteration=iteration, hooks=not no_hooks, trust=trust, with_flags=flags.config)
    as_it_is = iteration is None and not (no_hooks or sandbox or image or env)

    async def go_in() -> int | None:
        if as_it_is and has_writer(logs[-1]):
            if not command and sys.stdin.isatty():
                say(f"Entering the live sandbox of {name}. What you change counts as its work.")
            if (status := await enter(logs[-1], command, say)) is not None:
                return status
        with watching(lambda _: _narrate):
            return await enter_rebuilt(await find_repository({}), logs, spec, how, command, say)

    try:
        status = trio.run(go_in)
    except (SandboxError, RunError) as error:
        say(f"sandreel: {error}")
        return CUT_SHORT
    return CUT_SHORT if status is None else status


def _narrate(record: Record[Event]) -> None:
    match event := record.event:
        case RunStarted():
            for warning in event.spec.warnings:
                say(sentence(WarningRaised(warning), whole=True))
        case CommandStarted(_, Invocation(role="hook")) | WarningRaised() | SandboxWaiting():
            say(sentence(event, whole=True))
