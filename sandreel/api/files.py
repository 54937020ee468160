"""Reads the text files that users write: prompts, tasks and `.env`."""

import codecs
import io
import re
from pathlib import Path

from dotenv.parser import parse_stream

from sandreel.actors.errors import UsageError

DOTENV_LIMIT = 1 << 20

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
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


def read_dotenv(path: Path) -> dict[str, str]:
    """The variables in a `.env` file, if there is one. A name with no value maps to ""."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError:
        pass  # read_text names the cause.
    variables = {}
    for binding in parse_stream(io.StringIO(read_text(path, "environment file", DOTENV_LIMIT))):
        if binding.error or (binding.key is not None and not _VARIABLE.fullmatch(binding.key)):
            # A binding begins with the blank lines before it. Its text may hold a secret.
            text, line = binding.original
            line += text.count("\n", 0, len(text) - len(text.lstrip()))
            raise UsageError(
                f"Line {line} of {path} cannot be read: write it as NAME=value, "
                "and close any quotes."
            )
        if binding.key is not None:
            variables[binding.key] = binding.value or ""
    return variables


def _size(count: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if count and count % (1 << shift) == 0:
            return f"{count >> shift} {unit}"
    return f"{count} bytes"
