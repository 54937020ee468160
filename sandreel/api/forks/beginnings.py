"""Find in a run's logs how its workspace stood when an iteration began."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sandreel.actors.errors import UsageError
from sandreel.events.life import IterationEnded, IterationStarted, RunStarted
from sandreel.events.reader import LogReader
from sandreel.events.spec import ForkPoint, RunSpec, chain_of
from sandreel.events.values import Checkpoint
from sandreel.events.workspace import SaveRequested, WorkSaved, WorkspaceRestored
from sandreel.replay.logs.finding import chain, name_of, opening_of


@dataclass(frozen=True)
class Beginning:
    log: Path
    spec: RunSpec
    point: ForkPoint
    state: Checkpoint
    only_set_up: bool
    """The state is `spec.git.base` and what the hooks made of it, and nothing else."""


def find_beginning(logs: list[Path], iteration: int | None) -> Beginning:
    """By default the last iteration's. Of one that began again on resume, the later."""
    name, spec = name_of(logs[-1]), opening_of(logs[-1]).spec
    if not isinstance(spec, RunSpec) or spec.mode == "hold":
        kind = "warm sandbox" if isinstance(spec, RunSpec) else "fleet"
        raise UsageError(f"{name} is a {kind}; fork one of its runs, which `sandreel ls` lists.")
    if spec.rerun:
        raise UsageError(f"{name} is a re-run; fork its original, {spec.rerun.run_id}.")
    # A borrowed workspace was set up by the warm sandbox.
    lender = chain(logs[-1].parent.parent, spec.owner or "") if spec.borrowed else []
    baselines = list(spec.forked_from.baselines if spec.forked_from else ())
    found = [
        beginning
        for log in (*(log for log in lender if log.parent.name == spec.owner), *logs)
        for beginning in _beginnings(log, baselines)
        if log in logs
    ]
    if not found:
        raise UsageError(f"{name} ended before it had a workspace; start a new run instead.")
    for beginning in reversed(found):
        if iteration in (None, beginning.point.iteration):
            return beginning
    most = max(beginning.point.iteration for beginning in found)
    choice = f"from 1 to {most}" if most > 1 else "1"
    raise UsageError(f"{name} has no iteration {iteration}; give --iteration {choice}.")


def _beginnings(log: Path, baselines: list[str]) -> Iterator[Beginning]:
    """Adds the snapshots of what set-up made to `baselines`."""
    reader = LogReader(log)
    records = iter(reader)
    first = next(records).event
    if not isinstance(first, RunStarted):
        raise UsageError(f"{log} is not the log of a run.")
    spec, is_baseline = first.spec, False
    state = spec.start or Checkpoint(spec.git.base)
    only_set_up = not (spec.start or spec.borrowed or spec.git.in_place)
    done = spec.progress.iterations
    fault = done[-1].error if done else spec.forked_from and spec.forked_from.failed_check

    ignored = spec.forked_from.ignored if spec.forked_from else None
    ignored = spec.progress.last.ignored if spec.progress.last else ignored
    saved_ignored = ignored

    def beginning(iteration: int) -> Beginning:
        point = ForkPoint(
            run_id=spec.run_id,
            hash=reader.hash,
            seq=reader.count,
            iteration=iteration,
            baselines=tuple(baselines),
            failed_check=fault if fault and fault.kind == "check" else None,
            ignored=ignored,
        )
        return Beginning(log, spec, point, state, only_set_up)

    if spec.run_id == chain_of(spec.run_id) and not spec.borrowed:
        yield beginning(1)  # For a run that failed in its set-up.
    for record in records:
        match event := record.event:
            case SaveRequested():
                is_baseline = event.baseline
            case WorkSaved(work):
                state = Checkpoint(work.head, work.snapshot)
                saved_ignored = saved_ignored if is_baseline else work.ignored
                baselines += [work.snapshot] if is_baseline else []
            case WorkspaceRestored():
                state, only_set_up = event.checkpoint, False
            case IterationEnded():
                state, only_set_up, fault = event.checkpoint, False, event.iteration.error
                ignored = saved_ignored
            case IterationStarted(iteration, attempt=1):
                yield beginning(iteration)
