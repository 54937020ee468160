"""A warm sandbox: several runs and commands, one after another, in one workspace.

It is a run in mode `hold`, with a log of its own. Each run in it borrows its site.
"""

import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import Any, TypeVar, Unpack, overload

import msgspec
import trio

from sandreel.actors.agent.adapters import FACTORIES
from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.job import programs_of
from sandreel.actors.runner import Runner
from sandreel.api.launch.asyncio_bridge import require_trio
from sandreel.api.launch.execute import (
    Ended,
    ended_of,
    execute,
    observers_of,
    start_alone,
    start_for_result,
    with_last_hash,
)
from sandreel.api.launch.interrupts import on_interrupt
from sandreel.api.launch.nursery import plain_nursery
from sandreel.api.launch.prepare import Place, prepared
from sandreel.api.result import Result, checked
from sandreel.api.settings import validation
from sandreel.api.settings.choices import Output
from sandreel.api.settings.options import RunOptions, SiteOptions, TaskOptions
from sandreel.api.settings.request import Options, Request, find_repository, make_request
from sandreel.api.settings.strategies import PullRequest
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandExited, CommandOutput, CommandTimedOut
from sandreel.events.life import (
    AbortRequested,
    CloseRequested,
    ExecCancelled,
    ExecRequested,
    RunEnded,
    RunJoined,
    RunLeft,
    SandboxHeld,
)
from sandreel.events.outcome import Handover
from sandreel.events.spec import Budget

T = TypeVar("T")
EXEC_TAIL = 16 << 20


class ExecResult(msgspec.Struct, frozen=True):
    """`exit_code` is None after a timeout. Each text is at most the last 16 MiB, masked."""

    exit_code: int | None
    stdout: str
    stderr: str
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


Execute = Callable[[Place, Callable[[Runner], None]], Awaitable[Ended]]


class Keeper:
    """Starts what a warm sandbox is asked for. A fleet's also records it, for a resume."""

    async def run(self, request: Request, execute: Execute) -> Ended:
        return await execute(Place(), lambda _: None)

    async def run_outside(self, request: Request) -> Ended:
        return await start_alone(request)

    async def exec(self, script: str, do: Callable[[], Awaitable[ExecResult]]) -> ExecResult:
        return await do()


class _Exec:
    def __init__(self, command: str) -> None:
        self.command, self.done = command, trio.Event()
        self.output = {"stdout": bytearray(), "stderr": bytearray()}
        self.timed_out = False
        self.exited: CommandExited | None = None

    def see(self, record: Record[Event]) -> None:
        match record.event:
            case CommandOutput(self.command, stream) as output:
                self.output[stream] += output.data
                del self.output[stream][:-EXEC_TAIL]
            case CommandTimedOut(self.command):
                self.timed_out = True
            case CommandExited(self.command) as exited:
                self.exited = exited
                self.done.set()
            case RunEnded():
                self.done.set()


def _site_of(request: Request) -> tuple[object, ...]:
    return request.sandbox, request.strategy, request.hooks, request.copy


