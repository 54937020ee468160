"""Write a run or fleet into one file, for someone who does not have the repository."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO

from sandreel.actors.errors import UsageError
from sandreel.api.launch.asyncio_bridge import also_under_asyncio
from sandreel.api.maintenance import bundles
from sandreel.api.settings.request import find_repository
from sandreel.events.spec import RUN_ID, chain_of
from sandreel.events.writer import has_writer
from sandreel.replay.logs.archive import MOST_BYTES, write_archive
from sandreel.replay.logs.finding import is_among_runs, opening_of, with_earlier, with_members
from sandreel.replay.logs.verdict import Verdict
from sandreel.replay.lookup import resolve

PathName = str | os.PathLike[str]


@dataclass(frozen=True)
class Exported:
    path: Path
    logs: list[str]
    """Their ids."""
    warnings: list[str]


@also_under_asyncio
async def export(
    run: PathName = "last",
    output: PathName | None = None,
    *,
    commits: bool = False,
    force: bool = False,
    cwd: PathName | None = None,
) -> Exported:
    """Write all logs of a run, fleet or warm sandbox to an archive, whole or not at all.

    With `commits`, it also holds what `fork` needs. Only `force` replaces a file.
    """
    with (
        export_file(run, output, ".sandreel.zip", force, cwd) as (done, logs, out),
        tempfile.TemporaryFile() as bundle,
    ):
        if commits:
            done.warnings.extend(await _pack(cwd, logs, bundle))
        by_id = dict(zip(done.logs, logs, strict=True))
        size = write_archive(out, chain_of(done.logs[0]), by_id, bundle if commits else None)
        if size > MOST_BYTES:
            done.warnings.append(f"It holds over {MOST_BYTES >> 30} GiB, so unzip it to read it.")
    return done


@contextmanager
def export_file(
    run: PathName, output: PathName | None, suffix: str, force: bool, cwd: PathName | None = None
) -> Iterator[tuple[Exported, list[Path], BinaryIO]]:
    """The logs that belong to `run`, its own first, and the file to write them to."""
    own = with_earlier(resolve(os.fspath(run), Path(cwd or ".").absolute()))
    logs = {_id_of(log): log for log in with_members(own)}
    name = chain_of(_id_of(own[-1]))
    path = Path(cwd or "", output or "")
    if path.is_dir():
        path /= name + suffix
    if any(path.exists() and path.samefile(log) for log in logs.values()):
        raise UsageError(f"{path} is the log itself; name another file.")
    done = Exported(path, list(logs), [])
    if has_writer(own[-1]):
        done.warnings.append(f"{name} is still running, so its copy ends as if it had crashed.")
    with _new_file(path, force) as out:
        verdict = Verdict(own[-1])
        if verdict.damage:
            problems = (one.message for one in (verdict.damage, *verdict.members.values()))
            done.warnings.extend(f"A log was altered. {one}" for one in dict.fromkeys(problems))
        yield done, list(logs.values()), out


def _id_of(log: Path) -> str:
    """A log that came by itself may lie in any folder, so there it is its own word."""
    run_id = log.parent.name if is_among_runs(log) else opening_of(log).id
    if not re.fullmatch(RUN_ID, run_id):
        raise UsageError(f"{log} gives an id that no run can have, so it cannot be exported.")
    return run_id


async def _pack(cwd: PathName | None, logs: list[Path], bundle: IO[bytes]) -> list[str]:
    repository = await find_repository({"cwd": cwd})
    leaking = {chain_of(_id_of(log)) for log in logs if bundles.found_a_secret(log)}
    warnings = [
        f"The commits of {name} hold a secret, and are left out." for name in sorted(leaking)
    ]
    named = bundles.commits_named(log for log in logs if chain_of(_id_of(log)) not in leaking)
    if leaking and not named:
        raise UsageError("The run's commits hold a secret; export it without --commits.")
    found = await bundles.find_commits(repository, named)
    if not found:
        raise UsageError(
            f"{repository.root} has none of the commits that these logs name; "
            "export in the repository where they ran, or leave out --commits."
        )
    await bundles.write_bundle(repository, dict.fromkeys(found.values()), bundle)
    bundle.seek(0)
    if gone := len(named) - len(found):
        warnings.append(f"{gone} of the {len(named)} commits that the logs name are gone.")
    return warnings


@contextmanager
def _new_file(path: Path, force: bool) -> Iterator[BinaryIO]:
    """It gets its name once it is whole, and like a log is for its owner's eyes only."""
    taken = UsageError(f"{path} exists; name another file with --output, or add --force.")
    if os.path.lexists(path) and not force:
        raise taken
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a plain file; name one with --output.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"{path.parent} is not a writable folder; name another.")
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
