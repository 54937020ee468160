"""What the runs of one `trio.run` share. trio's locks and limiters must not outlive their loop."""

from collections.abc import Callable
from typing import TypeVar

import trio

T = TypeVar("T")


def per_loop(make: Callable[[], T]) -> Callable[[], T]:
    """A function that gives this loop's own value, made on first use."""
    variable = trio.lowlevel.RunVar[T]("per loop")

    def get() -> T:
        try:
            return variable.get()
        except LookupError:
            variable.set(value := make())
            return value

    return get
