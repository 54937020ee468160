"""The commits that logs name, as a git bundle: on their way out of one clone and into another."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO

import trio

from sandreel.actors.errors import GitError, UsageError
from sandreel.actors.git.host import host_environment
from sandreel.actors.git.repository import Repository, lines
from sandreel.events.base import Event
from sandreel.events.landing import LandingFinished, MoveRequested
from sandreel.events.life import IterationEnded, RunEnded, RunStarted
from sandreel.events.reader import LogReader
from sandreel.events.values import Failure
from sandreel.events.workspace import WorkRescued, WorkSaved, WorkspaceRefreshed, WorkspaceRestored
from sandreel.replay.logs.ids import OBJECT_ID

_SAVED_REF = re.compile(r"refs/sandreel/[\w./-]+", re.ASCII)


def _named_by(event: Event) -> Iterator[str | None]:
    match event:
        case RunStarted(spec=spec):
            yield spec.git.base
            yield from (spec.start.head, spec.start.snapshot) if spec.start else ()
            yield from spec.forked_from.baselines if spec.forked_from else ()
        case WorkSaved(work):
            yield from (work.snapshot, work.leftovers, work.ignored.ref if work.ignored else None)
        case WorkspaceRestored(checkpoint=state) | IterationEnded(checkpoint=state):
            yield from (state.head, state.snapshot)
        case WorkspaceRefreshed():
            yield event.target
        case MoveRequested():
            yield event.commit
        case WorkRescued():
            yield event.ref


def commits_named(logs: Iterable[Path]) -> list[str]:
    """Every state that the runs began from, saved or landed: an id, or for a rescue a ref."""
    events = (record.event for log in logs for record in LogReader(log))
    return list(dict.fromkeys(name for event in events for name in _named_by(event) if name))


def found_a_secret(log: Path) -> bool:
    """Whether the run's work was refused for holding one."""
    for record in LogReader(log):
        match record.event:
            case LandingFinished(failure=Failure(kind="secret")):
                return True
            case RunEnded(outcome) if outcome.error and outcome.error.kind == "secret":
                return True
    return False


async def find_commits(repository: Repository, names: Iterable[str]) -> dict[str, str]:
    """The ids of those that the repository has. A log's other words never reach git."""
    asked = [name for name in names if OBJECT_ID.fullmatch(name) or _SAVED_REF.fullmatch(name)]
    answer = await repository.run("cat-file", "--batch-check", stdin=lines(asked))
    rows = zip(asked, map(str.split, answer.text.splitlines()), strict=True)
    return {name: row[0] for name, row in rows if row[1] == "commit"}


async def write_bundle(repository: Repository, commits: Collection[str], out: IO[bytes]) -> None:
    """What a remote has is left out. `git bundle create` would need a ref for each commit."""
    remote = (await repository.refs("refs/remotes")).values()
    wanted = lines([*commits, *(f"^{oid}" for oid in remote)])
    listed = (await repository.run("rev-list", "--boundary", "--stdin", stdin=wanted)).text.split()
    needed = {oid for oid in listed if oid[0] == "-"}
    needed |= {f"-{oid}" for oid in set(commits).difference(listed)}
    object_format = await repository.git("rev-parse", "--show-object-format")
    refs = (f"{oid} refs/sandreel/exported/{oid}" for oid in commits)
    header = ["# v3 git bundle", f"@object-format={object_format}", *sorted(needed), *refs, ""]
    out.write(lines(header))
    out.flush()
    # Not through `Repository.run`, which would hold the pack in memory.
    done = await trio.run_process(
        ["git", "pack-objects", "--quiet", "--stdout", "--revs", "--delta-base-offset"],
        cwd=repository.root,
        env=host_environment() | repository.variables,
        stdin=wanted,
        stdout=out,
        capture_stderr=True,
        check=False,
    )
    if done.returncode:
        raise GitError(f"The commits could not be packed: {done.stderr.decode(errors='replace')}")


async def read_bundle(repository: Repository, bundle: Path) -> None:
    """Take in its objects, checked as those from a sandbox are. Its refs are not made."""
    with bundle.open("rb") as file:
        header = []
        while line := file.readline(1024).decode(errors="replace").strip():
            header.append(line)
        pack = file.tell()
    needed = [line[1:].partition(" ")[0] for line in header if line[0] == "-"]
    found = await find_commits(repository, needed)
    if lacking := [oid for oid in needed if oid not in found]:
        raise UsageError(
            f"The archive's commits build on {lacking[0][:10]}, which this clone lacks; "
            "run `git fetch`, or go to a clone of the same project."
        )
    with bundle.open("rb", buffering=0) as file:
        file.seek(pack)
        await repository.run("index-pack", "--stdin", "--strict", stdin=file)
