"""`sandreel export`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import trio
from cyclopts import Parameter

from sandreel.actors.errors import UsageError
from sandreel.api import exporting
from sandreel.cli.terminal import count, out, print_json, say


def export(
    run: str = "last",
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    commits: bool = False,
    format: Literal["archive", "otlp", "html"] = "archive",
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
    if format == "archive":
        done = trio.run(partial(exporting.export, run, output, commits=commits, force=force))
    elif commits:
        raise UsageError("Only an archive can hold commits; leave out --commits or --format.")
    else:
        suffix = ".html" if format == "html" else ".otlp.json"
        with exporting.export_file(run, output, suffix, force) as (done, logs, file):
            if format == "html":
                from sandreel.viewer.single import write_html as write
            else:
                from sandreel.replay.tracing.otlp import write_otlp as write
            write(logs, file)
    for warning in done.warnings:
        say(f"warning: {warning}")
    if json:
        print_json(done)
    else:
        out(f"Wrote {done.path}: {count(len(done.logs), 'log')}{' and commits' * commits}.")
