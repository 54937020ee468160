"""Carry the logs and the unlanded work from one clone to the next, in one encrypted file.

- Work that is held for a secret stays behind, and so does all that is built on it.
- Restoring only adds: no run, ref or file of the clone is replaced.
"""

import os
import shutil
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from sandreel.actors.folders import runs_folder
from sandreel.actors.git.repository import Repository, lines
from sandreel.actors.git.transfer import lfs_names
from sandreel.api.maintenance.bundles import found_a_secret
from sandreel.ci.secret import decrypt, encrypt
from sandreel.events.life import RunEnded
from sandreel.events.reader import LogError, LogReader
from sandreel.events.writer import has_writer
from sandreel.replay.logs.finding import all_chains

_SAVED, _BRANCHES = "refs/sandreel/", "refs/heads/sandreel/"


async def save(repository: Repository, path: Path) -> list[str]:
    """Returns what the user should know."""
    runs = runs_folder(repository.root)
    refs = await repository.refs(_SAVED, _BRANCHES)
    held = await _held_for_a_secret(repository, runs, refs)
    refs = {name: oid for name, oid in refs.items() if name not in held}
    # The next clone will have the remote's branches, but a task's may have been deleted by then.
    remote = await repository.refs("refs/remotes")
    revisions = [*refs.values(), *(f"^{o}" for n, o in remote.items() if "/sandreel/" not in n)]
    with tempfile.TemporaryDirectory(dir=repository.common_dir) as scratch:
        folder = Path(scratch)
        (folder / "refs.json").write_bytes(msgspec.json.encode(refs))
        with (folder / "objects.pack").open("wb") as pack:
            args = ("pack-objects", "--quiet", "--stdout", "--revs", "--delta-base-offset")
            await repository.run(*args, stdin=lines(revisions), stdout=pack)
        with tarfile.open(folder / "plain", "w:gz", compresslevel=6) as tar:
            for name in ("refs.json", "objects.pack"):
                tar.add(folder / name, name)
            if runs.is_dir():
                tar.add(runs.resolve(), "runs", filter=_no_links)
            if refs and (store := await repository.lfs_store()).is_dir():
                for large in await lfs_names(repository, revisions):
                    with suppress(FileNotFoundError):
                        tar.add(store / large, f"lfs/{large}")
        with (folder / "plain").open("rb") as plain, (folder / "sealed").open("wb") as sealed:
            encrypt(plain, sealed)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / "sealed", path)
    notes = [f"{name} holds a secret, and is left out." for name in sorted(held)]
    running = (name for name, logs in all_chains(runs).items() if has_writer(logs[-1]))
    return notes + [f"{name} is still running, so its newest work is missing." for name in running]


def _no_links(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """A link leads to a workspace, which the next machine does not have."""
    return member if member.isfile() or member.isdir() or member.islnk() else None


async def _held_for_a_secret(repository: Repository, runs: Path, refs: dict[str, str]) -> set[str]:
    held = set[str]()
    for logs in all_chains(runs).values():
        if any(map(_may_hold_a_secret, logs)):
            own = tuple(f"{_SAVED}{at}{log.parent.name}/" for log in logs for at in ("", "pins/"))
            branch = _branch_not_pushed(logs[-1])
            held |= {name for name in refs if name.startswith(own) or name == branch}
    # A later run may have gone on from that work.
    clean = await repository.refs("refs/heads", "refs/remotes")
    theirs = [*(refs[name] for name in held), *(f"^{o}" for n, o in clean.items() if n not in held)]
    listed = await repository.run("rev-list", "--parents", "--stdin", stdin=lines(theirs))
    parents = {row[0]: row[1:] for row in map(str.split, listed.text.splitlines())}
    for commit in (oid for oid, before in parents.items() if parents.keys().isdisjoint(before)):
        held |= (await repository.refs(f"--contains={commit}", _SAVED, _BRANCHES)).keys()
    return held


def _may_hold_a_secret(log: Path) -> bool:
    try:
        return found_a_secret(log)
    except LogError:
        return True


def _branch_not_pushed(log: Path) -> str | None:
    """The run's branch, if a secret was found only when that was to be pushed."""
    with suppress(LogError):
        for record in LogReader(log):
            if isinstance(record.event, RunEnded) and (error := record.event.outcome.error):
                if error.kind == "secret" and error.data.get("publish"):
                    return f"refs/heads/{record.event.outcome.branch}"
                break
    return None


async def restore(repository: Repository, path: Path) -> list[str]:
    """Returns what the user should know."""
    with tempfile.TemporaryDirectory(dir=repository.common_dir) as scratch:
        folder = Path(scratch)
        with path.open("rb") as sealed, (folder / "plain").open("wb") as plain:
            decrypt(sealed, plain, str(path))
        with tarfile.open(folder / "plain") as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
            tar.extractall(folder)
        with (folder / "objects.pack").open("rb") as pack:
            await repository.run("index-pack", "--stdin", stdin=pack)
        _add_missing(folder / "lfs", await repository.lfs_store())
        refs = msgspec.json.decode((folder / "refs.json").read_bytes(), type=dict[str, str])
        have = await repository.refs(_SAVED, _BRANCHES)
        refs = {name: oid for name, oid in refs.items() if name not in have}
        lacking = []
        if not await _is_whole(repository, list(refs.values())):
            lacking = [name for name, oid in refs.items() if not await _is_whole(repository, [oid])]
        await repository.update_refs(f"create {n} {o}" for n, o in refs.items() if n not in lacking)
        # Last, so that no log is there without the work that it names.
        _add_missing(folder / "runs", runs_folder(repository.root))
    return [f"{name} builds on commits that this clone lacks, and is left out." for name in lacking]


async def _is_whole(repository: Repository, commits: list[str]) -> bool:
    args = ("rev-list", "--objects", "--quiet", "--stdin", "--not", "--all")
    return not (await repository.run(*args, stdin=lines(commits), accept=(128,))).code


def _add_missing(source: Path, target: Path) -> None:
    for file in filter(Path.is_file, source.rglob("*")):
        new = target / file.relative_to(source)
        if not os.path.lexists(new):
            for parent in reversed(new.parents):
                parent.mkdir(mode=0o700, exist_ok=True)
            shutil.move(file, new)
