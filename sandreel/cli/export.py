"""`sandreel export`."""

import sys
import tempfile
from functools import partial
from typing import Annotated, Literal, TypeAlias

import trio
from cyclopts import Parameter

from sandreel.actors.errors import UsageError
from sandreel.api.maintenance import export as exporting
from sandreel.api.maintenance.export import Exported
from sandreel.cli.terminal import out, print_json, say, write
from sandreel.replay.wording import count

Format: TypeAlias = Literal["archive", "otlp", "html"]


def export(
    run: str = "last",
    /,
    *,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    commits: bool = False,
    format: Format = "archive",
    force: bool = False,
    json: bool = False,
) -> None:
    """Write a run or fleet into one file, to read on another machine.

    Parameters
    ----------
    run
        An id or its prefix, `last`, or the path of a log or an archive.
    output
        The file, a folder for it, or - for stdout. By default it is named after the run.
    commits
        Add the commits and saved files, so that the run can be forked in another clone.
    format
        An archive for Sandreel's commands, OpenTelemetry traces, or a page for a browser.
    force
        Replace the file if it exists.
    json
        Print what was written as JSON.
    """
    if commits and format != "archive":
        raise UsageError("Only an archive can hold commits; leave out --commits or --format.")
    piped = output == "-"
    if piped and json:
        raise UsageError("--json and --output - would both write to stdout; give one.")
    done = _pipe(run, format, commits) if piped else _write(run, output, format, commits, force)
    for warning in done.warnings:
        say(f"warning: {warning}")
    if json:
        print_json(done)
    elif not piped:
        out(f"Wrote {done.path}: {count(len(done.logs), 'log')}{' and commits' * commits}.")


def _write(run: str, output: str | None, format: Format, commits: bool, force: bool) -> Exported:
    if format == "archive":
        return trio.run(partial(exporting.export, run, output, commits=commits, force=force))
    suffix = ".html" if format == "html" else ".otlp.json"
    with exporting.export_file(run, output, suffix, force) as (done, logs, file):
        if format == "html":
            from sandreel.viewer.html_export import write_html

            write_html(logs, file)
        else:
            from sandreel.replay.tracing.otlp import write_otlp

            write_otlp(logs, file)
    return done


def _pipe(run: str, format: Format, commits: bool) -> Exported:
    """By way of a file, so that an export that fails prints nothing."""
    if sys.stdout.isatty():
        raise UsageError(
            "--output - writes to stdout, which is a terminal; pipe it, or name a file."
        )
    with tempfile.TemporaryDirectory(prefix="sandreel-export-") as folder:
        done = _write(run, folder, format, commits, force=False)
        with done.path.open("rb") as file:
            while chunk := file.read(1 << 20):
                write(chunk)
    return done
