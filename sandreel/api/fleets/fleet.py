"""A fleet: many runs under one cap and one budget, with a record from which it can be resumed."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload

import msgspec
import trio

from sandreel.actors.agent.adapters.command import command
from sandreel.actors.errors import UsageError
from sandreel.actors.git.repository import Repository
from sandreel.actors.runner import Runner
from sandreel.api.fleets.calls import Calls, Slot, never_started
from sandreel.api.fleets.matching import fingerprint, fingerprint_of, name_for
from sandreel.api.fleets.recording import Recording
from sandreel.api.fleets.result import FleetResult, fleet_result
from sandreel.api.fleets.task_book import TaskBook
from sandreel.api.launch.execute import Ended, execute, start_for_result
from sandreel.api.launch.prepare import Place
from sandreel.api.result import Result, RunError, checked
from sandreel.api.settings.choices import Output, Supervision
from sandreel.api.settings.config import Config
from sandreel.api.settings.options import RunOptions
from sandreel.api.settings.request import Options, Request, make_request
from sandreel.api.settings.strategies import Merge, PullRequest, Strategy
from sandreel.api.warm import ExecResult, Execute, Keeper, WarmSandbox, hold
from sandreel.events.spec import DEFAULT_SIGNAL, Budget, Hook
from sandreel.events.values import Failure
from sandreel.replay.logs.finding import chain
from sandreel.replay.logs.status import standing

T = TypeVar("T")
Item = TypeVar("Item")

_place_held: ContextVar[tuple["Fleet", trio.StrictFIFOLock] | None] = ContextVar(
    "place", default=None
)
"""Inside a warm sandbox's block: its fleet, and the turn to use its place for another run."""


class Fleet:
    def __init__(
        self, repository: Repository, config: Config, calls: Calls | Recording, cwd: Any
    ) -> None:
        self._repository, self._config, self._calls, self._cwd = repository, config, calls, cwd
        bus = calls.shell.bus if isinstance(calls, Calls) else None
        self._tasks = TaskBook(calls.log.parent.parent, bus)

    @property
    def id(self) -> str:
        return self.log.parent.name

    @property
    def log(self) -> Path:
        return self._calls.log

    @property
    def replaying(self) -> bool:
        """Whether calls are answered from the log. The script should then change nothing itself."""
        return isinstance(self._calls, Recording)

    @property
    def result(self) -> FleetResult:
        """The result of the fleet and of each of its runs, once it has ended."""
        if not self._calls.is_over:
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

    def _runs_on_host(self, *commands: str) -> None:
        """From now on, the scripts that these name are protected in the fleet's runs."""
        if isinstance(self._calls, Calls):
            self._calls.host_commands += commands

    async def land(
        self,
        branch: str,
        *,
        name: str | None = None,
        strategy: Merge | PullRequest | None = None,
        hooks: Sequence[Hook | str] | None = None,
        allow_protected: bool | str | Sequence[str] | None = None,
    ) -> Result[None]:
        """Land a branch through the merge queue and the check, as a run with no agent.

        With a `PullRequest`, here or in config.toml, the branch is pushed and proposed instead.
        It takes no place, and goes ahead when the dollars or tokens are used up.
        """
        options = {
            "name": name or f"land {branch}",
            "agent": command(f"echo '{DEFAULT_SIGNAL}'"),
            "prompt": f"Land {branch}.",
            "completion_signal": DEFAULT_SIGNAL,
            "max_iterations": 1,
            "strategy": self._landing(branch.removeprefix("refs/heads/"), strategy),
            "budget": Budget(),
            "supervision": Supervision(),
            "collect": (),
            "allow_protected": allow_protected,
            # Only a check would need what the hooks install.
            "hooks": hooks if hooks is not None or self._config.given.get("check") else (),
        }
        request = make_request(self._repository, options, config=self._config)
        request = replace(request, only_lands=True)
        if isinstance(request.strategy, PullRequest) and not request.strategy.open:
            rules = msgspec.structs.replace(request.rules, check=None)  # Nothing is proposed yet.
            request = replace(request, rules=rules, hooks=())
        ended = await self._calls.run(request, _alone(request), slot=False, spends=False)
        return checked(Result.of(ended.outcome, ended.log))

    def _landing(self, branch: str, given: Strategy | None) -> Strategy:
        wanted = given or self._config.make_strategy()
        if not isinstance(wanted, PullRequest):
            return Merge(base=f"refs/heads/{branch}")
        earlier = self._calls.unpublished.get(branch, ()) if isinstance(self._calls, Calls) else ()
        return replace(wanted, branch=branch, push=True, _reports=tuple(earlier))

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

        arguments = msgspec.to_builtins(
            args, enc_hook=_describe, str_keys=True, order="deterministic"
        )
        return await self._calls.step(name, fingerprint("step", arguments), do)

    def open_sandbox(
        self, **options: Unpack[RunOptions]
    ) -> AbstractAsyncContextManager[WarmSandbox]:
        """Like `sandreel.open_sandbox`. It takes one of the fleet's places while it is open."""
        return self._open_sandbox(self._here(options))

    @asynccontextmanager
    async def _open_sandbox(self, options: Options) -> AsyncIterator[WarmSandbox]:
        request = make_request(self._repository, options, mode="hold", config=self._config)
        calls = self._calls
        if isinstance(calls, Recording):
            async with calls.sandbox(request) as (key, ended):
                box = WarmSandbox(ended, request, options, _FleetKeeper(self, calls, key))
                try:
                    yield box
                finally:
                    await box._close(land=False)
            return
        calls.learn_secrets(request)
        async with _sandbox(self, calls, request, options, self._slot()) as box:
            live = isinstance(box._holder, Runner)
            outer = _place_held.set((self, trio.StrictFIFOLock()) if live else _place_held.get())
            try:
                yield box
            finally:
                _place_held.reset(outer)

    def _slot(self) -> Slot:
        """To wait for a second place while holding one could be for ever."""
        held = _place_held.get()
        return held[1] if held and held[0] is self else True

    def _here(self, options: Options) -> dict[str, Any]:
        if options.get("cwd") is not None:
            raise UsageError("A fleet's runs share its repository; give `cwd` to the fleet.")
        return {**options, "cwd": self._cwd}

    async def _start(self, request: Request) -> Ended:
        return await self._calls.run(request, _alone(request), slot=self._slot())


