"""Reads tasks from CSV or TSV, as spreadsheets and trackers export them."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TypeAlias

from sandreel.api.fleets.task_columns import MOST_COLUMNS, Fault, Keys

MOST_TITLE_ROWS = 10

Row: TypeAlias = tuple[int, list[str]]
"""The line where a row starts, and its cells."""

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"
_SEP_LINE = re.compile(r'\s*+"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_VALUE = re.compile(rf"[^\s{_DELIMITERS}]")
_LINE = re.compile(r"[^\n]*+\n|[^\n]++")


def table_tasks(text: str, keys: Keys) -> Iterator[tuple[int, dict[str, str]]]:
    # The module's own limit on a cell is 128 KiB, and it has no setting for one reader.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if stated := _SEP_LINE.match(text):
        text = "\n" * stated[0].count("\n") + text[stated.end() :]
    delimiter, titles = _layout(text, stated[1] if stated else _DELIMITERS, keys)
    rows = islice(_rows(text, delimiter), titles, None)
    line, header = next(rows, (0, []))
    if not header:
        return
    if len(header) == 1:
        rows = islice(_rows(text, _NO_DELIMITER), titles + 1, None)
    elif all(name.startswith(" ") for name in header[1:]):
        # Typed as "a, b": the space belongs to the delimiter, and a quote after it opens a cell.
        rows = islice(_rows(text, delimiter, spaced=True), titles, None)
        _, header = next(rows)
    names = keys.columns(header, line, "column")
    for line, cells in rows:
        if len(cells) != len(names):
            raise Fault(
                line,
                f"has {len(cells)} cells where the header has {len(names)}: give every column a "
                f"cell, and put double quotes around one that holds {delimiter!r}",
            )
        if cells == header:
            raise Fault(line, "repeats the header: remove it")
        named = list(zip(names, cells, strict=True))
        # A first column with no name is the row numbers that pandas and R write.
        if any(name == "" and cell.strip() for name, cell in named[1:]):
            raise Fault(line, "has a value in a column with no name: name it in the header")
        task = {name: cell for name, cell in named if name}
        _check_is_a_task(line, cells[0], [task[key].strip() for key in keys.needed])
        yield line, task


def _check_is_a_task(line: int, first_cell: str, values: list[str]) -> None:
    """A spreadsheet's row of units or totals would start an agent, with nothing to do."""
    if values and not any(values):
        raise Fault(line, "has no value in any column that the prompt uses: fill or remove it")
    if _TOTAL.fullmatch(first_cell.strip()) and not all(values):
        raise Fault(line, "is a row of totals, and no task: remove it")


def _layout(text: str, delimiters: str, keys: Keys) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the header.

    The header is the row with the most keys, and then the first, and then the one with the most
    columns. Only rows with fewer values than it has can be titles.
    """
    best, layout = (-len(keys.needed) - 1, 0, 0), (delimiters[0], 0)
    for delimiter in delimiters:
        widest = 0
        for above, (line, cells) in enumerate(_first_rows(text, delimiter)):
            if len(cells) > MOST_COLUMNS:
                raise Fault(line, f"is past the limit of {MOST_COLUMNS:,} columns: remove some")
            values = sum(bool(cell.strip()) for cell in cells)
            fit = (-len(keys.missing(cells)), -above, len(cells))
            if values > widest and fit > best:
                best, layout = fit, (delimiter, above)
            widest = max(widest, values)
    return layout


def _first_rows(text: str, delimiter: str) -> Iterator[Row]:
    with suppress(Fault):  # Under a wrong delimiter, quotes are in the wrong places.
        yield from islice(_rows(text, delimiter), MOST_TITLE_ROWS + 1)


def _rows(text: str, delimiter: str, *, spaced: bool = False) -> Iterator[Row]:
    """The rows that hold something."""
    lines = (line[0] for line in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = 1
    try:
        for cells in reader:
            if _VALUE.search("".join(cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise Fault(
            line,
            "has a double quote that is not closed, or text after a closing one: "
            'put the whole cell in quotes, and write a quote inside it as ""',
        ) from None
