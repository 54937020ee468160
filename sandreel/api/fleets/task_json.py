"""Reads tasks from JSON: a list of objects, an object that holds one, or one object a line."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from sandreel.api.fleets.task_columns import MOST_TASKS, Fault, Keys, show, too_many_tasks

T = TypeVar("T")

_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Number(str):
    """A number as it was written."""


class _Item(NamedTuple):
    """A value, and the line where it starts. An object is a tuple of pairs, so a repeat shows."""

    line: int
    value: Any


def json_tasks(text: str, keys: Keys, *, one_a_line: bool) -> Iterator[tuple[int, dict[str, str]]]:
    reader = _Reader(text)
    try:
        for line, row in _rows(reader, keys, one_a_line):
            yield line, _task(row, keys, line)
    except json.JSONDecodeError as error:
        raise Fault(
            error.lineno,
            f"is not valid JSON at column {error.colno} ({error.msg}): correct it, and leave out "
            "comments, trailing commas and code fences",
        ) from None
    except RecursionError:
        raise Fault(reader.line, "has values that are nested too deeply: flatten them") from None


def _rows(reader: "_Reader", keys: Keys, one_a_line: bool) -> Iterator[_Item]:
    if reader.sees("["):
        yield from reader.items()
        if not reader.at_end:
            raise reader.error("Extra data")
        return
    if reader.sees("{") and not one_a_line:
        fields = reader.fields()
        if reader.at_end and (rows := _list_of_tasks(fields, keys)):
            yield from rows
            return
        reader.rewind()
    while not reader.at_end:
        yield reader.item()


def _list_of_tasks(fields: list[tuple[str, list[_Item]]], keys: Keys) -> list[_Item] | None:
    """Of an object's lists, the one whose objects have the prompt's keys."""
    lists = [(name, rows) for name, rows in fields if rows and isinstance(rows[0].value, tuple)]
    fitting = [one for one in lists if not keys.missing([name for name, _ in one[1][0].value])]
    if len(fitting) > 1:
        (first, _), (second, rows) = fitting[:2]
        cause = f"starts {show(second)}, a second list of tasks beside {show(first)}: keep one"
        raise Fault(rows[0].line, cause)
    if not fitting and not keys.missing([name for name, _ in fields]):
        return None  # The object is a task itself.
    return (fitting or lists)[0][1] if lists else None


def _task(row: object, keys: Keys, line: int) -> dict[str, str]:
    if not isinstance(row, tuple):
        raise Fault(line, 'has a task that is no object: write each as {"KEY": "value"}')
    task, names = {}, keys.match([name for name, _ in row])
    for name, (_, value) in zip(names, row, strict=True):
        text = str(value) if isinstance(value, str) else _dumped(value)
        if value is None:
            fault = "null"
        elif isinstance(value, float):
            fault = "NaN or Infinity"
        elif _SURROGATE.search(name + text):
            fault = "half of a surrogate pair"
        else:
            task[name] = text
            continue
        if keys.uses(name):
            raise Fault(line, f"has {fault} in {show(name)}: give text, a number or a list")
    kept = keys.columns(names, line, "field")
    return {name: task[name] for name in kept if name is not None and name in task}


def _dumped(value: object) -> str:
    if isinstance(value, tuple):
        return "{" + ", ".join(f"{_dumped(name)}: {_dumped(one)}" for name, one in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_dumped, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


class _Reader:
    """Reads the outer lists an item at a time, to know their lines and to stop at the limit."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._decoder = json.JSONDecoder(
            object_pairs_hook=tuple, parse_int=_Number, parse_float=_Number
        )
        self.rewind()

    def rewind(self) -> None:
        self._at, self.line = 0, 1
        self._move(0)

    @property
    def at_end(self) -> bool:
        return self._at == len(self._text)

    def sees(self, mark: str) -> bool:
        return self._text.startswith(mark, self._at)

    def error(self, message: str) -> json.JSONDecodeError:
        return json.JSONDecodeError(message, self._text, self._at)

    def item(self) -> _Item:
        value, end = self._decoder.raw_decode(self._text, self._at)
        item = _Item(self.line, value)
        self._move(end)
        return item

    def items(self) -> Iterator[_Item]:
        return self._members(self.item, "]")

    def fields(self) -> list[tuple[str, list[_Item]]]:
        """An object's names, each with its items if it is a list."""
        return list(self._members(self._field, "}"))

    def _field(self) -> tuple[str, list[_Item]]:
        if not self.sees('"'):
            raise self.error("Expecting property name enclosed in double quotes")
        name = self.item().value
        self._take(":")
        if self.sees("["):
            return name, list(self.items())
        self.item()
        return name, []

    def _members(self, read: Callable[[], T], closer: str) -> Iterator[T]:
        self._move(self._at + 1)
        count = 0
        while not self.sees(closer):
            if count:
                self._take(",")
            if (count := count + 1) > MOST_TASKS:
                raise too_many_tasks(self.line)
            yield read()
        self._take(closer)

    def _take(self, mark: str) -> None:
        if not self.sees(mark):
            raise self.error(f"Expecting {mark!r}")
        self._move(self._at + 1)

    def _move(self, to: int) -> None:
        space = _SPACE.match(self._text, to)
        end = space.end() if space else to
        self.line += self._text.count("\n", self._at, end)
        self._at = end
