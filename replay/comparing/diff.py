"""Where two runs part, or two fleets.

Commit ids differ between any two runs, so work is compared by its files. Time and cost are shown
side by side, and are no difference in themselves.
"""

from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.watch import brief
from sandreel.events.fleet import Call
from sandreel.events.spec import RunSpec, chain_of
from sandreel.events.values import Failure, Usage
from sandreel.replay.comparing.iterations import IterationProfile, Profile
from sandreel.replay.logs.finding import with_earlier
from sandreel.replay.logs.status import fleet_standing, standing
from sandreel.replay.logs.verdict import Verdict
from sandreel.replay.lookup import Logs, logs_of
from sandreel.replay.wording import count, first_unlike, some_of, with_cause

MOST_LINES = 20
_OF_ANY_FORK = ("git.strategy", "git.base_branch", "base commit", "branch")
_WINDOW = 200
"""Lines of each text that are matched up. That takes time with their square, or worse."""


class Side(msgspec.Struct, frozen=True, kw_only=True):
    """One of the two, in all. `commits` are those that landed.

    `laps` has the seconds and usage of each iteration, by number.
    """

    id: str
    status: str
    error: Failure | None
    seconds: float
    usage: Usage
    commits: tuple[str, ...] = ()
    tool_calls: int = 0
    laps: dict[int, tuple[float, Usage]] = {}


class Change(msgspec.Struct, frozen=True):
    """One thing that differs. `where` is "settings", an iteration, or a fleet's call.

    A text that differs is given as `lines` of a unified diff, and not as `a` and `b`.
    """

    where: str
    what: str
    a: Any = None
    b: Any = None
    lines: tuple[str, ...] = ()


class Diff(msgspec.Struct, frozen=True, kw_only=True):
    """`changes` are in what was done, in order. So the first of them is where the two part.

    If one is a fork of the other, its first iteration is set against the one that it began from,
    and `shift` is how many iterations b's numbers are behind a's.
    """

    a: Side
    b: Side
    same: bool
    shift: int
    settings: list[Change]
    changes: list[Change]


def diff(a: Logs, b: Logs) -> Diff:
    """Compare two runs, or two fleets."""
    logs = [with_earlier(logs_of(run)) for run in (a, b)]
    one, other = map(Profile, logs)
    if isinstance(one.spec, RunSpec) != isinstance(other.spec, RunSpec):
        raise UsageError("One is a run and the other a fleet; give two of a kind.")
    forks = _forked_at(other, one), _forked_at(one, other)
    shift = max(forks[0] - 1, 0) - max(forks[1] - 1, 0)
    if isinstance(one.spec, RunSpec):
        left, right = _run(one, logs[0][-1]), _run(other, logs[1][-1])
        changes = list(_iterations(one, other, shift))
    else:
        (left, mine), (right, theirs) = _fleet(one, logs[0][-1]), _fleet(other, logs[1][-1])
        changes = list(_calls(mine, theirs))
    changes += _unlike(
        "the end", "outcome", *(with_cause(s.status, s.error) for s in (left, right))
    )
    mine_set, theirs_set = one.settings, other.settings
    settings = [
        change
        for name in mine_set | theirs_set
        if not (any(forks) and name in _OF_ANY_FORK)
        for change in _unlike("settings", name, mine_set.get(name), theirs_set.get(name))
    ]
    same = not (settings or changes)
    return Diff(a=left, b=right, same=same, shift=shift, settings=settings, changes=changes)


def _forked_at(fork: Profile, parent: Profile) -> int:
    """The parent's iteration from which the fork began, or 0 if it is no fork of that run."""
    if not (isinstance(fork.spec, RunSpec) and isinstance(parent.spec, RunSpec)):
        return 0
    point = fork.spec.forked_from
    if point and chain_of(point.run_id) == chain_of(parent.spec.run_id):
        return point.iteration
    return 0


def _run(profile: Profile, log: Path) -> Side:
    (status, outcome), damage = standing(log), Verdict(log).damage
    return Side(
        id=chain_of(outcome.run_id),
        status="damaged" if damage else status,
        error=damage or outcome.error,
        seconds=round(profile.seconds, 3),
        usage=outcome.usage,
        commits=tuple(profile.landed),
        tool_calls=sum(len(iteration.calls) for iteration in profile.iterations.values()),
        laps={
            number: (round(one.seconds, 3), one.ended.usage if one.ended else Usage())
            for number, one in profile.iterations.items()
        },
    )


