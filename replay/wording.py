"""Numbers, times, names and places, as reports give them."""

import os
import shlex
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from pathlib import Path

from sandreel.actors.watch import brief
from sandreel.events.base import Event, UnknownEvent
from sandreel.events.values import Failure, Usage

NO_SIGNAL = Failure("no_signal", "The prompt asked for a completion signal, and none came.")
"""How reports speak of an outcome's `signal_missing`."""
_AGES = 1e12
"""A log from elsewhere may give any time at all."""


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(min(max(0, seconds), _AGES)), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def moment(unix_time: float) -> str:
    try:
        return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%d %H:%M} UTC"
    except (OverflowError, ValueError, OSError):
        return "a time past the calendar"


def local_time(time: datetime) -> str:
    return time.astimezone().isoformat(" ")[:16]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens(usage: Usage) -> str:
    known = usage.input_tokens is not None or usage.output_tokens is not None
    return f"{usage.tokens:,}{'+' * usage.partial}" if known else "-"


def dollars(usage: Usage) -> str:
    """`~` marks an estimate, and `+` a sum that may lack something."""
    cost = usage.cost_usd
    if cost is None:
        return "-"
    digits = 2 if cost >= 0.1 or not cost else 4
    return f"{'~' * usage.estimated}${cost:.{digits}f}{'+' * usage.partial}"


def gist(text: str, length: int = 100) -> str:
    """The start of a text, on one line."""
    return brief(" ".join(text[: 20 * length].split()), length)


def verdict_in(output: str) -> str:
    """Test runners and compilers end with their verdict."""
    return output.strip().rpartition("\n")[2].strip().strip("= ")


def cause_of(failure: Failure) -> str:
    """Its message. Of all that a failed check has printed, only the verdict is kept."""
    said, _, output = failure.message.partition(":\n")
    is_check = failure.kind == "check" and failure.data.keys() == {"exit_code"}
    return f"{said}: {verdict_in(output)}" if is_check and output else failure.message


def as_text(name: str) -> str:
    """A file's name may hold bytes that JSON cannot."""
    return name.encode(errors="replace").decode()


def some_of(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def quoted(lines: Iterable[str], margin: str = "  ") -> list[str]:
    """Someone else's words, set off from ours."""
    return [f"{margin}| {line}" for line in lines]


def with_cause(status: str, error: Failure | None, signal_missing: bool = False) -> str:
    if signal_missing and status == "finished":
        return "finished (no signal)"
    return f"{status} ({error.kind})" if error and status == "failed" else status


def call_of(tool: str, summary: str) -> str:
    return f"{tool}: {summary}" if summary else tool


def type_of(event: Event) -> str:
    return event.name if isinstance(event, UnknownEvent) else type(event).__name__


def first_unlike(a: Sequence[object], b: Sequence[object]) -> int:
    """Where two texts or lists first differ, or 0 if they do not."""
    return next((at for at, pair in enumerate(zip_longest(a, b)) if pair[0] != pair[1]), 0)


def labelled(fields: list[tuple[str, object]], width: int = 9) -> list[str]:
    """An indented line for each field that has a value."""
    return [
        f"  {'' if number else name:<{width}}{line}"
        for name, value in fields
        if value
        for number, line in enumerate(str(value).split("\n"))
    ]


def whereabouts(
    status: str, commits: int, branch: str | None, saved_ref: str | None, workspace: Path | None
) -> str:
    """Where a run's work is, a line for each place."""
    places = []
    if commits or status in ("completed", "finished"):
        places.append(count(commits, "commit") + (f" on {branch}" if branch else ""))
    if saved_ref:
        command = f"git diff HEAD {shlex.quote(saved_ref)}"
        places.append(f"saved under {saved_ref} (see it with `{command}`)")
    if workspace:
        where = "still in" if os.path.exists(workspace) else "it was in"
        places.append(f"{where} the workspace {workspace}")
    nothing = "none saved yet" if status in ("running", "crashed") else "none was made"
    if status == "damaged":
        nothing = "the log cannot tell; `git for-each-ref refs/sandreel` lists all saved work"
    return "\n".join(places) or nothing


def awaited(waits_for: str, run: str | None) -> str:
    """What a run waits for in the merge queue."""
    return {
        "check": f"the check of {gist(run or '')}, which covers its work",
        "own_check": "its own check",
        "ahead": f"{gist(run or '')} to land",
        "max_checks": "another check to end (max_checks)",
        "lock": "another landing on the branch to end",
        "slot": "a slot for its next iteration (max_parallel)",
    }[waits_for]
