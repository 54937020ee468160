"""`sandreel fork`."""

from pathlib import Path

import trio

from sandreel.api.forks.fork import start_fork
from sandreel.api.result import Result
from sandreel.cli.display import displaying
from sandreel.cli.flags import RunFlags
from sandreel.cli.report import report


def fork(
    run: str = "last",
    prompt_file: Path | None = None,
    /,
    *,
    iteration: int | None = None,
    trust: bool = False,
    flags: RunFlags | None = None,
) -> int:
    """Run again from where an iteration began, on a new branch.

    Options that you leave out are as they were in that run.

    Parameters
    ----------
    run
        An id or its prefix, `last`, or the path of a log or an archive.
    prompt_file
        A template in place of the recorded prompt.
    iteration
        The iteration to start from, by default the last that began.
    trust
        Let someone else's log choose the sandbox, run hooks on this machine and use your secrets.
    """
    flags = flags or RunFlags()
    # Someone else's run gets nothing of .env but what `--env KEY` names.
    with_flags = flags.with_dotenv().config
    with displaying():
        ended = trio.run(
            start_fork, run, iteration, trust, flags.options(prompt_file), None, with_flags
        )
    return report(Result.of(ended.outcome, ended.log), flags.json)
