"""Which archive a log was unpacked from. Its place on disk lasts only as long as the command."""

from collections.abc import Callable
from pathlib import Path

ORIGINS: dict[Path, Path] = {}
"""The archive from which each folder was unpacked."""


def archive_of(log: Path) -> Path | None:
    return ORIGINS.get(log.parent.parent)


def with_lasting_paths(text: str, escape: Callable[[str], str] = str) -> str:
    """The text with each unpacked log as ARCHIVE/ID/events.jsonl, which commands take too."""
    for folder, archive in ORIGINS.items():
        text = text.replace(escape(str(folder)), escape(str(archive)))
    return text
