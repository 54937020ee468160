"""The script that opens fleets: how to run it again, and which fleets it resumes or replays."""

import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.git.repository import printable
from sandreel.events.fleet import FleetSpec, Origin
from sandreel.events.reader import LogError
from sandreel.events.spec import chain_of
from sandreel.replay.logs.finding import all_chains, opening_of

REPLAY = "SANDREEL_REPLAY"
"""The variable that names a fleet to replay, for a script that runs without `sandreel start`."""
_in_replay = ContextVar("in_replay", default=False)


class Replay:
    """The fleets of one start of a script, each until the script opens it again."""

    def __init__(self, name: str, cwd: Path) -> None:
        from sandreel.replay.lookup import resolve  # A run starts sooner without the index.

        log = resolve(name, cwd)[-1]
        spec = opening_of(log).spec
        if not isinstance(spec, FleetSpec):
            raise UsageError(f"{name} is not a fleet; `sandreel replay` replays a single run.")
        if spec.origin.table:
            raise UsageError(f"{name} has a task file, and no script; use `sandreel replay`.")
        self.named, self.opened = log, list[Path]()
        self.waiting = {other: spec.name for other, spec in fleets_of_script(log).items()}

    def open(self, name: str) -> Path:
        for log in (log for log, recorded in self.waiting.items() if recorded == name):
            del self.waiting[log]
            self.opened.append(log)
            return log
        recorded = ", ".join(map(repr, self.waiting.values())) or "no more"
        raise UsageError(f"The script opens a fleet {name!r}, but the record has {recorded}.")


def fleets_of_script(log: Path) -> dict[Path, FleetSpec]:
    """This fleet's log, and the last of each that the same start of its script opened, in order."""
    spec = opening_of(log).spec
    assert isinstance(spec, FleetSpec)
    first, found = (*spec.origin.earlier, chain_of(spec.fleet_id))[0], {log: spec}
    # A log that came by itself may lie among anything.
    chains = all_chains(log.parent.parent) if log.parent.name == spec.fleet_id else {}
    for name, logs in chains.items():
        with suppress(LogError):
            other = opening_of(logs[-1]).spec
            if (
                isinstance(other, FleetSpec)
                and log not in logs
                and first in (name, *other.origin.earlier)
            ):
                found[logs[-1]] = other
    return dict(sorted(found.items(), key=lambda pair: len(pair[1].origin.earlier)))


class _Script(msgspec.Struct):
    cwd: str
    to_resume: list[FleetSpec] = msgspec.field(default_factory=list)
    retry_failed: bool = False
    opened: list[str] = msgspec.field(default_factory=list)
    replay: "Replay | None" = None
    only: tuple[str, ...] = ()
    has_backlog: bool = False
    by_command: bool = False


_current = _Script(os.path.abspath("."))


def run_script(
    path: Path,
    argv: Sequence[str],
    cwd: Path,
    resume: Sequence[FleetSpec] = (),
    retry_failed: bool = False,
    replay: Replay | None = None,
    only: Sequence[str] = (),
) -> None:
    """Run it as `python` would."""
    global _current
    before = _current, sys.argv, sys.path[:]
    _current = _Script(
        str(cwd), list(resume), retry_failed, replay=replay, only=tuple(only), by_command=True
    )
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
            f"{recorded[0].name!r}. Change it back, or start over with `sandreel start`."
        )
    return None


def log_to_replay(name: str, given: str | os.PathLike[str] | None, cwd: Path) -> Path | None:
    """The log that is to answer the fleet `name`, if this is a replay."""
    if given is not None:
        replay = Replay(os.fspath(given), cwd)
        replay.waiting = {replay.named: replay.waiting[replay.named]}
        return replay.open(name)
    if not _current.replay and (wanted := os.environ.get(REPLAY)):
        _current.replay = Replay(wanted, cwd)
    return _current.replay.open(name) if _current.replay else None


@contextmanager
def replaying_block() -> Iterator[None]:
    outer = _in_replay.set(True)
    try:
        yield
    finally:
        _in_replay.reset(outer)


def refuse_if_replaying() -> None:
    if _current.replay or _in_replay.get():
        raise UsageError("A run outside the fleet cannot be replayed; use `f.run`.")
    if os.environ.get(REPLAY):
        raise UsageError(f"Nothing is started while {REPLAY} is set; unset it, or use `f.run`.")


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def retries_failed() -> bool:
    return _current.retry_failed


def ends_with_task_list() -> bool:
    """Whether the command that runs the script will list the tasks."""
    return _current.by_command and not _current.replay


def take_only() -> tuple[str, ...]:
    """The tasks that `start --only` names, for the backlog that will keep to them."""
    _current.has_backlog = True
    return _current.only


def refuse_if_only_unheeded() -> None:
    if _current.only and not _current.has_backlog:
        raise UsageError("`--only` picks a backlog's task, but the script has opened no backlog.")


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
        only=_current.only,
    )
