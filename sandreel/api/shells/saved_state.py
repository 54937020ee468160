"""Find in a run's logs the work that it saved, at its end or in one iteration."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from sandreel.actors.errors import UsageError
from sandreel.api.forks.beginnings import Beginning
from sandreel.events.life import IterationStarted, RunEnded, RunStarted
from sandreel.events.reader import LogReader
from sandreel.events.shells import ShellWorkSaved
from sandreel.events.spec import ForkPoint, RunSpec
from sandreel.events.values import Checkpoint
from sandreel.events.workspace import SaveRequested, WorkSaved
from sandreel.replay.logs.finding import chain, name_of


@dataclass(frozen=True)
class Saved:
    found: Beginning
    """Its `point.iteration` is the one that saved it, or 0 before any did."""
    ended: RunEnded | None


def find_saved(logs: list[Path], spec: RunSpec, iteration: int | None) -> Saved:
    """An iteration that saved nothing left the files as the one before it did."""
    baselines = list(spec.forked_from.baselines if spec.forked_from else ())
    if spec.borrowed:  # Its workspace was set up by the warm sandbox.
        for log in chain(logs[-1].parent.parent, spec.owner or ""):
            baselines += _baselines(log) if log.parent.name == spec.owner else ()
    found, ended, current = None, None, 0
    for log in logs:
        reader, is_baseline, ended = LogReader(log), False, None
        for record in reader:
            state, saved = None, None
            match event := record.event:
                case RunStarted(spec=spec) if not found:
                    state = spec.start or Checkpoint(spec.git.base)
                case IterationStarted():
                    current = event.iteration
                case SaveRequested():
                    is_baseline = event.baseline
                case WorkSaved(work) if is_baseline:
                    baselines.append(work.snapshot)
                    # In place, that is the user's own uncommitted files, which no hook makes again.
                    saved = work if spec.git.in_place and not current else None
                case WorkSaved(work):
                    saved = work
                case ShellWorkSaved(work) if iteration is None:
                    saved = work
                case RunEnded():
                    ended = event
            state = Checkpoint(saved.head, saved.snapshot) if saved else state
            if state and (iteration is None or current <= iteration):
                point = ForkPoint(
                    run_id=log.parent.name,
                    hash=reader.hash,
                    seq=record.seq,
                    iteration=current,
                    ignored=saved.ignored if saved and not is_baseline else None,
                )
                found = log, point, state
    if iteration is not None and not 0 <= iteration <= current:
        raise UsageError(
            f"{name_of(logs[-1])} has no iteration {iteration}; give --iteration "
            f"{f'from 1 to {current}, or ' * (current > 1)}{'1, or ' * (current == 1)}"
            "0 for the files before the agent began."
        )
    assert found
    log, point, state = found
    point = replace(point, baselines=tuple(baselines))
    return Saved(Beginning(log, spec, point, state, only_set_up=False), ended)


def _baselines(log: Path) -> list[str]:
    found, is_baseline = [], False
    for record in LogReader(log):
        match record.event:
            case SaveRequested(baseline=baseline):
                is_baseline = baseline
            case WorkSaved(work) if is_baseline:
                found.append(work.snapshot)
    return found
