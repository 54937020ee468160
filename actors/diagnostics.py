"""Sandreel's own diagnostics, on stderr. They are not the event log."""

import logging
import os
import sys
from pathlib import Path
from typing import Any


def diagnostics(log: Path, actor: str) -> Any:
    """A logger bound to a run and an actor. `SANDREEL_DEBUG=1` adds tracebacks of our own bugs."""
    import structlog  # Slow to import, and most runs have nothing to say.

    level = logging.DEBUG if os.environ.get("SANDREEL_DEBUG") else logging.WARNING
    # Wrapped by hand, so that the calling program's own structlog settings stay as they are.
    return structlog.wrap_logger(
        structlog.PrintLogger(sys.stderr),
        processors=[structlog.processors.add_log_level, structlog.processors.LogfmtRenderer()],
        wrapper_class=structlog.make_filtering_bound_logger(level),
    ).bind(run=log.parent.name, actor=actor)
