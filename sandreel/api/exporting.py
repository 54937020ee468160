"""Write a run or fleet into one file, for someone who does not have the repository."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, cast, get_args

from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import known_names
from sandreel.api import commits as bundles
from sandreel.api.request import find_repository
from sandreel.events.spec import RUN_ID, chain_of
from sandreel.events.writer import has_writer
from sandreel.replay.archive import MOST_BYTES, write_archive
from sandreel.replay.catalog import opening_of, resolve, with_earlier, with_members

Format = Literal["archive", "otlp", "html"]
_SUFFIXES = {"archive": ".sandreel.zip", "otlp": ".otlp.json", "html": ".html"}


@dataclass(frozen=True)
class Exported:
    path: Path
    logs: list[str]
    """Their ids."""
    warnings: list[str]


async def export(
    run: str | os.PathLike[str] = "last",
    output: str | os.PathLike[str] | None = None,
    *,
    commits: bool = False,
    format: Format = "archive",
    force: bool = False,
    cwd: str | os.PathLike[str] | None = None,
) -> Exported:
    """Write all logs of a run, fleet or warm sandbox to `output`, whole or not at all.

    With `commits`, an archive also holds what `fork` needs. Only `force` replaces a file.
    """
    known_names([format], get_args(Format), "format")
    if commits and format != "archive":
        raise UsageError("Only an archive can hold commits; leave out --commits or --format.")
    here = Path(cwd or ".").absolute()
    own = with_earlier(resolve(os.fspath(run), here))
    logs = {_id_of(log): log for log in with_members(own)}
    name = chain_of(_id_of(own[-1]))
    path = Path(cwd or "", output or "")
    if path.is_dir():
        path /= name + _SUFFIXES[format]
    if any(path.exists() and path.samefile(log) for log in logs.values()):
        raise UsageError(f"{path} is the log itself; name another file.")
    warnings = []
    if has_writer(own[-1]):
        warnings.append(f"{name} is still running, so its copy ends as if it had crashed.")
    with _new_file(path, force) as out, ExitStack() as stack:
        if format == "otlp":
            from sandreel.replay.otlp import write_otlp

            write_otlp(list(logs.values()), out)
        elif format == "html":
            from sandreel.viewer.single import write_html

            write_html(list(logs.values()), out)
        else:
            bundle = stack.enter_context(tempfile.TemporaryFile()) if commits else None
            if bundle:
                warnings += await _pack(here, list(logs.values()), cast(BinaryIO, bundle))
            if write_archive(out, name, logs, bundle) > MOST_BYTES:
                warnings.append(f"It holds over {MOST_BYTES >> 30} GiB, so unzip it to read it.")
    return Exported(path, list(logs), warnings)


def _id_of(log: Path) -> str:
    """Its own word, since a log that came by itself may lie in any folder."""
    run_id = opening_of(log).id
    if not re.fullmatch(RUN_ID, run_id):
        raise UsageError(f"{log} gives an id that no run can have, so it cannot be exported.")
    return run_id


async def _pack(here: Path, logs: list[Path], bundle: BinaryIO) -> list[str]:
    repository = await find_repository({"cwd": here})
    named = bundles.commits_named(logs)
    found = await bundles.find_commits(repository, named)
    if not found:
        raise UsageError(
            f"{repository.root} has none of the commits that these logs name; "
            "export in the repository where they ran, or leave out --commits."
        )
    await bundles.write_bundle(repository, dict.fromkeys(found.values()), bundle)
    bundle.seek(0)
    gone = len(named) - len(found)
    return [f"{gone} of the {len(named)} commits that the logs name are gone."] if gone else []


@contextmanager
def _new_file(path: Path, force: bool) -> Iterator[BinaryIO]:
    """It gets its name once it is whole, and like a log is for its owner's eyes only."""
    taken = UsageError(f"{path} exists; name another file with --output, or add --force.")
    if os.path.lexists(path) and not force:
        raise taken
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a plain file; name one with --output.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"{path.parent} is no folder that you may write to; name another.")
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".sandreel-export-")
    try:
        with open(descriptor, "wb") as out:
            yield out
            out.flush()
            os.fsync(descriptor)
        if not force:
            # A link would do this in one step, but a USB stick's file system has none.
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                raise taken from None
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
