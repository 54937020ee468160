"""Unified diffs, from git or from an agent's edit, as highlighted lines."""

import difflib
import re
from itertools import groupby

from pygments.lexer import Lexer

from sandreel.actors.agent.protocol import Edit
from sandreel.viewer.markup import Node
from sandreel.viewer.markup.code import highlighted_lines

HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)\S* @@")
MOST_COMPARED = 1_000
"""Lines. difflib takes quadratic time, so a longer edit is shown as removed and added whole."""
_KINDS = {"+": "added", "-": "removed", " ": "same"}


def lines_of(edit: Edit) -> list[str]:
    """With no numbers, as an edit does not say where in its file it is."""
    old, new = (
        text.removesuffix("\n").split("\n") if text else [] for text in (edit.old, edit.new)
    )
    if not old or len(old) + len(new) > MOST_COMPARED:
        return [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    return list(difflib.unified_diff(old, new, n=MOST_COMPARED, lineterm=""))[3:] or [
        f" {line}" for line in old
    ]


def counts_of(lines: list[str]) -> tuple[int, int]:
    """How many are added, and how many removed."""
    signs = [line[:1] for line in lines]
    return signs.count("+"), signs.count("-")


def patch(lines: list[str], lexer: Lexer | None) -> Node:
    """Lines after a hunk's heading get their numbers."""
    rows: list[Node] = []
    place: list[int] = []
    for is_code, group in groupby(lines, lambda line: line[:1] in _KINDS):
        if is_code:
            rows += _rows(list(group), lexer, place)
            continue
        for line in group:
            if hunk := HUNK.match(line):
                place = [int(hunk[1]), int(hunk[2])]
            rows.append(["div.hunk", f"{line}\n"])
    return ["div.patch.numbered" if place else "div.patch", *rows]


def _rows(lines: list[str], lexer: Lexer | None, place: list[int]) -> list[Node]:
    """`place` has the old and the new number of the next line, and is moved on."""
    old, new = (
        iter(highlighted_lines([line[1:] for line in lines if line[0] != absent], lexer))
        for absent in "+-"
    )
    rows: list[Node] = []
    for line in lines:
        gutter = ""
        code: list[Node] = []
        for side, (absent, source) in enumerate((("+", old), ("-", new))):
            has_it = line[0] != absent
            if has_it:
                code = next(source)
            if place:
                gutter += f"{place[side] if has_it else '':>5} "
                place[side] += has_it
        rows.append([f"div.{_KINDS[line[0]]}", {"data-gutter": gutter + line[0]}, *code, "\n"])
    return rows
