"""Open a fleet, new or resumed, and see its log through to the end."""

import secrets as random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import trio

from sandreel.actors.errors import UsageError, first_cause
from sandreel.actors.fleet.machine import FleetMachine
from sandreel.actors.fleet.shell import FleetShell
from sandreel.actors.folders import new_id, runs_folder
from sandreel.actors.git.repository import Repository
from sandreel.actors.queue.machine import QueueMachine
from sandreel.actors.runtime import Observer, open_bus
from sandreel.api.fleets import scripts
from sandreel.api.fleets.calls import ACTOR, Calls
from sandreel.api.fleets.fleet import Fleet
from sandreel.api.fleets.notifier import Notifier
from sandreel.api.fleets.replaying import replay_fleet
from sandreel.api.fleets.result import FleetStopped
from sandreel.api.launch.asyncio_bridge import require_trio
from sandreel.api.launch.identity import this_user
from sandreel.api.launch.interrupts import on_interrupt
from sandreel.api.launch.nursery import plain_nursery
from sandreel.api.launch.resume import has_been_told, refuse_if_running
from sandreel.api.launch.watchers import current_watchers, remember_secrets
from sandreel.api.result import RunError
from sandreel.api.settings import validation
from sandreel.api.settings.config import Config, read_config
from sandreel.api.settings.environment import gather, read_secrets_again
from sandreel.api.settings.request import find_repository, make_request
from sandreel.events.base import FORMAT, REVISION, VERSION
from sandreel.events.fleet import (
    DEFAULT_PARALLEL,
    FleetParent,
    FleetSpec,
    FleetStarted,
    Origin,
    ScriptEnded,
)
from sandreel.events.reader import LogError, LogReader
from sandreel.events.secrets import Secrets
from sandreel.events.spec import Budget
from sandreel.events.tally import Tally
from sandreel.events.values import Failure
from sandreel.replay.logs.finding import chain, next_id
from sandreel.replay.logs.fleet_tally import FleetTally


@asynccontextmanager
async def fleet(
    name: str,
    *,
    max_parallel: int | None = None,
    max_checks: int | None = None,
    budget: Budget | None = None,
    cwd: str | PathLike[str] | None = None,
    resume: str | None = None,
    retry_failed: bool = False,
    replay: str | PathLike[str] | None = None,
    on_event: Observer | None = None,
) -> AsyncIterator[Fleet]:
    """Open a fleet. With `resume`, go on with the fleet of that id, as `sandreel resume` does.

    With `replay`, every call is answered from that fleet's log, and nothing is run.
    """
    require_trio("fleet")
    if log := scripts.log_to_replay(name, replay, Path(cwd or ".").absolute()):
        async with replay_fleet(log, cwd) as opened:
            yield opened
        return
    repository = await find_repository({"cwd": cwd})
    config = read_config(repository.root)
    resume = resume or scripts.fleet_to_resume(name)
    opening = open_fleet(
        repository,
        config,
        name,
        max_parallel,
        budget,
        resume,
        retry_failed or scripts.retries_failed(),
        cwd,
        on_event,
        max_checks=max_checks,
    )
    async with opening as opened:
        yield opened


