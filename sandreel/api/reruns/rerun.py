"""`rerun`: one run, several, or a fleet's."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Unpack

import trio

from sandreel.actors.errors import SandreelError, UsageError
from sandreel.actors.git.repository import Repository, printable
from sandreel.actors.runner import Runner
from sandreel.api.launch.asyncio_bridge import also_under_asyncio
from sandreel.api.launch.execute import Ended, execute
from sandreel.api.reruns.planning import Wanted, plan
from sandreel.api.reruns.result import Rerun, Reruns
from sandreel.api.settings import validation
from sandreel.api.settings.options import RunOptions
from sandreel.api.settings.request import find_repository
from sandreel.events.base import Event, Record
from sandreel.events.reader import LogError
from sandreel.events.rerun import RerunJudged, RerunSpec, RerunVerdict
from sandreel.events.spec import RunSpec, chain_of
from sandreel.events.values import Failure
from sandreel.replay.logs.finding import (
    name_of,
    opening_of,
    or_its_original,
    with_earlier,
    with_members,
)
from sandreel.replay.logs.ids import OBJECT_ID
from sandreel.replay.lookup import resolve

Run = str | PathLike[str]
MOST_PATHS = 100


@also_under_asyncio
async def rerun(
    run: Run | Sequence[Run] = "last",
    /,
    *,
    iteration: int | None = None,
    until: int | None = None,
    shell: bool = False,
    trust: bool = False,
    max_parallel: int = 1,
    **options: Unpack[RunOptions],
) -> Any:
    """Run the agent and its tools again, with the model's answers taken from the record.

    It needs no key, calls no model and lands nothing. `options` change the recorded ones.
    Returns a `Rerun`, or for a fleet or a list of runs `Reruns`. It raises `UsageError` if a
    single run cannot be re-run, and never for what the re-run shows.
    """
    for name, number in (("iteration", iteration), ("until", until)):
        if number is not None:
            validation.typed(number, int, f"`{name}`")
    several = not isinstance(run, str | PathLike)
    names = [fspath(run)] if isinstance(run, str | PathLike) else [fspath(one) for one in run]
    changes = {key: value for key, value in options.items() if value is not None}
    wanted = Wanted(iteration=iteration, until=until, trust=trust, shell=shell, changes=changes)
    return await start_reruns(names, wanted, max_parallel, several)


async def start_reruns(
    names: list[str], wanted: Wanted, max_parallel: int = 1, several: bool = False
) -> Rerun | Reruns:
    validation.at_least("max_parallel", validation.typed(max_parallel, int, "`max_parallel`"), 1)
    repository = await find_repository(wanted.changes)
    cwd = Path(wanted.changes.get("cwd", ".")).absolute()
    named = [with_earlier(resolve(name, cwd)) for name in names]
    chains = list({logs[-1]: logs for one in named for logs in _runs_in(one)}.values())
    if not chains:
        raise UsageError("There is no run with an agent to re-run.")
    if not several and len(named) == 1 and not _has_members(named[0]):
        return await _rerun(repository, chains[0], wanted)
    if wanted.until is not None or wanted.shell:
        raise UsageError("--until and --shell stop inside one run; name that run.")
    results, slots = dict[int, Rerun](), trio.Semaphore(max_parallel)

    async def rerun_one(number: int, logs: list[Path]) -> None:
        try:
            results[number] = await _rerun(repository, logs, wanted)
        except (SandreelError, LogError) as error:
            results[number] = Rerun(original=name_of(logs[-1]), error=Failure("usage", str(error)))
        finally:
            slots.release()

    try:
        async with trio.open_nursery() as nursery:
            for number, logs in enumerate(chains):
                await slots.acquire()
                nursery.start_soon(rerun_one, number, logs)
    except* KeyboardInterrupt:
        raise KeyboardInterrupt from None
    return Reruns([results[number] for number in sorted(results)])


def _has_members(logs: list[Path]) -> bool:
    spec = opening_of(logs[0]).spec
    return not isinstance(spec, RunSpec) or spec.mode == "hold"


def _runs_in(logs: list[Path]) -> list[list[Path]]:
    """A fleet or a warm sandbox stands for its runs, and a re-run for its original."""
    if not _has_members(logs):
        return [or_its_original(logs)]
    chains: dict[str, list[Path]] = {}
    for log in with_members(logs):
        spec = opening_of(log).spec
        if isinstance(spec, RunSpec) and spec.mode != "hold" and not spec.only_lands:
            chains.setdefault(chain_of(spec.run_id), []).append(log)
    return list(chains.values())


async def _rerun(repository: Repository, logs: list[Path], wanted: Wanted) -> Rerun:
    request, place = await plan(repository, logs, wanted)
    verdicts = [RerunVerdict()]
    assert request.rerun

    def note(record: Record[Event]) -> None:
        if isinstance(record.event, RerunJudged):
            verdicts.append(record.event.verdict)

    def watch(runner: Runner) -> None:
        runner.bus.observers.append(note)

    ended = await execute(request, place, started=watch)
    if ended.interrupted:
        raise KeyboardInterrupt
    verdict = verdicts[-1]
    return Rerun(
        original=name_of(logs[-1]),
        name=opening_of(logs[-1]).spec.name,
        run_id=ended.outcome.run_id,
        log=ended.log,
        source=request.rerun.source,
        verdict=verdict,
        paths=await _paths(repository, verdict),
        not_repeated=_not_repeated(request.rerun),
        error=_own_fault(ended, verdict),
        saved_ref=ended.outcome.saved_ref,
        warnings=ended.outcome.warnings,
    )


def _own_fault(ended: Ended, verdict: RerunVerdict) -> Failure | None:
    """Such as a hook's failure. How the agent ended is in the verdict instead."""
    error, done = ended.outcome.error, ended.outcome.iterations
    is_the_agents = error and done and done[-1].error and done[-1].error.kind == error.kind
    is_a_check = error and error.kind == "check"
    is_whole = verdict.same_outcome is not None or verdict.stopped_at or is_a_check
    return None if is_the_agents and is_whole else error


def _not_repeated(spec: RerunSpec) -> Failure | None:
    last = spec.starts[-1]
    own = last.ending.failure
    if last.cut_off:
        return own
    return spec.failure if spec.failure and not (own and own.kind == spec.failure.kind) else None


async def _paths(repository: Repository, verdict: RerunVerdict) -> tuple[str, ...]:
    then, now = verdict.recorded.files or "", verdict.again.files if verdict.again else None
    if not (now and now != then and OBJECT_ID.fullmatch(then)):
        return ()
    if (await repository.run("cat-file", "-t", then, accept=(1, 128))).text != "tree":
        return ()  # It came in an archive without its commits.
    changes = await repository.changes(then, now)
    return tuple(printable(change.path) for change in changes[:MOST_PATHS])