class WarmSandbox:
    def __init__(
        self, holder: Runner | Ended, request: Request, options: Options, keeper: Keeper
    ) -> None:
        """`holder` is the recorded end of one that a resumed fleet need not open again."""
        self._holder, self._request, self._keeper = holder, request, keeper
        self._options = {key: value for key, value in options.items() if key != "name"}
        self._turn = trio.StrictFIFOLock()
        self._execs = 0
        self._landed: tuple[str, ...] = ()
        self._heads: tuple[str, ...] = ()
        self._handover: Handover | None = None
        self._closed = False
        self._spoiled: str | None = None
        if isinstance(holder, Ended):
            self.id, self.log, self.branch = (
                holder.outcome.run_id,
                holder.log,
                holder.outcome.branch,
            )
        else:
            spec = holder.job.spec
            self.id, self.log, self.branch = spec.run_id, holder.bus.path, spec.git.branch

    @property
    def result(self) -> Result[None]:
        """The sandbox's own result, once it has closed."""
        if isinstance(self._holder, Ended):
            return Result.of(self._holder.outcome, self.log)
        if not self._holder.bus.ended.is_set():
            raise UsageError("The sandbox is still open; read `result` after its block.")
        return Result.of(ended_of(self._holder).outcome, self.log)

    def _live(self) -> Runner:
        if isinstance(self._holder, Ended):
            raise UsageError(
                f"The script has changed: it asks more of the sandbox {self.id}, which had closed. "
                "Give the sandbox another name, or start a new fleet."
            )
        return self._holder

    @overload
    async def run(self, *, output: Output[T], **options: Unpack[TaskOptions]) -> Result[T]: ...
    @overload
    async def run(self, **options: Unpack[TaskOptions]) -> Result[None]: ...
    async def run(self, *, output: Output[Any] | None = None, **options: Any) -> Result[Any]:
        """Like `sandreel.run`. The options of `open_sandbox` are its defaults."""
        for name in options.keys() & SiteOptions.__annotations__.keys():
            raise UsageError(f"`{name}` is fixed while a sandbox is open; give it to open_sandbox.")
        self._require_open()
        merged = self._options | {key: value for key, value in options.items() if value is not None}
        merged["env"] = {**(self._options.get("env") or {}), **(options.get("env") or {})}
        request = make_request(self._request.repository, merged, output)
        return checked(await start_for_result(self._start, request, merged))

    async def exec(self, command: str, *, timeout: float = 600, root: bool = False) -> ExecResult:
        """Run a shell command in the workspace's root. A non-zero exit is a result, no error."""
        validation.shell_text("command", command)
        validation.positive("timeout", timeout)
        return await self._keeper.exec(command, lambda: self._exec(command, float(timeout), root))

    def _require_open(self) -> None:
        if self._closed or (isinstance(self._holder, Runner) and self._holder.bus.ended.is_set()):
            raise UsageError("This sandbox is closed; use it inside its `async with` block.")
        if self._spoiled:
            raise UsageError(f"This sandbox holds unsaved work of {self._spoiled}; open another.")

    async def _start(self, request: Request) -> Ended:
        own = self._request.strategy
        if isinstance(own, PullRequest) and not self._closed:
            same = request.strategy == replace(own, branch=self.branch)
            request = replace(request, strategy=own) if same else request
        # A conversation may go on after the sandbox has closed, or in another kind of place.
        if self._closed or _site_of(request) != _site_of(self._request):
            return await self._keeper.run_outside(request)

        async def borrow(place: Place, started: Callable[[Runner], None]) -> Ended:
            holder, runners = self._live(), []
            bus = holder.bus

            def join(runner: Runner) -> None:
                runners.append(runner)
                bus.post("user", RunJoined(place.run_id))
                started(runner)

            async with self._turn:
                self._require_open()
                place = replace(place, owner=self.id, lender=holder.job, landed_heads=self._heads)
                place = replace(place, landed=self._landed, handover=self._handover)
                try:
                    return await execute(request, place, holder.site, join)
                finally:
                    for runner in runners:
                        outcome = runner.outcome
                        self._handover = outcome.handover or self._handover
                        if (head := outcome.landed_head) and head not in self._heads:
                            self._heads += (head,)
                        left = RunLeft(
                            place.run_id, outcome.status, runner.bus.hash, self._handover, head
                        )
                        bus.post("user", left)
                        self._spoiled = place.run_id if outcome.workspace else None

        ended = await self._keeper.run(request, borrow)
        outcome = ended.outcome
        if outcome.branch == self.branch:
            self._landed += outcome.commits
        elif not outcome.error:  # Only its leftovers are held.
            self._landed += tuple(commit for one in outcome.iterations for commit in one.commits)
        if ended.interrupted:
            await trio.lowlevel.checkpoint()  # Ctrl-C has cancelled the block as well.
        return ended

    async def _exec(self, script: str, timeout: float, root: bool) -> ExecResult:
        bus = self._live().bus
        async with self._turn:
            self._require_open()
            if self._handover and self._handover.lost:
                raise SandboxError("The sandbox was lost; the next run starts a new one.")
            self._execs += 1
            running = _Exec(f"exec-{self._execs}")
            bus.observers.append(running.see)
            bus.post("user", ExecRequested(running.command, script, timeout, root))
            try:
                await running.done.wait()
            finally:
                if not running.done.is_set():
                    bus.post("user", ExecCancelled(running.command))
                    with trio.CancelScope(shield=True):
                        await running.done.wait()
                bus.observers.remove(running.see)
        await trio.lowlevel.checkpoint()
        if running.exited is None or running.exited.lost:
            raise SandboxError((running.exited and running.exited.lost) or "The sandbox is gone.")
        stdout, stderr = (data.decode(errors="replace") for data in running.output.values())
        code = None if running.timed_out else running.exited.exit_code
        return ExecResult(code, stdout, stderr, running.timed_out)

    async def _close(self, land: bool) -> None:
        with trio.CancelScope(shield=True):
            async with self._turn:
                self._closed = True
        if isinstance(self._holder, Runner):
            self._holder.bus.post("user", CloseRequested(land and not self._spoiled))


@asynccontextmanager
async def hold(
    request: Request,
    options: Options,
    place: Place,
    keeper: Keeper,
    started: Callable[[Runner], None] = lambda _: None,
) -> AsyncIterator[WarmSandbox]:
    # Budgets and `collect` are the runs'. No agent is needed until a run names one.
    own = replace(
        request,
        agents=request.agents if options.get("agent") else (),
        rules=msgspec.structs.replace(request.rules, budget=Budget()),
        collect=(),
    )
    async with prepared(own, place) as job:
        installed = filter(shutil.which, programs_of(tuple(make() for make in FACTORIES.values())))
        job = replace(job, programs=tuple(dict.fromkeys((*job.programs, *installed))))
        body, ready = trio.CancelScope(), trio.Event()

        def follow(record: Record[Event]) -> None:
            if isinstance(record.event, SandboxHeld | RunEnded):
                ready.set()
            if isinstance(record.event, AbortRequested):
                body.cancel()

        holder = Runner(job, [follow, *observers_of(own, place)])
        started(holder)
        box, well = WarmSandbox(holder, request, options, keeper), False
        with on_interrupt(holder.bus.stop) as interruption:
            async with plain_nursery() as nursery:
                nursery.start_soon(holder.run)
                try:
                    with trio.CancelScope(shield=True):
                        await ready.wait()
                    if not holder.bus.ended.is_set():
                        with body:
                            yield box
                            well = True
                finally:
                    await box._close(land=well)
        await with_last_hash(ended_of(holder), job.spec.git)
    if interruption.happened and not place.owner:
        raise KeyboardInterrupt
    checked(box.result)


def open_sandbox(**options: Unpack[RunOptions]) -> AbstractAsyncContextManager[WarmSandbox]:
    """Open a sandbox and run its hooks once, for several runs and commands on one branch."""
    return _open_sandbox(options)


@asynccontextmanager
async def _open_sandbox(options: Options) -> AsyncIterator[WarmSandbox]:
    require_trio("open_sandbox")
    request = make_request(await find_repository(options), options, mode="hold")
    async with hold(request, options, Place(), Keeper()) as box:
        yield box
