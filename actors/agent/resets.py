"""When a spent quota comes back, for the CLIs that say so only in words."""

import re
from datetime import datetime, timedelta

from msgspec.structs import replace

from sandreel.events.patterns import lazy_pattern
from sandreel.events.values import Failure

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_AT = lazy_pattern(
    rf"try again at (?:({'|'.join(_MONTHS)})\w* (\d\d?)\w*, (\d{{4}}),? )?(\d\d?):(\d\d)\s?([ap])m",
    re.IGNORECASE,
)
_PART = r"(\d{1,9}(?:\.\d+)?) ?(ms|d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
_AFTER = lazy_pattern(
    rf"(resets?|retry|try again) (?:after|in) ~?((?:{_PART}(?![a-z])[ ,]*(?:and )?)+)",
    re.IGNORECASE,
)
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_BRIEF = 60
"""Advice to retry sooner than this is for a passing rate limit, which restarts deal with."""


def with_reset_time(failure: Failure, now: datetime) -> Failure:
    """`now` is when the CLI reported the failure, in the CLI's time zone."""
    if failure.kind != "rate_limit" or failure.resets_at is not None:
        return failure
    reset = _time_of_day(failure.message, now) or _after_a_while(failure.message, now)
    return replace(failure, resets_at=round(reset, 3)) if reset else failure


def _time_of_day(message: str, now: datetime) -> float | None:
    if not (found := _AT.search(message)):
        return None
    month, day, year, hour, minute, half = found.groups()
    try:
        hours = int(hour) % 12 + 12 * (half.lower() == "p")
        reset = now.replace(hour=hours, minute=int(minute), second=0, microsecond=0)
        if month:
            reset = reset.replace(int(year), _MONTHS.index(month.lower()) + 1, int(day))
        elif reset < now - timedelta(minutes=10):
            reset += timedelta(days=1)
    except ValueError:
        return None
    return reset.timestamp() + 60  # The CLI drops the seconds.


def _after_a_while(message: str, now: datetime) -> float | None:
    if not (found := _AFTER.search(message)):
        return None
    parts = re.findall(_PART, found[2].lower())
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in parts if unit != "ms")
    least = 1 if found[1].lower().startswith("reset") else _BRIEF
    return now.timestamp() + seconds if seconds >= least else None
