"""Reads `.env`."""

import io
from pathlib import Path

from dotenv.parser import parse_stream

from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import read_text
from sandreel.api.settings.validation import NAME

DOTENV_LIMIT = 1 << 20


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
        if binding.error or (binding.key is not None and not NAME.fullmatch(binding.key)):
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
