"""What `why` has found, and the lines that tell it."""

from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.watch import brief
from sandreel.events.values import Failure
from sandreel.replay.debugging.settings import as_typed
from sandreel.replay.explaining.failed_runs import Group
from sandreel.replay.explaining.tool_history import ToldCall
from sandreel.replay.logs.finding import name_of
from sandreel.replay.wording import call_of, count, duration, gist, labelled, quoted, some_of

MOST_NAMED = 8
MOST_GROUPS = 8
MOST_WARNINGS = 3
MOST_CALLS = 3


class Step(msgspec.Struct, frozen=True):
    seq: int
    clock: float
    type: str
    text: str


class OpenTool(msgspec.Struct, frozen=True):
    seq: int
    name: str
    summary: str
    output: str = ""
    """So far, if its CLI prints that."""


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
    open_in_subagents: list[ToldCall] = []
    failed_calls: list[ToldCall] = []
    repeated_calls: list[ToldCall] = []
    failing_tests: list[str] = []
    context: str | None = None
    work: str | None = None
    groups: list[Group] = []
    refused: list[str] = []
    warnings: list[str] = []
    notes: list[str] = []
    next: list[str] = []
    lines: list[str] = []


def lines_of(found: Explanation) -> list[str]:
    error = found.error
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
        *about_the_agent(found),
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


def about_the_agent(found: Explanation) -> list[tuple[str, str | None]]:
    """Each with its label. Those that do not apply are empty."""
    tool = found.open_tool
    waiting = [_call(tool), *_output(tool.output, from_end=True)] if tool else []
    return [
        ("open tool", "\n".join(waiting)),
        ("subagent", _calls(found.open_in_subagents, from_end=True)),
        ("failed call", _calls(found.failed_calls)),
        ("repeated", _calls(found.repeated_calls)),
        ("tests", _tests(found.failing_tests)),
        ("context", found.context),
    ]


def last_lines(text: str, lines: int) -> str:
    return "\n".join(brief(line, 300) for line in text.strip().split("\n")[-lines:])


def _call(call: OpenTool | ToldCall) -> str:
    where = f"event {call.seq}"
    if isinstance(call, ToldCall):
        where = f"{call.times:,} times, last at {where}" if call.times > 1 else where
        where += f", in {gist(call.within)}" if call.within else ""
    return f"{gist(call_of(call.name, call.summary), 200)} ({where})"


def _output(text: str, from_end: bool) -> list[str]:
    """Why a call failed may be in its first line or its last."""
    lines = [brief(line, 200) for line in text.split("\n") if line.strip()]
    if len(lines) > 4:
        lines = lines[-4:] if from_end else [*lines[:2], "…", *lines[-2:]]
    return quoted(lines, "")


def most_telling(calls: list[ToldCall], number: int) -> list[ToldCall]:
    """An edit comes first for a place, and then the call that was made most often, or last."""
    return sorted(calls, key=lambda call: (call.edits, call.times, call.seq))[-number:]


def _calls(calls: list[ToldCall], from_end: bool = False) -> str:
    chosen, lines = most_telling(calls, MOST_CALLS), []
    for call in sorted(chosen, key=lambda call: call.seq):
        lines += [_call(call), *_output(call.output, from_end)]
    rest = len(calls) - len(chosen)
    return "\n".join([*lines, f"and {rest:,} more, which --json lists"] if rest else lines)


def _tests(names: list[str]) -> str:
    lines = [f"failed: {gist(name, 200)}" for name in names[:MOST_NAMED]]
    rest = len(names) - len(lines)
    return "\n".join([*lines, "and more, which --json lists"] if rest else lines)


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
