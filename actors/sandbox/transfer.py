"""Files other than commits, going into a workspace and coming out of a sandbox.

What comes out is a tar stream made inside the sandbox, of which only plain files are written. So
no link that an agent plants makes the host read or write anything else.
"""

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import IO

import trio

from sandreel.actors.errors import SandreelError, UsageError
from sandreel.actors.sandbox.capture import capture
from sandreel.actors.sandbox.protocol import Box, Command
from sandreel.events.secrets import Secrets

MOST_BYTES = 4 << 30

_COLLECT = """
root=$(pwd -P); IFS=; count=$#
for pattern do
  found=
  for path in ./$pattern; do
    [ -e "$path" ] || [ -L "$path" ] || continue
    found=1
    case $(cd -P "${path%/*}" && pwd -P)/ in
      "$root"/*) set -- "$@" "$path" ;;
      *) printf 'skipped: %s lies behind a symlink\\n' "${path#./}" >&2 ;;
    esac
  done
  [ -n "$found" ] || printf 'skipped: nothing matches %s\\n' "$pattern" >&2
done
shift "$count"
[ $# -eq 0 ] || exec tar -cf - "$@"
"""
_IN_FOLDER = 'd=$(mktemp -d "$SANDREEL_SCRATCH/conversation.XXXXXX") && '
_SAVE = _IN_FOLDER + 'sh -c "$1" sh "$2" "$d" >&2 && tar -cf - -C "$d" .'
_LOAD = _IN_FOLDER + 'tar -xmf - -C "$d" && sh -c "$1" sh "$2" "$d"'


def copy_in(root: Path, workspace: Path, paths: Sequence[str]) -> None:
    """Runs before any agent has touched the workspace. Links inside a folder stay links."""
    for path in paths:
        source, target = root / path, workspace / path
        if target.resolve() != workspace.resolve() / path:
            raise UsageError(f"`copy` names {path}, which is a symlink in git or lies behind one.")
        target.parent.mkdir(parents=True, exist_ok=True)
        _copy(source.resolve(), target)


def copy_tree(source: Path, target: Path) -> None:
    """Give one working tree the files of another that it lacks. No agent has touched either."""
    target.mkdir(exist_ok=True)
    for entry in source.iterdir():
        if entry.name != ".git":
            _copy(entry, target / entry.name)


def _copy(source: Path, target: Path) -> None:
    """What git has put there stays. A socket or a pipe would mean nothing in another place."""
    if source.is_dir() and not source.is_symlink():
        if not os.path.lexists(target):
            target.mkdir()
        for inner in source.iterdir() if target.is_dir() and not target.is_symlink() else ():
            _copy(inner, target / inner.name)
    elif (source.is_symlink() or source.is_file()) and not os.path.lexists(target):
        shutil.copy2(source, target, follow_symlinks=False)


async def collect(
    box: Box, patterns: Sequence[str], into: Path, secrets: Secrets
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The paths of the copies, and what was left out."""
    command = Command(("sh", "-c", _COLLECT, "sh", *patterns))
    write = partial(_write_masked, secrets)
    paths, skipped, stderr = await _fetch(box, command, into, write, "`collect` files")
    complaints = [line.removeprefix("skipped: ") for line in stderr.splitlines()]
    return tuple(paths), (*(line for line in complaints if "previous error" not in line), *skipped)


def _write_masked(secrets: Secrets, source: IO[bytes], target: IO[bytes]) -> None:
    stream = secrets.stream()
    while chunk := source.read(1 << 20):
        target.write(stream.feed(chunk))
    target.write(stream.flush())


def unmatched(pattern: str) -> str:
    """What `collect` reports of a pattern that found nothing."""
    return f"nothing matches {pattern}"


def matches(pattern: str, name: PurePath) -> bool:
    """Whether `collect` would take this file for the pattern, by itself or with its folder."""
    return any(PurePath("/", path).match(f"/{pattern}") for path in (name, *name.parents))


async def keep_conversation(
    box: Box, script: str, conversation: str, env: Mapping[str, str], kept: Path, secrets: Secrets
) -> None:
    command = Command(("sh", "-c", _SAVE, "sh", script, conversation), env)
    await _fetch(box, command, kept, partial(_write_masked, secrets), "agent's conversation")


async def load_conversation(
    box: Box, script: str, conversation: str, env: Mapping[str, str], kept: Path, secrets: Secrets
) -> None:
    def pack() -> bytes:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path in sorted(filter(Path.is_file, kept.rglob("*"))):
                data = secrets.unmask_bytes(path.read_bytes())
                member = tarfile.TarInfo(path.relative_to(kept).as_posix())
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        return archive.getvalue()

    argv = ("sh", "-c", _LOAD, "sh", script, conversation)
    done = await capture(box, Command(argv, env, await trio.to_thread.run_sync(pack)), seconds=300)
    if done.code != 0:
        raise SandreelError(f"The agent's conversation could not be put back: {done.stderr}")


async def _fetch(
    box: Box, command: Command, into: Path, copy: Callable[[IO[bytes], IO[bytes]], None], what: str
) -> tuple[list[str], list[str], str]:
    with tempfile.TemporaryFile(dir=into.parent) as archive:

        async def spool(data: bytes) -> None:
            if archive.tell() > MOST_BYTES:
                raise SandreelError(f"The {what} could not be kept: over {MOST_BYTES} bytes.")
            archive.write(data)

        done = await capture(box, command, into=spool, seconds=600)
        # tar goes on past a file that it cannot read, and says so at the end.
        if done.code != 0 and not (done.code in (1, 2) and archive.tell()):
            raise SandreelError(f"The {what} could not be kept: {done.stderr}")
        if not archive.tell():
            return [], [], done.stderr
        archive.seek(0)
        try:
            paths, skipped = await trio.to_thread.run_sync(_unpack, archive, into, copy)
        except (tarfile.TarError, KeyError) as error:
            raise SandreelError(f"The {what} could not be kept: {error}") from None
    return paths, skipped, done.stderr


def _unpack(
    archive: IO[bytes], into: Path, copy: Callable[[IO[bytes], IO[bytes]], None]
) -> tuple[list[str], list[str]]:
    paths: dict[str, None] = {}
    skipped = []
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        for member in tar:
            name = PurePosixPath(member.name)
            if member.isdir() or str(into / name) in paths:
                continue
            plain = (member.isreg() or member.islnk()) and member.size <= MOST_BYTES
            if not plain or name.is_absolute() or ".." in name.parts or not _is_text(member.name):
                skipped.append(f"{str(name)!a} is not a plain file with a plain name")
            elif source := tar.extractfile(member):
                (into / name).parent.mkdir(parents=True, exist_ok=True)
                # A conversation is kept again and again, and a crash must leave the last one whole.
                with tempfile.NamedTemporaryFile(dir=into.parent, delete=False) as target:
                    copy(source, target)
                os.chmod(target.name, 0o755 if member.mode & 0o100 else 0o644)
                os.replace(target.name, into / name)
                paths[str(into / name)] = None
    return list(paths), skipped


def _is_text(name: str) -> bool:
    return name == name.encode(errors="replace").decode()
