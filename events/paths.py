"""Which paths a policy protects. Live runs and audits both ask here, so they agree."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate


def protected(paths: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The paths that `patterns`, as the lines of a `.gitignore` in the root, would ignore.

    A path also counts if it differs from such a one only in case or Unicode form, since macOS
    takes both for the same file.
    """
    if not patterns:
        return []
    exact, folded = _matcher(tuple(patterns)), _matcher(tuple(map(_fold, patterns)))
    return [path for path in paths if exact(path) or folded(_fold(path))]


def check_pattern(pattern: str) -> None:
    """Raises `ValueError` for a pattern that git would pass over, or that no path can match."""
    from pathspec import GitIgnoreSpec

    parts = pattern.removeprefix("!").removeprefix("/").removesuffix("/").split("/")
    # A backslash before a letter is a Windows path.
    if re.search(r"\n|\\\w", pattern) or {"", ".", ".."} & set(parts):
        raise ValueError(pattern)
    if all(line.include is None for line in GitIgnoreSpec.from_lines([pattern]).patterns):
        raise ValueError(pattern)


def lenient(path: str) -> str:
    """The path as the most lenient file system would see it."""
    if not path.isascii():
        path = unicodedata.normalize("NFKC", path)
        path = "".join(char for char in path if unicodedata.category(char) != "Cf")
    return "/".join(part.rstrip(". ") for part in path.casefold().split("/"))


def naming(paths: Sequence[str]) -> str:
    """The first few, in brackets, to follow a word of a message."""
    more = f" and {len(paths) - 5} more" if len(paths) > 5 else ""
    return f" ({', '.join(paths[:5])}{more})" if paths else ""


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


@lru_cache(maxsize=16)
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    # pathspec's own matching lets `!*/` bring back files, so its expressions are applied here, to
    # one level at a time as git does. For that, a last `*` or `**` is spelt out as a name.
    spelt = (re.sub(r"(?:^|(?<=/)|(?<=^!))(\*\*?)(/?) *$", _as_name, line) for line in patterns)
    lines = [line for line in GitIgnoreSpec.from_lines(spelt).patterns if line.include is not None]

    def decides(name: str) -> bool:
        found = (line for line in reversed(lines) if line.regex and line.regex.fullmatch(name))
        return next((bool(line.include) for line in found), False)

    def matches(path: str) -> bool:
        path = path.replace("\n", "\0")  # The wildcards would stop at a newline.
        folders = accumulate(part + "/" for part in path.split("/")[:-1])
        return any(map(decides, (*folders, path)))

    return matches


def _as_name(last: re.Match[str]) -> str:
    return ("?*" if last[1] == "*" else "**/?*") + last[2]
