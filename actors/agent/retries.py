"""When a CLI's own retries are ended, so that the run can wait, restart or fall back instead."""

from msgspec.structs import replace

from sandreel.actors.agent.protocol import Retrying
from sandreel.events.values import Failure

LONGEST_WAIT = 300
"""A CLI may wait less than this by itself, and so keep its state."""
LONGEST_GUESS = 900
"""A quota whose reset time the CLI keeps to itself is tried again after at most this long."""


def too_long(retry: Retrying, idle_timeout: float, unix_time: float) -> Failure | None:
    """The failure of a CLI that announces a long wait."""
    failure = retry.failure
    until = failure.resets_at or round(unix_time + (retry.seconds or 0), 3)
    if until - unix_time < min(LONGEST_WAIT, idle_timeout):
        return None
    return replace(failure, resets_at=until) if failure.kind == "rate_limit" else failure


def no_further(retry: Retrying, waited: float, unix_time: float) -> Failure:
    """The failure of a CLI that has made no progress since a request failed. It was not idle."""
    failure = retry.failure
    message = f"{failure.message}\nThe agent got no further for {waited:g} s, and was killed."
    if failure.kind != "rate_limit" or failure.resets_at or retry.seconds is not None:
        return replace(failure, message=message)
    message += " It does not tell when the quota comes back, so the time is a guess."
    guess = round(unix_time + min(10 * waited, LONGEST_GUESS), 3)
    return replace(failure, message=message, resets_at=guess)
