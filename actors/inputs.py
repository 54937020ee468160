"""What users write: text files, and the names of settings."""

import codecs
import difflib
import io
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.errors import UsageError

DEEPEST = 32
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?>(?:[^"\\\n]++|\\.)*)"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:\.{_KEY_PART}){{{DEEPEST + 1}}}")

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_OTHER_ENCODINGS = {
    "UTF-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "UTF-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def read_text(path: Path, what: str, limit: int) -> str:
    """A UTF-8 file's text, with no BOM and with LF line ends. `what` is, say, "prompt file"."""
    subject = f"The {what} {path}"
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"{subject} does not exist: check the path.") from None
    except IsADirectoryError:
        raise UsageError(f"{subject} is a folder: name a file.") from None
    except PermissionError:
        raise UsageError(f"{subject} cannot be read: give yourself permission to.") from None
    except OSError as error:
        raise UsageError(f"{subject} cannot be read ({error.strerror}): check the path.") from None
    if len(data) > limit:
        raise UsageError(f"{subject} is over the limit of {_size(limit)}: make it smaller.")

    for name, marks in _OTHER_ENCODINGS.items():
        if data.startswith(marks):
            raise UsageError(f"{subject} is in {name}: save it as UTF-8.")
    if b"\0" in data:
        raise UsageError(
            f"{subject} has NUL bytes, so it is UTF-16, UTF-32 or not text: save it as UTF-8 text."
        )
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{subject} is not UTF-8 on line {line} (it may be Windows-1252 or another legacy "
            "encoding): save it as UTF-8."
        ) from None


@contextmanager
def settings_file(path: Path, what: str) -> Iterator[dict[str, Any]]:
    """A TOML file's table, where `-` in a key is `_`. Errors in the block name the file."""
    read = _toml(path, read_text(path, what, 1 << 20))
    try:
        for key in read:
            if "-" in key and key.replace("-", "_") in read:
                raise UsageError(f"`{key}` is given twice, once with underscores; keep one.")
        yield {key.replace("-", "_"): value for key, value in read.items()}
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {str(error).replace('`$.', '`')}.") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _toml(path: Path, text: str) -> dict[str, Any]:
    too_deep = UsageError(
        f"{path} nests values over {DEEPEST} deep, as no setting does: flatten it."
    )
    if _LONG_KEY.search(text):  # tomllib's time and memory are quadratic in a key's parts.
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    level: list[Any] = [table]
    for _ in range(DEEPEST + 1):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, dict | list)
        ]
    if level:
        raise too_deep
    return table


def known_names(given: Iterable[str], known: Collection[str], what: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            remedy = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(known)}."
            raise UsageError(f"There is no {what} {name!r}; {remedy}")


def _size(count: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if count and count % (1 << shift) == 0:
            return f"{count >> shift} {unit}"
    return f"{count} bytes"