def _alone(request: Request) -> Execute:
    return lambda place, started: execute(request, place, None, started)


@asynccontextmanager
async def _sandbox(
    fleet: Fleet, calls: Calls, request: Request, options: Options, slot: Slot
) -> AsyncIterator[WarmSandbox]:
    asked, holders = fingerprint_of(request), list[Runner]()
    name = name_for("sandbox", request, asked)
    with calls.open("sandbox", name, asked, slot=slot, spends=True) as opened:
        keeper = _FleetKeeper(fleet, calls, opened.call.key)
        if opened.record and opened.record.status == "finished":
            # All that was done in it is on record, so it is not opened again.
            log = chain(fleet.log.parent.parent, opened.record.run_id or "")[-1]
            box = WarmSandbox(Ended(standing(log)[1], log, None, None), request, options, keeper)
            yield box
            await box._close(land=False)
            return
        refusal, well = await opened.admission(), False

        def started(holder: Runner) -> None:
            holders.append(holder)
            opened.ticket.spends = False  # Its runs do, so a gentle halt is for them alone.
            calls.shell.follow(opened.ticket, holder.bus)

        try:
            if not refusal:
                place = await calls.place_of(opened)
                assert isinstance(place, Place)
                async with hold(request, options, place, keeper, started) as box:
                    yield box
                    well = True
        except UsageError as error:
            if holders:
                raise
            refusal = Failure("usage", str(error))
            opened.call = msgspec.structs.replace(opened.call, error=refusal)
        finally:
            for holder in holders:
                opened.note(holder.outcome, holder.bus.hash)
                if opened.call.status == "finished" and not well:  # Its last commits did not land.
                    opened.call = msgspec.structs.replace(opened.call, status=None)
        if refusal:
            ended = never_started(opened.call, request, refusal, calls.log)
            checked(Result.of(ended.outcome, ended.log))


def _describe(argument: object) -> str:
    # Most objects' repr holds their address, which would differ on resume.
    return str(argument) if isinstance(argument, PathLike) else type(argument).__name__


@dataclass
class _FleetKeeper(Keeper):
    fleet: Fleet
    calls: Calls | Recording
    key: str

    async def run(self, request: Request, execute: Execute) -> Ended:
        return await self.calls.run(request, execute, slot=False, within=self.key)

    async def run_outside(self, request: Request) -> Ended:
        return await self.fleet._start(request)

    async def exec(self, script: str, do: Callable[[], Awaitable[ExecResult]]) -> ExecResult:
        asked = fingerprint("exec", script)
        value = await self.calls.step(f"exec-{asked[:8]}", asked, do, self.key)
        return msgspec.convert(value, ExecResult)
