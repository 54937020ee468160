"""Reads a fleet's task file: JSON, JSON Lines, CSV or TSV, with one run's arguments a row."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import read_text

TASKS_LIMIT = 64 << 20

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"
_SEP_LINE = re.compile(r'\s*+"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Fault(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def read_tasks(path: Path, keys: Collection[str]) -> list[dict[str, str]]:
    """Every row, checked. Each has all of `keys`, and any other column under its own name."""
    text = read_text(path, "task file", TASKS_LIMIT)
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or (
        path.suffix.lower() not in (".csv", ".tsv") and text.lstrip().startswith(("[", "{"))
    )
    try:
        tasks = list(_json_tasks(text, keys) if is_json else _table_tasks(text, keys))
    except _Fault as fault:
        raise UsageError(f"Line {fault.line} of the task file {path} {fault}.") from None
    if not tasks:
        raise UsageError(f"The task file {path} has no tasks: add a row for each run.")
    return tasks


def _fold(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def _match(headers: Sequence[str], keys: Collection[str]) -> list[str]:
    """The key that each header stands for, or else the header itself."""
    folded = {_fold(key): key for key in keys}
    names = [header.strip() for header in headers]
    return [name if name in keys else folded.get(_fold(name), name) for name in names]


def _columns(headers: Sequence[str], keys: Collection[str], line: int, noun: str) -> list[str]:
    where = "add it to the header, which must be the first row" if noun == "column" else "add it"
    names = _match(headers, keys)
    seen: set[str] = set()
    for name in filter(None, names):
        if name in seen:
            raise _Fault(line, f"has the {noun} {_show(name)} twice: remove or rename one")
        seen.add(name)
    if missing := [key for key in keys if key not in seen]:
        found = ", ".join(map(_show, names[:12])) or "none"
        raise _Fault(
            line,
            f"has no {noun} for the prompt's {', '.join(missing)} (it has {found}): "
            f"{where}, or give the value with --arg",
        )
    return names


def _show(name: str) -> str:
    return repr(name if len(name) <= 40 else name[:40] + "...")


def _json_tasks(text: str, keys: Collection[str]) -> Iterator[dict[str, str]]:
    for line, row in _json_rows(text):
        if not isinstance(row, tuple):
            raise _Fault(line, 'has a task that is no object: write each as {"KEY": "value"}')
        values = [_json_value(name, value, line) for name, value in row]
        names = _columns([name for name, _ in row], keys, line, "field")
        yield dict(zip(names, values, strict=True))


def _json_value(name: str, value: object, line: int) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str):
        if not _SURROGATE.search(name + value):
            return value
        found = "half of a surrogate pair"
    elif isinstance(value, float):
        found = "NaN or Infinity"
    else:
        found = "null" if value is None else "a nested list or object"
    raise _Fault(line, f"has {found} in {_show(name)}: give a string, number or boolean")


def _json_rows(text: str) -> Iterator[tuple[int, object]]:
    """The items of one list, or values one after another, each with the line where it starts."""
    # Numbers stay as written, and objects are tuples of pairs so that a repeated name shows.
    decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, parse_float=str)
    at = _skip_space(text, 0)
    line, counted = 1, 0
    try:
        if listed := text.startswith("[", at):
            decoder.decode(text)  # From here on, the commas and brackets are known to be right.
            at = _skip_space(text, at + 1)
        while at < len(text) and not (listed and text[at] == "]"):
            line, counted = line + text.count("\n", counted, at), at
            row, at = decoder.raw_decode(text, at)
            yield line, row
            at = _skip_space(text, at)
            if listed and text[at] == ",":
                at = _skip_space(text, at + 1)
    except json.JSONDecodeError as error:
        raise _Fault(
            error.lineno,
            f"is not valid JSON at column {error.colno} ({error.msg}): correct it, and leave out "
            "comments, trailing commas and code fences",
        ) from None
    except RecursionError:
        raise _Fault(line, "has nested values: give strings, numbers or booleans") from None


def _skip_space(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def _table_tasks(text: str, keys: Collection[str]) -> Iterator[dict[str, str]]:
    # The module's own limit on a cell is 128 KiB, and it has no setting for one reader.
    csv.field_size_limit(max(csv.field_size_limit(), TASKS_LIMIT))
    if stated := _SEP_LINE.match(text):
        text = "\n" * stated[0].count("\n") + text[stated.end() :]
    delimiter = stated[1] if stated else _delimiter(text, keys)
    rows = _table_rows(text, delimiter)
    line, header = next(rows, (0, []))
    if not header:
        return
    if len(header) == 1:
        rows = _table_rows(text, _NO_DELIMITER)
        next(rows)
    elif all(name.startswith(" ") for name in header[1:]):
        # Typed as "a, b": the space belongs to the delimiter, and a quote after it opens a cell.
        rows = _table_rows(text, delimiter, spaced=True)
        _, header = next(rows)
    names = _columns(header, keys, line, "column")
    for line, cells in rows:
        if len(cells) != len(names):
            raise _Fault(
                line,
                f"has {len(cells)} cells where the header has {len(names)}: give every column a "
                f"cell, and put double quotes around one that holds {delimiter!r}",
            )
        if cells == header:
            raise _Fault(line, "repeats the header: remove it")
        # A first column with no name is the row numbers that pandas and R write.
        if any(cell.strip() and not name for name, cell in zip(names[1:], cells[1:], strict=True)):
            raise _Fault(line, "has a value in a column with no name: name it in the header")
        yield {name: cell for name, cell in zip(names, cells, strict=True) if name}


def _delimiter(text: str, keys: Collection[str]) -> str:
    """The one under which the header has the most keys, and then the most columns."""

    def fit(delimiter: str) -> tuple[int, int]:
        try:
            _, header = next(_table_rows(text, delimiter), (0, []))
        except _Fault:
            return -1, 0
        return len(set(_match(header, keys)).intersection(keys)), len(header)

    return max(_DELIMITERS, key=fit)


def _table_rows(
    text: str, delimiter: str, *, spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, each with the line where it starts."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    line = 1
    try:
        for cells in reader:
            if any(cell.strip().strip(_DELIMITERS) for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise _Fault(
            line,
            "has a double quote that is not closed, or text after a closing one: "
            'put the whole cell in quotes, and write a quote inside it as ""',
        ) from None
