"""`sandreel replay`. It needs no git, engine or network."""

import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.watch import brief
from sandreel.cli.adapters import load_adapters
from sandreel.cli.terminal import FAILED, out, print_json, say
from sandreel.cli.timeline import Timeline, event_line, state_lines
from sandreel.replay.debugging import recompute
from sandreel.replay.debugging.settings import as_typed
from sandreel.replay.debugging.states import position
from sandreel.replay.logs.finding import name_of, up_to_log, with_members
from sandreel.replay.lookup import resolve
from sandreel.replay.wording import count, first_unlike, labelled


def replay(
    run: str = "last",
    /,
    *,
    until: int | None = None,
    step: bool = False,
    speed: float | None = None,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    log: int | None = None,
    adapter: list[str] | None = None,
    json: bool = False,
) -> int:
    """Derive a run again from its log alone, and compare every decision with the record.

    Exits with 1 if a decision differs.

    Parameters
    ----------
    run
        An id or its prefix, `last`, or the path of a log or an archive.
    until
        Stop after this event, and show each actor's state.
    step
        Move through the events with commands from stdin. `help` lists them.
    speed
        Play at this speed: 1 is as it happened, 10 is ten times as fast.
    settings
        NAME=VALUE, such as idle-timeout=5: say how the run would have gone otherwise.
        May be repeated.
    log
        Of a resumed run, go only as far as this log, in which --until and --step then count.
    adapter
        MODULE:NAME of an agent of your own that the run used. Without it, its decisions are
        taken as given.
    json
        Print the report as JSON.
    """
    if settings and (step or speed is not None or until is not None):
        raise UsageError("--set reads the log to the first difference; give it by itself.")
    if speed is not None and (step or json):
        raise UsageError("--speed plays the timeline; give it without --step and --json.")
    if speed is not None and not 0 < speed < math.inf:
        raise UsageError(f"--speed is {speed:g}; give a finite number above 0.")
    adapters, whole = load_adapters(adapter), resolve(run, Path.cwd())
    logs = up_to_log(whole, log)
    if settings:
        return _what_if(logs, settings, adapters, json)
    if step:
        from sandreel.cli.debugger import Stepper

        return Stepper(whole, adapters, json).run(len(logs), 1 if until is None else until)
    if until is not None:
        return _until(logs, until, speed, adapters, json)
    reports = _play(logs, None, speed, adapters, json)
    reports += (recompute.replay(one, adapters) for one in with_members(logs)[len(logs) :])
    return _verdict(reports, logs, json)


def _play(
    logs: list[Path], until: int | None, speed: float | None, adapters: Sequence[Agent], quiet: bool
) -> list[recompute.Replay]:
    reports = []
    for number, log in enumerate(logs, 1):
        if len(logs) > 1 and not quiet:
            out(f"Log {number} of {len(logs)}:")
        with closing(Timeline(speed)) as timeline:
            see, last = None if quiet else timeline.see, until if number == len(logs) else None
            reports.append(recompute.replay(log, adapters, see, until=last))
    return reports


def _until(
    logs: list[Path], seq: int, speed: float | None, adapters: Sequence[Agent], json: bool
) -> int:
    record, states = position(logs[-1], seq, adapters)
    reports = _play(logs, seq, speed, adapters, json)
    diverged = _first_diverged(reports)
    if json:
        verdict = {"ok": not diverged, "divergence": diverged and diverged.divergence}
        print_json({**verdict, "seq": seq, "event": record.as_dict(), "states": states})
    else:
        out("\n".join(["", event_line(record), *state_lines(states)]))
        if diverged and diverged.divergence:
            _tell_divergence(diverged.divergence, diverged.log)
        _tell_unchecked(reports)
    return FAILED if diverged else 0


def _first_diverged(reports: list[recompute.Replay]) -> recompute.Replay | None:
    return next((report for report in reports if report.divergence), None)


