"""What the user and the next iteration are told of a signal that did not count."""

from sandreel.events.outcome import NearMiss


def warning(miss: NearMiss, iteration: int) -> str:
    return f"The signal {miss.signal} did not count in iteration {iteration}: {miss.reason}."


def reminder(miss: NearMiss | None) -> str | None:
    """It must not talk an agent into the signal, since the mention may have been only that."""
    if miss is None:
        return None
    return (
        f"In the last iteration the signal {miss.signal} did not count, because {miss.reason}. "
        "If it is true now, write it exactly so, on a line of its own, after your last tool call. "
        "If it is not, go on with the work."
    )
