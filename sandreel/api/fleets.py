"""A fleet: many runs under one cap and one budget, with a record from which it can be resumed."""

import inspect
import secrets as random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload

import msgspec
import trio

from sandreel.actors.conductor import Conductor
from sandreel.actors.effects import first_cause
from sandreel.actors.errors import SandreelError, UsageError
from sandreel.actors.fleet.machine import FleetMachine
from sandreel.actors.fleet.shell import FleetShell
from sandreel.actors.folders import new_id, runs_folder
from sandreel.actors.runtime import Observer, open_bus
from sandreel.actors.sandbox.git.repository import Repository
from sandreel.api import checks, scripts
from sandreel.api.blocks import plain_nursery
from sandreel.api.calls import ACTOR, Calls, fingerprint, fingerprint_of
from sandreel.api.choices import Output
from sandreel.api.config import Config, read_config
from sandreel.api.environment import gather, read_secrets_again
from sandreel.api.fleet_result import FleetResult, fleet_result
from sandreel.api.interrupts import on_interrupt
from sandreel.api.launch import Ended, execute, start_for_result
from sandreel.api.options import RunOptions
from sandreel.api.prepare import Place
from sandreel.api.request import Options, Request, find_repository, make_request
from sandreel.api.result import Result, RunError, checked
from sandreel.api.resuming import refuse_if_running
from sandreel.api.warm import ExecResult, Execute, Keeper, WarmSandbox, hold
from sandreel.api.watchers import current_watchers
from sandreel.events.base import FORMAT, VERSION
from sandreel.events.fleet import FleetParent, FleetSpec, FleetStarted, Origin, ScriptEnded
from sandreel.events.reader import LogReader
from sandreel.events.secrets import Secrets
from sandreel.events.spec import Budget
from sandreel.events.values import Failure
from sandreel.replay.catalog import chain, next_id
from sandreel.replay.fleets import FleetTally

T = TypeVar("T")
Item = TypeVar("Item")
DEFAULT_PARALLEL = 4


class FleetStopped(SandreelError):
    """The fleet was stopped from outside, or could not write its log. `result` has its runs."""

    def __init__(self, result: FleetResult) -> None:
        super().__init__(result.error.message if result.error else result.status)
        self.result = result


class Fleet:
    def __init__(self, repository: Repository, config: Config, calls: Calls, cwd: Any) -> None:
        self._repository, self._config, self._calls, self._cwd = repository, config, calls, cwd
        self._bus = calls.shell.bus

    @property
    def id(self) -> str:
        return self._bus.path.parent.name

    @property
    def log(self) -> Path:
        return self._bus.path

    @property
    def result(self) -> FleetResult:
        """The result of the fleet and of each of its runs, once it has ended."""
        if not self._bus.ended.is_set():
            raise UsageError("The fleet is still running; read `result` after its block.")
        return fleet_result(self.log)

    @overload
    async def run(self, *, output: Output[T], **options: Unpack[RunOptions]) -> Result[T]: ...
    @overload
    async def run(self, **options: Unpack[RunOptions]) -> Result[None]: ...
    async def run(self, *, output: Output[Any] | None = None, **options: Any) -> Result[Any]:
        """Like `sandreel.run`, once there is room. On resume, a finished run is recalled."""
        options = self._here(options)
        request = make_request(self._repository, options, output, config=self._config)
        return checked(await start_for_result(self._start, request, options))

    async def map(
        self, task: Callable[[Item], Awaitable[T]], items: Iterable[Item]
    ) -> list[T | Result[Any]]:
        """Await `task(item)` for all items side by side, and return every outcome, in order.

        Where a task raises a `RunError`, its outcome is the failed result. Any other exception is
        raised once the other tasks have ended.
        """
        outcomes: dict[int, T | Result[Any]] = {}
        errors: list[Exception] = []

        async def one(index: int, item: Item) -> None:
            try:
                outcomes[index] = await task(item)
            except RunError as error:
                outcomes[index] = error.result
            except Exception as error:
                errors.append(error)

        async with trio.open_nursery() as nursery:
            for index, item in enumerate(list(items)):
                nursery.start_soon(one, index, item)
                await trio.lowlevel.checkpoint()  # So that they queue in the order given.
        if errors:
            raise errors[0]
        return [outcomes[index] for index in sorted(outcomes)]

    async def step(self, name: str, action: Callable[..., Any], *args: Any) -> Any:
        """Do something of the script's own, and record what it returns, as JSON.

        On resume a recorded step is not done again. One that a crash cut short is.
        A plain function runs in a thread.
        """

        async def do() -> Any:
            if inspect.iscoroutinefunction(action):
                return await action(*args)
            returned = await trio.to_thread.run_sync(action, *args)
            return await returned if inspect.isawaitable(returned) else returned

        arguments = msgspec.to_builtins(args, enc_hook=_describe)
        return await self._calls.step(name, fingerprint("step", arguments), do)

    def open_sandbox(
        self, **options: Unpack[RunOptions]
    ) -> AbstractAsyncContextManager[WarmSandbox]:
        """Like `sandreel.open_sandbox`. It takes one of the fleet's places while it is open."""
        return self._open_sandbox(self._here(options))

    @asynccontextmanager
    async def _open_sandbox(self, options: Options) -> AsyncIterator[WarmSandbox]:
        calls = self._calls
        request = make_request(self._repository, options, mode="hold", config=self._config)
        asked = fingerprint_of(request)
        holders: list[Conductor] = []
        with calls.open("sandbox", request.name or f"sandbox-{asked[:8]}", asked, True) as opened:
            refusal = await opened.admission()
            try:
                if not refusal:
                    place = await calls.place_of(opened)
                    assert isinstance(place, Place)
                    keeper = _FleetKeeper(self, calls, opened.call.key)
                    async with hold(request, options, place, keeper, holders.append) as box:
                        yield box
            except UsageError as error:
                if holders:
                    raise
                refusal = Failure("usage", str(error))
                opened.call = msgspec.structs.replace(opened.call, error=refusal)
            finally:
                for holder in holders:
                    opened.note(holder.outcome, holder.bus.hash)
            if refusal:
                ended = calls.never_started(opened, request, refusal)
                checked(Result.of(ended.outcome, ended.log))

    def _here(self, options: Options) -> dict[str, Any]:
        if options.get("cwd") is not None:
            raise UsageError("A fleet's runs share its repository; give `cwd` to the fleet.")
        return {**options, "cwd": self._cwd}

    async def _start(self, request: Request) -> Ended:
        return await self._calls.run(
            request, lambda place, started: execute(request, place, None, started)
        )


