"""The script that opens fleets: how to run it again, and which fleets it is to go on with."""

import os
import runpy
import sys
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path

from sandreel.actors.errors import UsageError
from sandreel.events.fleet import FleetSpec, Origin
from sandreel.events.spec import chain_of


@dataclass
class _Script:
    cwd: str
    to_resume: list[FleetSpec] = field(default_factory=list)
    retry_failed: bool = False
    opened: list[str] = field(default_factory=list)


_current = _Script(os.path.abspath("."))


def run_script(
    path: Path,
    argv: Sequence[str],
    cwd: Path,
    resume: Sequence[FleetSpec] = (),
    retry_failed: bool = False,
) -> None:
    """Run it as `python` would."""
    global _current
    before = _current, sys.argv, sys.path[:]
    _current = _Script(str(cwd), list(resume), retry_failed)
    sys.argv = [str(path), *argv]
    sys.path.insert(0, str(path.parent))
    # Its imports must leave no __pycache__ among the user's files.
    sys.dont_write_bytecode = True
    try:
        with chdir(cwd):
            runpy.run_path(str(path), run_name="__main__")
    finally:
        _current, sys.argv, sys.path[:] = before


def fleet_to_resume(name: str) -> str | None:
    recorded = _current.to_resume
    for spec in recorded:
        if spec.name == name:
            recorded.remove(spec)
            return spec.fleet_id
    if recorded:
        raise UsageError(
            f"The script has changed: it opens a fleet {name!r} where it opened "
            f"{recorded[0].name!r}. Change it back, or start afresh with `sandreel start`."
        )
    return None


def retries_failed() -> bool:
    return _current.retry_failed


def origin_of(fleet_id: str) -> Origin:
    main = sys.modules["__main__"]
    script = None if getattr(main, "__spec__", None) else getattr(main, "__file__", None)
    earlier = tuple(_current.opened)
    _current.opened.append(chain_of(fleet_id))
    return Origin(
        cwd=_current.cwd,
        script=script and os.path.join(_current.cwd, script),
        argv=tuple(sys.argv[1:]) if script else (),
        earlier=earlier,
    )