def _verdict(reports: list[recompute.Replay], named: list[Path], json: bool) -> int:
    diverged = _first_diverged(reports)
    total = {
        key: sum(getattr(report, key) for report in reports)
        for key in ("events", "decisions", "unchecked")
    }
    finished = reports[len(named) - 1].finished
    if json:
        from sandreel.api.fleets.result import result_of

        verdict = {"ok": not diverged, "divergence": diverged and diverged.divergence}
        result = None if diverged else result_of(named[-1]).as_dict()
        print_json({**verdict, **total, "finished": finished, "result": result, "logs": reports})
    elif diverged and diverged.divergence:
        _tell_divergence(diverged.divergence, diverged.log)
    else:
        logs = f" in {count(len(reports), 'log')}" if len(reports) > 1 else ""
        out(
            f"No divergence: {count(total['decisions'], 'decision')} recomputed "
            f"from {count(total['events'], 'event')}{logs}."
        )
        if total["unchecked"] and not _tell_unchecked(reports):
            out(f"{total['unchecked']} unchecked: your own agent's (see --adapter), or unknown.")
        if not finished:
            out("The log is unfinished, and was replayed as far as it goes.")
    return FAILED if diverged else 0


def _tell_unchecked(reports: list[recompute.Replay]) -> bool:
    """Say which logs today's rules could check only in part, and return whether there are any."""
    partial = [report for report in reports if report.note]
    for report in partial:
        out(f"{report.log}: {report.note}" if len(reports) > 1 else f"{report.note}")
    return bool(partial)


def _tell_divergence(first: recompute.Divergence, log: str) -> None:
    if first.note:
        out(first.note)
    what = "decided otherwise"
    if first.field and first.recorded:
        what = f"gave another {'.'.join(map(str, (first.recorded['type'], *first.field)))}"
    out(f"Replay diverged at event {first.seq} of {log}, where the {first.actor} {what}:")
    for side, value in zip(("recorded", "recomputed"), _values_that_differ(first), strict=True):
        out(f"  {side:<11}{value}")


def _what_if(logs: list[Path], pairs: list[str], adapters: Sequence[Agent], json: bool) -> int:
    from sandreel.api.whatif import try_settings

    given: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"--set {pair} has no value; give NAME=VALUE, as in idle-timeout=5.")
        given.setdefault(name, []).append(value)
    found = try_settings(logs, given, adapters)
    ok = not (found.differences or found.divergence)
    for warning in (*found.warnings, *found.unchecked):
        say(f"warning: {warning}")
    changed = ", ".join(f"{name} = {as_typed(value)}" for name, value in found.settings.items())
    if json:
        print_json({"ok": ok, "difference": found.difference, **msgspec.to_builtins(found)})
    elif found.divergence:
        out("The log does not replay under its own settings, so no other can be tried.")
        _tell_divergence(found.divergence, found.diverged_log or "")
    elif ok and found.unchecked:
        out(f"With {changed}, no decision differs as far as the log can be followed.")
    elif ok:
        all_ = count(found.decisions, "decision")
        out(f"With {changed}, no decision would have differed ({all_} compared).")
    else:
        for one in found.differences:
            log = Path(one.log)
            resumed = len(logs) > 1 and log in logs
            where = f"{name_of(log)}, log {logs.index(log) + 1}" if resumed else name_of(log)
            sides = [("from", f"event {one.seq} of {where}: {one.after}"), ("really", one.really)]
            out("\n".join([f"With {changed}, {one.outcome}.", *labelled(list(sides), 8), ""]))
        forks = any(one.actor != "fleet" for one in found.differences)
        remedy = " `sandreel fork` tries it for real." if forks else ""
        out(f"The log cannot tell what would have followed.{remedy}")
    return 0 if ok else FAILED


def _values_that_differ(first: recompute.Divergence) -> list[str]:
    """Each side's value of the field, where a long one is cut down to the place that differs."""
    sides = (first.recorded, first.recomputed)
    if not first.field:
        return [
            str(side.get("type") or side["raised"]) if side else "(no decision)" for side in sides
        ]
    texts = [msgspec.json.encode(_field_of(side, first.field)).decode() for side in sides]
    start = max(0, first_unlike(*texts) - 60)
    return [f"{'…' if start else ''}{brief(text[start:])}" for text in texts]


def _field_of(value: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:  # An event leaves out some fields that have their default.
        value = value[key] if isinstance(key, int) else (value or {}).get(key)
    return value
