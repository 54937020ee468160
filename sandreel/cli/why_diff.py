"""`sandreel why` and `sandreel diff`. They need no git, engine or network."""

from itertools import groupby

from sandreel.cli.adapters import load_adapters
from sandreel.cli.task_or_run import logs_named
from sandreel.cli.terminal import FAILED, columns, out, print_json
from sandreel.replay.comparing.diff import Change, Diff
from sandreel.replay.comparing.diff import diff as compare
from sandreel.replay.debugging.settings import as_typed
from sandreel.replay.explaining.why import explain
from sandreel.replay.logs.finding import up_to_log
from sandreel.replay.wording import dollars, duration, gist, tokens


def why(
    run: str = "last",
    seq: int | None = None,
    /,
    *,
    log: int | None = None,
    adapter: list[str] | None = None,
    json: bool = False,
) -> int:
    """Say why a run ended as it did, or why one event happened.

    For a fleet, the runs that failed are grouped by cause.

    Parameters
    ----------
    run
        A task, or a run: an id or its prefix, `last`, or the path of a log or an archive.
    seq
        The event to explain, by default the outcome.
    log
        Which log of a resumed run, by default the last.
    adapter
        MODULE:NAME of an agent of your own, to read its words in the middle of an iteration.
    json
        Print the explanation as JSON.
    """
    logs = up_to_log(logs_named(run, with_agent=False), log)
    found = explain(logs, seq, adapters=load_adapters(adapter))
    if json:
        print_json(found)
    else:
        out("\n".join(found.lines))
    return FAILED if found.status == "damaged" else 0


def diff(a: str, b: str = "last", /, *, json: bool = False) -> None:
    """Show where two runs diverge: in settings, prompts, tool calls, commits, time and cost.

    A fork is compared with its parent from the iteration at which it began. Two fleets are compared
    call by call.

    Parameters
    ----------
    a
        An id or its prefix, `last`, or the path of a log or an archive.
    b
        The same, for the other run.
    json
        Print the differences as JSON.
    """
    found = compare(a, b)
    if json:
        print_json(found)
        return
    if found.changes:
        first = found.changes[0]
        out(f"They diverge at {first.where}: {first.what}.")
    else:
        out("They did the same" + (", under different settings." if found.settings else "."))
    for where, changes in groupby(found.settings + found.changes, key=lambda one: one.where):
        out(f"\n{where}")
        for change in changes:
            out("\n".join(_change(change)))
    out("\n" + columns(_totals(found)))


def _change(change: Change) -> list[str]:
    if change.lines:
        return [f"  {change.what}, {change.lines[0]}", *(f"    {one}" for one in change.lines[1:])]
    a, b = (gist(as_typed(value), 200) for value in (change.a, change.b))
    if len(a + b) < 70:
        return [f"  {change.what}: {a} -> {b}"]
    return [f"  {change.what}", f"    -{a}", f"    +{b}"]


def _totals(found: Diff) -> list[list[str]]:
    sides = (found.a, found.b)
    rows = [["", f"a: {found.a.id}", f"b: {found.b.id}"], ["status", *(s.status for s in sides)]]
    if found.a.laps or found.b.laps:
        rows += [
            ["iterations", *(str(len(side.laps)) for side in sides)],
            ["tool calls", *(str(side.tool_calls) for side in sides)],
            ["commits", *(str(len(side.commits)) for side in sides)],
        ]
    rows += [
        ["time", *(_time(side.seconds) for side in sides)],
        ["tokens", *(tokens(side.usage) for side in sides)],
        ["cost", *(dollars(side.usage) for side in sides)],
    ]
    numbers = sorted({*found.a.laps, *(number + found.shift for number in found.b.laps)})
    for number in numbers if len(numbers) > 1 else ():
        laps = found.a.laps.get(number), found.b.laps.get(number - found.shift)
        cells = [
            f"{_time(lap[0])}, {dollars(lap[1])}".removesuffix(", -") if lap else "-"
            for lap in laps
        ]
        rows.append([f"iteration {number + max(0, -found.shift)}", *cells])
    return rows


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else duration(seconds)
