"""The tasks as `tasks`, `start` and `fleet` print them: for a terminal, or as Markdown."""

import re
from collections import Counter

from sandreel.cli.terminal import columns, one_line
from sandreel.events.values import Usage
from sandreel.replay.tasks import STATES, TaskRow, headline
from sandreel.replay.wording import count, dollars, gist, labelled, local_time, quoted

NONE_YET = "No tasks yet. They are listed once `sandreel start` or `sandreel fleet` has read them."
MOST_DONE = 20
"""Of the tasks that earlier fleets have done."""
_PLAIN_URL = re.compile(r"https?://[A-Za-z0-9._:/%~-]+")


def as_table(rows: list[TaskRow]) -> str:
    if not rows:
        return NONE_YET
    shown = _recent(rows)
    cells = [
        [row.id, row.state, dollars(row.usage), _work(row), gist(row.title, 60)] for row in shown
    ]
    head, *lines = columns([["TASK", "STATE", "COST", "WORK", "TITLE"], *cells]).split("\n")
    printed = [head]
    for row, line in zip(shown, lines, strict=True):
        printed.append(line)
        if row.reason and (row.state != "done" or row.pending):
            printed.append(f"    {'| ' * (row.state == 'needs_you')}{one_line(headline(row))}")
        if row.next:
            printed.append(f"    next: {one_line(row.next)}")
    return "\n".join([*printed, _total(rows, len(shown))])


def as_markdown(rows: list[TaskRow]) -> str:
    if not rows:
        return NONE_YET
    shown = _recent(rows)
    lines = [_total(rows, len(shown)), "", "| Task | Title | State | Reason | Work | Cost | Next |"]
    lines.append("|---" * 7 + "|")
    for row in shown:
        work = f"<{_work(row)}>" if _PLAIN_URL.fullmatch(_work(row)) else _code(_work(row))
        cells = [_code(row.id), _code(gist(row.title, 60)), row.state, _code(headline(row)), work]
        lines.append(
            f"| {' | '.join([*cells, _code(dollars(row.usage)), _code(row.next or '')])} |"
        )
    return "\n".join(lines)


def in_full(row: TaskRow) -> str:
    asks = row.state == "needs_you"
    runs = [
        [run.id, local_time(run.first.started), run.status, dollars(run.usage), run.last.name or ""]
        for run in row.runs
    ]
    told = [
        line
        for message in row.messages
        for line in (
            f"{one_line(message.sender)}, {local_time(message.time)}"
            + ("" if message.delivered else " (not delivered yet)"),
            *quoted(message.text.splitlines(), ""),
        )
    ]
    fields: list[tuple[str, object]] = [
        ("title", one_line(row.title)),
        ("question", asks and "\n".join(quoted(row.reason.splitlines(), ""))),
        ("reason", not asks and row.reason),
        ("branch", row.branch),
        ("review", row.pull_request),
        ("cost", row.usage.cost_usd is not None and dollars(row.usage)),
        ("told", "\n".join(told)),
        ("runs", runs and columns(runs)),
        ("fleet", f"{row.fleet}, {local_time(row.updated)}"),
        ("next", row.next),
    ]
    return "\n".join([f"Task {one_line(row.id)}: {row.state}", *labelled(fields, 10)])


def _recent(rows: list[TaskRow]) -> list[TaskRow]:
    """All that are undone, and all of the latest fleet's."""
    latest = max(rows, key=lambda row: row.updated).fleet
    earlier = [row.key for row in rows if row.state == "done" and row.fleet != latest]
    hidden = set(earlier[MOST_DONE:])
    return [row for row in rows if row.key not in hidden]


def _work(row: TaskRow) -> str:
    return row.pull_request or row.branch or ""


def _total(rows: list[TaskRow], shown: int) -> str:
    states = Counter(row.state for row in rows)
    parts = ", ".join(f"{states[state]:,} {state}" for state in STATES if states[state])
    usage = sum((row.usage for row in rows), Usage())
    cost = "" if usage.cost_usd is None else f" They have cost {dollars(usage)}."
    more = f" `--json` lists the {len(rows) - shown:,} older ones too." * (shown < len(rows))
    return f"{count(len(rows), 'task')}: {parts}.{cost}{more}"


def _code(text: str) -> str:
    """In a code span no link, image, tag or mention works. Only a bar could still end the cell."""
    text = one_line(text).replace("\\|", "\\ |").replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""