def _fleet(profile: Profile, log: Path) -> tuple[Side, dict[str, Call]]:
    (status, tally), damage = fleet_standing(log), Verdict(log).damage
    side = Side(
        id=chain_of(tally.spec.fleet_id),
        status="damaged" if damage else status,
        error=damage or (tally.ended.error if tally.ended else None),
        seconds=round(profile.seconds, 3),
        usage=tally.usage,
    )
    return side, dict(sorted(tally.calls.items(), key=lambda item: item[1].number))


def _calls(a: dict[str, Call], b: dict[str, Call]) -> Iterator[Change]:
    for key in a | b:
        one, other = a.get(key), b.get(key)
        ends = [
            call and with_cause(call.status or "no result", call.error) for call in (one, other)
        ]
        found = _unlike(key, "outcome", *(end or "not called" for end in ends))
        if one and other:
            found += _unlike(key, "request", one.request[:10], other.request[:10])
            found += _unlike(key, "value", one.value, other.value)
            if found and one.run_id and other.run_id:
                found.append(Change(key, "run", chain_of(one.run_id), chain_of(other.run_id)))
        yield from found


def _iterations(a: Profile, b: Profile, shift: int) -> Iterator[Change]:
    for number in sorted({*a.iterations, *(number + shift for number in b.iterations)}):
        if min(number, number - shift) < 1:  # The fork took it over.
            continue
        where = f"iteration {number}" + (f" ({number - shift} of b)" if shift else "")
        one, other = a.iterations.get(number), b.iterations.get(number - shift)
        if one and other:
            yield from _iteration(where, one, other)
        else:
            yield Change(where, "end", _end(one), _end(other))


def _iteration(where: str, a: IterationProfile, b: IterationProfile) -> Iterator[Change]:
    yield from _unlike(where, "prompt", a.prompt, b.prompt)
    for number, (one, other) in enumerate(zip_longest(a.calls, b.calls), 1):
        if one != other:
            yield Change(where, f"tool call {number}", one, other)
            break
    yield from _unlike(where, "tool calls", len(a.calls), len(b.calls))
    yield from _unlike(where, "attempts", len(a.attempts), len(b.attempts))
    if (a.work and a.work.files) != (b.work and b.work.files):
        yield Change(where, "files", _files(a), _files(b))
    commits = [side.ended.commits if side.ended else () for side in (a, b)]
    if len(commits[0]) != len(commits[1]):
        mine, theirs = ([commit[:10] for commit in one] for one in commits)
        yield Change(where, "commits", mine, theirs)
    yield from _unlike(where, "end", _end(a), _end(b))


def _files(iteration: IterationProfile) -> str:
    if iteration.work is None:
        return "none saved"
    paths = sorted({*iteration.work.paths, *iteration.work.edited})
    changed = f", changing {some_of(paths, 8)}" if paths else ""
    return f"snapshot {iteration.work.snapshot[:10]}{changed}"


def _end(iteration: IterationProfile | None) -> str:
    if iteration is None or iteration.ended is None:
        return "unfinished" if iteration else "not run"
    if iteration.ended.error:
        return f"failed ({iteration.ended.error.kind})"
    return f"signal {iteration.ended.signal}" if iteration.ended.signal else "no signal"


def _unlike(where: str, what: str, a: Any, b: Any) -> list[Change]:
    if a == b or (a in (None, (), []) and b in (None, (), [])):
        return []
    texts = isinstance(a, str) and isinstance(b, str)
    if texts and ("\n" in a + b or len(a + b) > 200):
        return [Change(where, what, lines=_text_diff(a, b))]
    return [Change(where, what, a, b)]


def _text_diff(a: str, b: str) -> tuple[str, ...]:
    """From just before the first difference, even if that is deep in a long line."""
    old, new = a.split("\n"), b.split("\n")
    first = first_unlike(old, new)
    if first < min(len(old), len(new)) and (column := first_unlike(old[first], new[first])) > 100:
        old[first], new[first] = (f"…{lines[first][column - 40 :]}" for lines in (old, new))
    start = max(0, first - 1)
    found = unified_diff(old[start : start + _WINDOW], new[start : start + _WINDOW], n=1)
    lines = ["…" if line[0] == "@" else brief(line, 160) for line in islice(found, 3, None)]
    more = [f"… and at least {count(len(lines) - MOST_LINES, 'line')} more"]
    return (f"from line {start + 1}", *lines[:MOST_LINES], *(more if lines[MOST_LINES:] else ()))