def _describe(argument: object) -> str:
    # Most objects' repr holds their address, which would differ on resume.
    return str(argument) if isinstance(argument, PathLike) else type(argument).__name__


@dataclass
class _FleetKeeper(Keeper):
    fleet: Fleet
    calls: Calls
    key: str

    async def run(self, request: Request, execute: Execute) -> Ended:
        return await self.calls.run(request, execute, within=self.key)

    async def run_outside(self, request: Request, closed: bool) -> Ended:
        if closed:
            return await self.fleet._start(request)
        # Waiting for a second place while holding one could wait for ever.
        return await self.run(
            request, lambda place, started: execute(request, place, None, started)
        )

    async def exec(self, script: str, do: Callable[[], Awaitable[ExecResult]]) -> ExecResult:
        asked = fingerprint("exec", script)
        value = await self.calls.step(f"{self.key}/exec-{asked[:8]}", asked, do)
        return msgspec.convert(value, ExecResult)


@asynccontextmanager
async def fleet(
    name: str,
    *,
    max_parallel: int | None = None,
    budget: Budget | None = None,
    cwd: str | PathLike[str] | None = None,
    resume: str | None = None,
    on_event: Observer | None = None,
) -> AsyncIterator[Fleet]:
    """Open a fleet. With `resume`, go on with the fleet of that id, as `sandreel resume` does."""
    repository = await find_repository({"cwd": cwd})
    config = read_config(repository.root)
    resume = resume or scripts.fleet_to_resume(name)
    opening = open_fleet(repository, config, name, max_parallel, budget, resume, cwd, on_event)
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
    cwd: Any = None,
    on_event: Observer | None = None,
    table: dict[str, Any] | None = None,
) -> AsyncIterator[Fleet]:
    root = repository.root
    if max_parallel is None:
        max_parallel = DEFAULT_PARALLEL if config.max_parallel is None else config.max_parallel
    checks.at_least("max_parallel", checks.typed(max_parallel, int, "`max_parallel`"), 1)
    budget = checks.typed(budget or config.fleet_budget, Budget, "`budget`")
    checks.check_budget(budget)
    fleet_id, parent, earlier = new_id(), None, None
    if resume:
        fleet_id, parent, earlier = await _take_up(root, resume)
    secrets = _secrets(root, config, earlier)
    spec = FleetSpec(
        fleet_id=fleet_id,
        name=checks.typed(name, str, "the fleet's name"),
        repository=str(root),
        branch=secrets.unmask_value(earlier.branch)
        if earlier
        else await repository.current_branch(),
        max_parallel=max_parallel,
        budget=budget,
        origin=Origin(cwd=str(root), table=table) if table else scripts.origin_of(fleet_id),
        secrets=secrets.names,
        nonce=secrets.nonce,
        parent=parent,
    )
    bus = open_bus(root, fleet_id, FleetStarted(FORMAT, VERSION, spec), secrets)
    machine, shell = FleetMachine(secrets.mask_value(spec)), FleetShell(bus)
    bus.observers += [watcher(bus.path) for watcher in current_watchers()]
    bus.observers += filter(None, [on_event])
    bus.begin([machine])
    opened = Fleet(repository, config, Calls(root, spec, shell), cwd)

    async def keep() -> None:
        with trio.CancelScope(shield=True):
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(bus.drive, machine, shell.carry_out)
                    nursery.start_soon(shell.hand_over)
                    nursery.start_soon(bus.tend)
                    await bus.ended.wait()
                    nursery.cancel_scope.cancel()
            finally:
                await bus.close()

    with on_interrupt(bus.stop) as interruption:
        async with plain_nursery() as nursery:
            nursery.start_soon(keep)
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


async def _take_up(root: Path, fleet_id: str) -> tuple[str, FleetParent, FleetSpec]:
    logs = chain(runs_folder(root), fleet_id)
    if not logs:
        raise UsageError(f"There is no fleet {fleet_id!r}; `sandreel ls` lists the fleets.")
    refuse_if_running(logs[-1])
    reader = LogReader(logs[-1])
    tally = await trio.to_thread.run_sync(FleetTally.read, reader)
    parent = FleetParent(
        fleet_id=tally.spec.fleet_id,
        hash=reader.hash,
        calls=tuple(tally.calls.values()),
        seconds=tally.seconds,
    )
    return next_id(logs), parent, tally.spec


def _secrets(root: Path, config: Config, earlier: FleetSpec | None) -> Secrets:
    env: Mapping[str, str] = config.env or {}
    values = gather(root, [config.make_agent()], None, env, config.plain_env or ()).secrets
    if earlier:
        again = {**values, **env}
        values = read_secrets_again(root, earlier.secrets, again) | values
    return Secrets(values, earlier.nonce if earlier else random.token_hex(4))
