"""The owner of a sandbox that only tries an image out. It belongs to no run, and lasts moments."""

import os
import re
import time
from collections.abc import Callable

LONGEST_LIFE = 600


def new_owner() -> str:
    return f"check.{int(time.time())}.{os.getpid()}"


def is_left(owner: str, is_dead: Callable[[str], bool], of_this_machine: bool = True) -> bool:
    """Whether a sandbox's owner has died. `is_dead` says that of a run."""
    if not (trial := re.fullmatch(r"check\.(\d+)\.(\d{1,9})", owner)):
        return is_dead(owner)
    if of_this_machine:
        try:
            os.kill(int(trial[2]), 0)  # Signal 0 only asks.
        except OSError as error:
            if isinstance(error, ProcessLookupError):
                return True
    return time.time() - int(trial[1]) > LONGEST_LIFE
