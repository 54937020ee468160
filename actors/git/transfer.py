"""Bring objects out of a sandbox. Nothing that it sends is believed until git has checked it."""

import hashlib
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO

import trio

from sandreel.actors.errors import GitError
from sandreel.actors.git.record import Clone
from sandreel.actors.git.repository import Repository, lines
from sandreel.actors.git.scripts import Scripts

Report = defaultdict[str, list[str]]

REPORT_LIMIT = 1 << 20
UNPACK_BELOW = 100  # as `git fetch` does: many tiny packs slow a repository down
_POINTER = re.compile(
    rb"^version https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n",
    re.MULTILINE,
)


@asynccontextmanager
async def spooled(
    scripts: Scripts, folder: Path, name: str, clone: Clone, *args: str, **variables: str
) -> AsyncIterator[IO[bytes]]:
    """A script's output, in a file without a name unless it is only a word or two."""
    with tempfile.SpooledTemporaryFile(64, dir=str(folder)) as file:
        failures: list[OSError] = []

        async def write(data: bytes) -> None:
            try:
                if not failures:
                    file.write(data)
            except OSError as error:  # raised here, it would look like the sandbox's fault
                failures.append(error)

        await scripts.run(name, "save the work", *args, module=clone.path, into=write, **variables)
        if failures:
            raise failures[0]
        file.seek(0)
        yield file


async def receive(repo: Repository, file: IO[bytes]) -> Report:
    """Take in what save.sh printed. Its snapshot is known to be whole only after `write_ref`."""
    text, _, pack = file.read(REPORT_LIMIT).partition(b"\n\n")
    report: Report = defaultdict(list)
    for line in os.fsdecode(text).split("\n"):
        word, _, value = line.partition(" ")
        report[word].append(value)
    snapshot = "\n".join(report["snapshot"])
    if not pack.startswith(b"PACK") or not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", snapshot):
        raise GitError("The sandbox did not send its work in the form that was asked for.")
    os.lseek(file.fileno(), len(text) + 2, os.SEEK_SET)
    if int.from_bytes(pack[8:12]) < UNPACK_BELOW:
        await repo.run("unpack-objects", "-q", "--strict", stdin=file)
    else:
        await repo.run("index-pack", "--stdin", "--strict", stdin=file)
    return report


async def lfs_names(repo: Repository, revisions: Iterable[str]) -> list[str]:
    """The LFS objects that these revisions point to, each by its path in a store."""
    small = await repo.run(
        *("rev-list", "--objects", "--no-object-names", "--stdin", "--filter-provided-objects"),
        *("--filter=blob:limit=1024", "--filter=object:type=blob"),
        stdin=lines(revisions),
    )
    blobs = await repo.run("cat-file", "--batch", stdin=small.stdout)
    oids = dict.fromkeys(found.decode() for found in _POINTER.findall(blobs.stdout))
    return [f"{oid[:2]}/{oid[2:4]}/{oid}" for oid in oids]


async def receive_lfs(
    scripts: Scripts, folder: Path, clone: Clone, snapshot: str, known: Sequence[str]
) -> list[str]:
    """Fetch the LFS objects that new commits point to. Returns the ids of any that are lost."""
    names = await lfs_names(clone.repo, [snapshot, *known])
    wanted = [name for name in names if not Path(clone.lfs, name).exists()]
    if not wanted:
        return []
    async with spooled(scripts, folder, "send_lfs", clone, *wanted) as file:
        targets = (Path(clone.lfs, name) for name in wanted)
        return [t.name for t in targets if not await trio.to_thread.run_sync(_store, file, t)]


def _store(file: IO[bytes], target: Path) -> bool:
    size = file.readline(20).strip()
    if not size.isdigit():
        return False
    left, digest = int(size), hashlib.sha256()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        with Path(scratch, "object").open("wb") as copy:
            while chunk := file.read(min(left, 1 << 20)):
                left -= copy.write(chunk)
                digest.update(chunk)
            copy.flush()
            os.fsync(copy.fileno())
        if digest.hexdigest() != target.name:
            return False
        os.replace(copy.name, target)
    return True