@asynccontextmanager
async def open_fleet(
    repository: Repository,
    config: Config,
    name: str,
    max_parallel: int | None = None,
    budget: Budget | None = None,
    resume: str | None = None,
    retry_failed: bool = False,
    cwd: Any = None,
    on_event: Observer | None = None,
    table: dict[str, Any] | None = None,
    max_checks: int | None = None,
) -> AsyncIterator[Fleet]:
    scripts.refuse_if_replaying()
    root = repository.root
    if max_parallel is None:
        max_parallel = config.given.get("max_parallel", DEFAULT_PARALLEL)
    max_parallel = validation.typed(max_parallel, int, "`max_parallel`")
    budget = validation.typed(budget or config.fleet_budget, Budget, "`budget`")
    if max_checks is None:
        max_checks = config.given.get("max_checks")
    if max_checks is not None:
        max_checks = validation.typed(max_checks, int, "`max_checks`")
    given = SimpleNamespace(max_parallel=max_parallel, max_checks=max_checks, budget=budget)
    validation.check_bounds(FleetSpec, given)
    validation.check_observer(on_event)
    fleet_id, parent, earlier = new_id(), None, None
    if resume:
        fleet_id, parent, earlier = await _take_up(root, resume, retry_failed)
    secrets = _secrets(repository, config, earlier)
    spec = FleetSpec(
        fleet_id=fleet_id,
        name=validation.typed(name, str, "the fleet's name"),
        repository=str(root),
        branch=secrets.unmask_value(earlier.branch)
        if earlier
        else await repository.current_branch(),
        max_parallel=max_parallel,
        max_checks=max_checks,
        budget=budget,
        origin=Origin(cwd=str(root), table=table) if table else scripts.origin_of(fleet_id),
        secrets=secrets.names,
        nonce=secrets.nonce,
        parent=parent,
        retry_failed=retry_failed,
        started_by=this_user(),
    )
    bus = open_bus(root, fleet_id, FleetStarted(FORMAT, VERSION, spec, REVISION), secrets)
    machine, queue = FleetMachine(secrets.mask_value(spec)), QueueMachine(spec)
    shell = FleetShell(bus, machine.allowance)
    bus.observers += [watcher(bus.path) for watcher in current_watchers()]
    bus.observers += filter(None, [on_event])
    notifier = Notifier(config.notify, spec, secrets) if config.notify else None
    bus.observers += [notifier.see] if notifier else []
    bus.begin([machine, queue])
    opened = Fleet(repository, config, Calls(root, spec, shell), cwd)
    if config.notify:
        opened._runs_on_host(config.notify)

    async def keep() -> None:
        with trio.CancelScope(shield=True):
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(bus.drive, machine, shell.carry_out)
                    nursery.start_soon(bus.drive, queue, shell.queue.carry_out)
                    nursery.start_soon(shell.hand_over)
                    nursery.start_soon(bus.tend)
                    await bus.ended.wait()
                    nursery.cancel_scope.cancel()
            finally:
                await bus.close()
                if notifier:
                    notifier.close()

    with on_interrupt(bus.stop) as interruption:
        async with plain_nursery() as nursery:
            nursery.start_soon(keep)
            if notifier:
                nursery.start_soon(notifier.run)
            failure = None
            try:
                with shell.body:
                    yield opened
                    await shell.idle()
            except BaseException as error:
                cause = first_cause(error)
                if isinstance(cause, trio.Cancelled | KeyboardInterrupt):
                    bus.stop("The task that held the fleet was cancelled.")
                elif isinstance(cause, SystemExit):
                    failure = Failure("exit", str(cause.code)) if cause.code else None
                else:
                    failure = Failure("script", f"{type(cause).__name__}: {cause}")
                if not (shell.body.cancel_called and isinstance(cause, RunError)):
                    raise
            finally:
                bus.post(ACTOR, ScriptEnded(failure))
    if interruption.happened:
        raise KeyboardInterrupt
    if shell.body.cancel_called:
        raise FleetStopped(opened.result)


async def _take_up(
    root: Path, fleet_id: str, retry_failed: bool
) -> tuple[str, FleetParent, FleetSpec]:
    logs = chain(runs_folder(root), fleet_id)
    if not logs:
        raise UsageError(f"There is no fleet {fleet_id!r}; `sandreel ls` lists the fleets.")
    refuse_if_running(logs[-1])
    reader = LogReader(logs[-1])
    tally = await trio.to_thread.run_sync(FleetTally.read, reader)
    parent = FleetParent(
        fleet_id=tally.spec.fleet_id,
        hash=reader.hash,
        calls=tally.record(retry_failed, await trio.to_thread.run_sync(_told, root, tally)),
        seconds=tally.seconds,
    )
    return next_id(logs), parent, tally.spec


def _told(root: Path, fleet: FleetTally) -> set[str]:
    """The failed calls that have a message. A tracker's tasks get theirs in a new fleet."""
    told = set()
    for call in fleet.runs:
        if call.status == "failed" and (logs := chain(runs_folder(root), call.run_id or "")):
            with suppress(LogError):
                run = Tally.read(LogReader(logs[-1]))
                if (fleet.spec.origin.table or not run.spec.task) and has_been_told(root, run):
                    told.add(call.key)
    return told


def _secrets(repository: Repository, config: Config, earlier: FleetSpec | None) -> Secrets:
    root = repository.root
    usual = make_request(repository, {}, mode="hold", config=config)
    values = gather(root, usual.agents, usual.sandbox, usual.env, usual.plain_env).secrets
    if earlier:
        values = read_secrets_again(root, earlier.secrets, values) | values
    remember_secrets(values)
    return Secrets(values, earlier.nonce if earlier else random.token_hex(4))
