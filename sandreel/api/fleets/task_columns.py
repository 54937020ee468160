"""Matches a task file's columns or fields to the prompt's keys."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sandreel.actors.expander.template import how_to_send_literally

MOST_TASKS = 100_000
MOST_COLUMNS = 20_000


class Fault(Exception):
    """`cause` goes on from "Line 3 of the task file"."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def too_many_tasks(line: int) -> Fault:
    return Fault(line, f"is past the limit of {MOST_TASKS:,} tasks: split the file")


@dataclass(frozen=True)
class Keys:
    """Each task must give the `needed` keys, and may give the `optional` ones."""

    needed: Collection[str]
    optional: Collection[str]

    def match(self, headers: Sequence[str]) -> list[str]:
        """The key that each header stands for, or else the header itself."""
        folded = {_fold(key): key for key in self.needed}
        names = [header.strip() for header in headers]
        return [name if name in self.needed else folded.get(_fold(name), name) for name in names]

    def missing(self, headers: Sequence[str]) -> list[str]:
        names = set(self.match(headers))
        return [key for key in self.needed if key not in names]

    def uses(self, name: str) -> bool:
        return name in self.needed or name in self.optional

    def columns(self, headers: Sequence[str], line: int, noun: str) -> list[str | None]:
        """The name of each column, or None where it is repeated and the prompt does not use it."""
        names = self.match(headers)
        repeated = {name for name, times in Counter(names).items() if name and times > 1}
        for name in names:
            if name in repeated and self.uses(name):
                raise Fault(line, f"has the {noun} {show(name)} twice: remove or rename one")
        if missing := self.missing(headers):
            found = ", ".join(map(show, names[:12])) or "none"
            where = "add it to the header" if noun == "column" else "add it"
            raise Fault(
                line,
                f"has no {noun} for the prompt's {', '.join(missing)} (it has {found}): {where}, "
                f"or give the value with --arg. {how_to_send_literally(missing[0])}",
            )
        return [None if name in repeated else name for name in names]


def show(name: str) -> str:
    return repr(name if len(name) <= 40 else name[:40] + "...")


def _fold(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())
