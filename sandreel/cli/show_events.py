"""`sandreel show` and `events`. They need no git, engine or network."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import known_names
from sandreel.actors.watch import brief
from sandreel.cli.terminal import FAILED, inert_json, one_line, out, print_json, say, write
from sandreel.events.base import Event, Record
from sandreel.events.catalog import EVENT_TYPES
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import RunSpec
from sandreel.events.writer import has_writer
from sandreel.replay.logs.finding import opening_of
from sandreel.replay.lookup import resolve
from sandreel.replay.prompts import prompts_of
from sandreel.replay.wording import count, quoted, type_of


def show(
    run: str = "last",
    /,
    *,
    prompt: int | None = None,
    attempt: int | None = None,
    json: bool = False,
) -> int:
    """Show the status of a run or fleet, or a prompt that its agent got.

    Parameters
    ----------
    run
        An id or its prefix, `last`, or the path of a log or an archive.
    prompt
        Print the prompt of this iteration: to a file or a pipe, byte for byte.
    attempt
        Which of that iteration's prompts, if it had several. By default the last.
    json
        Print the result as JSON.
    """
    logs = resolve(run, Path.cwd())
    if prompt is not None:
        _show_prompt(logs, prompt, attempt, json)
    elif attempt is not None:
        raise UsageError("--attempt chooses among an iteration's prompts; give --prompt N too.")
    else:
        return _show_result(logs[-1], json)
    return 0


def _show_result(log: Path, json: bool) -> int:
    from sandreel.api.fleets.result import FleetResult, result_of
    from sandreel.cli.report import describe

    result = result_of(log)
    if json:
        print_json(result.as_dict())
    else:
        out(describe(result))
    if not (json or isinstance(result, FleetResult)) and result.text.strip():
        out("The agent's last words:")
        out("\n".join(quoted(result.text.strip().split("\n")[-10:])))
    return FAILED if str(result.status) == "damaged" else 0


def _show_prompt(logs: list[Path], iteration: int, attempt: int | None, json: bool) -> None:
    spec = opening_of(logs[0]).spec
    if not isinstance(spec, RunSpec) or spec.mode == "hold":
        raise UsageError(
            "Only a run has prompts; `sandreel ls` lists the runs that belong to this."
        )
    found, others = [], set()
    for prompt in prompts_of(logs):
        others.add(prompt.iteration)
        if prompt.iteration == iteration:
            found.append(prompt)
        elif found:
            break
    if not found:
        some = f"the last that did is {max(others)}" if others else "none did"
        raise UsageError(f"Iteration {iteration} did not get as far as a prompt; {some}.")
    if attempt is not None and not 1 <= attempt <= len(found):
        had = count(len(found), "prompt")
        raise UsageError(f"Iteration {iteration} had {had}; give an --attempt from 1 to that.")
    chosen = found[(attempt or 0) - 1]
    if attempt is None and len(found) > 1:
        say(f"This is the last of {len(found)} prompts; --attempt chooses another.")
    if json:
        print_json(chosen)
    elif sys.stdout.isatty():
        out(chosen.text.removesuffix("\n"))
    else:
        write(chosen.text.encode())


def events(
    run: str = "last", /, *, follow: bool = False, type: list[str] | None = None, json: bool = False
) -> int:
    """Print a log's events, a line each.

    Parameters
    ----------
    run
        An id or its prefix, `last`, or the path of a log or an archive.
    follow
        Keep printing until the run ends.
    type
        Only events of this type. May be repeated.
    json
        Print a JSON array of the events, as they are in the log.
    """
    known_names(type or (), list(EVENT_TYPES), "event type")
    opened = False
    try:
        for record, line in _records(resolve(run, Path.cwd()), follow):
            event = record.event
            name = type_of(event)
            if type and name not in type:
                continue
            if json:
                write((b",\n" if opened else b"[\n") + inert_json(line.rstrip()))
                opened = True
            else:
                fields = msgspec.json.encode(event).partition(b",")[2][:-1][:800]
                cause = f"<-{record.cause}" if record.cause else ""
                head = f"{record.seq:>5} {record.clock:9.3f} {record.actor:<10} {cause:<7} {name}"
                out(f"{head} {brief(one_line(fields.decode(errors='ignore')))}".rstrip())
        status = 0
    except LogError as error:
        say(f"sandreel: {error}")
        status = FAILED
    if json:
        write(b"\n]\n" if opened else b"[]\n")
    return status


def _records(logs: list[Path], follow: bool) -> Iterator[tuple[Record[Event], bytes]]:
    for log in logs:
        reader, growing = LogReader(log), True
        while growing:
            growing = follow and has_writer(log)  # Asked first, so that the last lines are read.
            for record in reader:
                yield record, reader.line
            if growing:
                time.sleep(0.1)
