"""`sandreel export`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from sandreel.api import exporting
from sandreel.cli.terminal import count, out, print_json, say


def export(
    run: str = "last",
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    commits: bool = False,
    format: exporting.Format = "archive",
    force: bool = False,
    json: bool = False,
) -> None:
    """Write a run or fleet into one file, to read on another machine.

    Parameters
    ----------
    run
        An id, the start of one, `last`, or the path of a log or an archive.
    output
        The file, or a folder for it. By default it is named after the run.
    commits
        Add the commits and saved files, so that the run can be forked in another clone.
    format
        An archive for Sandreel's commands, OpenTelemetry traces, or a page for a browser.
    force
        Replace the file if it exists.
    json
        Print what was written as JSON.
    """
    work = partial(exporting.export, run, output, commits=commits, format=format, force=force)
    done = trio.run(work)
    for warning in done.warnings:
        say(f"warning: {warning}")
    if json:
        print_json(done)
    else:
        out(f"Wrote {done.path}: {count(len(done.logs), 'log')}{' and commits' * commits}.")
