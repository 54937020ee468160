"""What `why` has found, and the lines that tell it."""

from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.watch import brief
from sandreel.events.values import Failure
from sandreel.replay.debugging.settings import as_typed
from sandreel.replay.explaining.failed_runs import Group
from sandreel.replay.logs.finding import name_of
from sandreel.replay.wording import count, duration, gist, labelled, quoted, some_of

MOST_NAMED = 8
MOST_GROUPS = 8
MOST_WARNINGS = 3


class Step(msgspec.Struct, frozen=True):
    seq: int
    clock: float
    type: str
    text: str


class OpenTool(msgspec.Struct, frozen=True):
    seq: int
    name: str
    summary: str


class Explanation(msgspec.Struct, kw_only=True):
    """`lines` tell all of it. `chain` has the causes' seqs in `log`, oldest first.

    `steps` are those worth telling. `status` is an outcome's, or `running`, `crashed` or
    `damaged`, or null if the question was about an event on the way.
    """

    id: str
    log: str
    seq: int
    headline: str = ""
    status: str | None
    error: Failure | None
    iteration: int | None
    chain: list[int]
    steps: list[Step]
    settings: dict[str, Any]
    open_tool: OpenTool | None
    last_words: str
    stderr: str
    work: str | None = None
    groups: list[Group] = []
    refused: list[str] = []
    warnings: list[str] = []
    notes: list[str] = []
    next: list[str] = []
    lines: list[str] = []


def lines_of(found: Explanation) -> list[str]:
    error, tool = found.error, found.open_tool
    lines = [found.headline, *(_message(error.message) if error and error.kind != "runs" else ())]
    for group in found.groups[:MOST_GROUPS]:
        names = some_of([gist(run.name, 40) for run in group.runs], MOST_NAMED)
        lines += ["", f"{count(len(group.runs), 'run')}, {group.kind}: {names}"]
        lines += (f"  {line}" for line in _message(group.message))
        if one := next((run for run in group.runs if run.log), None):
            lines.append(f"  sandreel why {name_of(Path(one.log or ''))}")
    if rest := sum(len(group.runs) for group in found.groups[MOST_GROUPS:]):
        lines += ["", f"And {count(rest, 'run')} for other reasons, which --json lists."]
    if not (error and error.kind == "runs"):
        lines.append("")
        lines += (f"{one.seq:>7} {duration(one.clock):>7}  {one.text}" for one in found.steps)
    said = error.message if error else ""
    settings = (f"{name} = {gist(as_typed(value))}" for name, value in found.settings.items())
    fields: list[tuple[str, object]] = [
        ("setting", "\n".join(settings)),
        ("open tool", tool and f"{gist(f'{tool.name}: {tool.summary}', 200)} (event {tool.seq})"),
        ("last words", found.last_words not in said and _quoted(found.last_words)),
        ("stderr", found.stderr not in said and _quoted(found.stderr)),
        ("work", found.work),
        ("network", "\n".join(gist(one, 400) for one in found.refused[:MOST_NAMED])),
        ("warning", found.status != "completed" and _warnings(found.warnings)),
        ("note", "\n".join(found.notes)),
        ("next", "\n".join(found.next)),
    ]
    details = labelled(fields, 12)
    return [*lines, "", *details] if details else lines


def last_lines(text: str, lines: int) -> str:
    return "\n".join(brief(line, 300) for line in text.strip().split("\n")[-lines:])


def _message(message: str) -> list[str]:
    """Its first line, and the end of any output that follows."""
    first, _, output = message.strip().partition("\n")
    return [brief(first, 600), *(_quoted(last_lines(output, 8)).split("\n") if output else ())]


def _quoted(text: str) -> str:
    return text and "\n".join(quoted(text.split("\n"), ""))


def _warnings(warnings: list[str]) -> str:
    """The last ones, since that is where a loss of work is told."""
    earlier = len(warnings) - MOST_WARNINGS
    more = [f"and {earlier:,} earlier, which `sandreel show` lists"] if earlier > 0 else []
    return "\n".join([*(gist(one, 300) for one in warnings[-MOST_WARNINGS:]), *more])
