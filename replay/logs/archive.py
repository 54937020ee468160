"""One zip file with a run's logs, laid out as in `.sandreel/runs`, and perhaps its commits.

An archive is someone else's data. Only members named `ID/events.jsonl` are unpacked, as plain
files in a private folder that goes when this process does, and no more bytes than the limit.
"""

import atexit
import re
import shutil
import subprocess
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import LOG
from sandreel.events.recording import RECORDING
from sandreel.events.spec import RUN_ID
from sandreel.replay.logs.origins import ORIGINS, archive_of

FORMAT = 1
MANIFEST = "sandreel.json"
BUNDLE = "commits.bundle"
MOST_BYTES = 1 << 30
MOST_MEMBERS = 100_000

_LOG_NAME = re.compile(rf"{RUN_ID}/({re.escape(LOG)}|{re.escape(RECORDING)})")
# It wakes when its pipe closes, so it also tidies up after a kill -9.
_JANITOR = 'read -r _; command -p rm -rf -- "$1"'


class Manifest(msgspec.Struct):
    """`run` is the id of the run or fleet that the archive stands for."""

    format: int
    run: str


def write_archive(out: IO[bytes], run: str, logs: dict[str, Path], bundle: IO[bytes] | None) -> int:
    """`logs` are by id. Returns the size of it all when unpacked."""
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:

        def add(name: str, source: IO[bytes]) -> None:
            with archive.open(name, "w", force_zip64=True) as member:
                shutil.copyfileobj(source, member)

        archive.writestr(MANIFEST, msgspec.json.encode(Manifest(FORMAT, run)))
        for run_id, log in logs.items():
            with log.open("rb") as source:
                add(f"{run_id}/{LOG}", source)
            # After the log, so that it holds all that the copy of a running log names.
            if (recording := log.with_name(RECORDING)).is_file():
                with recording.open("rb") as source:
                    add(f"{run_id}/{RECORDING}", source)
        if bundle:
            add(BUNDLE, bundle)
        return sum(member.file_size for member in archive.infolist())


def is_archive(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def unpack(path: Path) -> tuple[Path, str]:
    """A folder with the archive's logs, and the id of the run that it stands for."""
    with _opened(path) as archive:
        with archive.open(MANIFEST) as member:
            manifest = msgspec.json.decode(member.read(1 << 16), type=Manifest)
        if manifest.format > FORMAT:
            raise UsageError(f"The archive {path} needs a newer Sandreel; upgrade it.")
        folder = _private_folder()
        for name in filter(_LOG_NAME.fullmatch, archive.namelist()):
            (folder / name).parent.mkdir(exist_ok=True)
            with archive.open(name) as member, (folder / name).open("xb") as copy:
                shutil.copyfileobj(member, copy)
    ORIGINS[folder] = path
    return folder, manifest.run


def bundle_beside(log: Path) -> Path | None:
    """The commits that came with a log. They are unpacked only now, as few commands need them."""
    bundle = log.parent.parent / BUNDLE
    if (path := archive_of(log)) and not bundle.exists():
        with _opened(path) as archive:
            if BUNDLE in archive.namelist():
                with archive.open(BUNDLE) as member, bundle.open("xb") as copy:
                    shutil.copyfileobj(member, copy)
    return bundle if bundle.is_file() else None


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            _check(path, archive.infolist())
            yield archive
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        NotImplementedError,
        RecursionError,
        msgspec.DecodeError,
    ) as error:
        raise UsageError(f"The archive {path} is damaged ({error}); export it again.") from None


def _check(path: Path, members: Sequence[zipfile.ZipInfo]) -> None:
    names = {member.filename for member in members}
    if MANIFEST not in names:
        raise UsageError(f"{path} is not an archive of Sandreel's; `sandreel export` makes one.")
    # zipfile stops at the size that a member declares.
    if len(members) > MOST_MEMBERS or sum(member.file_size for member in members) > MOST_BYTES:
        raise UsageError(
            f"The archive {path} holds over {MOST_BYTES >> 30} GiB or {MOST_MEMBERS:,} files; "
            "if you trust it, unzip it and name a log's path."
        )
    if len({name.lower() for name in names}) < len(members):
        raise ValueError("it has two files of one name")
    for member in members:
        # zipfile expands the other methods without a bound. Bit 0 marks an encrypted member.
        plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if not plain or member.flag_bits & 1 or member.header_offset < 0:
            raise ValueError("it is encrypted, or packed in an unknown way")


def _private_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="sandreel-archive-")
    janitor = subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, "sh", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    atexit.register(janitor.communicate, b"\n")
    return Path(folder)
