"""Sandreel's own diagnostics, on stderr. They are not the event log.

`SANDREEL_DEBUG=1`, which `--verbose` sets, adds each call to git, an engine or a lock with its
time, and the tracebacks of our own bugs.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

DEBUG = "SANDREEL_DEBUG"


def diagnostics(log: Path, actor: str) -> Any:
    """A logger bound to a run and an actor."""
    return _logger().bind(run=log.parent.name, actor=actor)


@contextmanager
def timed(kind: str, call: str, **fields: object) -> Iterator[None]:
    """Show how long the block took. Nothing here is masked, so pass no argument or message."""
    began = time.monotonic()
    try:
        yield
    except BaseException as error:
        fields["raised"] = type(error).__name__
        raise
    finally:
        if os.environ.get(DEBUG):
            seconds = round(time.monotonic() - began, 3)
            with suppress(OSError):  # A closed stderr must not fail the call.
                _logger().debug(kind, call=call, seconds=seconds, **fields)


def _logger() -> Any:
    # Slow to import, and most runs have nothing to say.
    import logging

    import structlog

    level = logging.DEBUG if os.environ.get(DEBUG) else logging.WARNING
    # Wrapped by hand, so that the calling program's own structlog settings stay as they are.
    return structlog.wrap_logger(
        structlog.PrintLogger(sys.stderr),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.LogfmtRenderer(key_order=["level", "event"]),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
