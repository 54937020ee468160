"""A fleet's calls: each is announced, waits its turn, and has its end recorded or recalled."""

import dataclasses
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from sandreel.actors.errors import SandreelError, UsageError, first_cause
from sandreel.actors.fleet.shell import FleetShell, Ticket
from sandreel.actors.folders import new_id, runs_folder
from sandreel.actors.queue.shell import QueueLink
from sandreel.actors.runner import Runner
from sandreel.api.fleets.exceptions import record_of
from sandreel.api.fleets.matching import ScriptChanged, fingerprint_of, name_for
from sandreel.api.fleets.task_book import assignment
from sandreel.api.launch.execute import Ended, with_last_hash
from sandreel.api.launch.prepare import Place
from sandreel.api.launch.resume import go_on, take_up
from sandreel.api.launch.resume_point import awaits_a_resume
from sandreel.api.launch.watchers import remember_secrets
from sandreel.api.settings.copied_secrets import copied_secrets
from sandreel.api.settings.environment import gather
from sandreel.api.settings.request import Request
from sandreel.api.settings.strategies import PullRequest
from sandreel.api.warm import Execute
from sandreel.events.agent import UsageReported
from sandreel.events.base import Event, Record
from sandreel.events.fleet import (
    Call,
    CallAdmitted,
    CallEnded,
    CallKind,
    CallMade,
    CallRefused,
    CallSpent,
    FleetSpec,
)
from sandreel.events.life import FleetBudgetNoticed
from sandreel.events.outcome import Outcome, report_of
from sandreel.events.reader import LogError
from sandreel.events.secrets import Secrets
from sandreel.events.spec import Budget
from sandreel.events.values import Failure, Report
from sandreel.replay.logs.finding import chain

ACTOR = "script"
Slot = bool | trio.StrictFIFOLock
"""Whether a call needs one of the fleet's places, or else the turn to use a warm sandbox's."""


def never_started(call: Call, request: Request, failure: Failure, fleet_log: Path) -> Ended:
    outcome = Outcome(
        run_id=call.run_id or "",
        name=request.name,
        status="cancelled" if failure.kind == "cancelled" else "failed",
        usage=call.usage,
        error=failure,
    )
    return Ended(outcome, fleet_log, None, None)


class OpenCall:
    """A call from its announcement to its end."""

    def __init__(self, calls: "Calls", ticket: Ticket, call: Call, slot: Slot) -> None:
        self.ticket = ticket
        self._bus, self._slot = calls.shell.bus, slot
        record = calls.recorded.get(call.key)
        self.record = record if record and record.request == call.request else None
        if self.record:
            call = replace(
                call,
                number=self.record.number,
                run_id=self.record.run_id,
                usage=self.record.usage,
                given_up=self.record.given_up,
                failed_with=self.record.failed_with,
            )
        self.call = call
        self._changed = record is not None and self.record is None
        self._needs_end = self._has_turn = False

    @property
    def recalled(self) -> Call | None:
        return self.record if self.record and self.record.settled else None

    async def admission(self) -> Failure | None:
        """Wait for the call's turn or, if it is recalled, its release. Returns why not."""
        slot, spends = self._slot is True, self.ticket.spends
        if self.call.given_up is not None:
            # Run now, it might land beside what the script chose in its place. A timeout that
            # ended it before does so again within the fleet's age at that time.
            self._bus.post(ACTOR, CallMade(self.call, slot, spends))
            await trio.sleep(self.call.given_up + 2)
            self.call = replace(self.call, given_up=None)
        if isinstance(self._slot, trio.StrictFIFOLock) and not self.recalled:
            await self._slot.acquire()
            self._has_turn = True
        self._bus.post(ACTOR, CallMade(self.call, slot, spends))
        self._needs_end = not (self._changed or self.recalled)
        answer = await self.ticket.answers.receive()
        self._needs_end = isinstance(answer, CallAdmitted)
        if not isinstance(answer, CallRefused):
            return None
        if answer.failure.kind == "script_changed":
            raise ScriptChanged(answer.failure.message)
        return answer.failure

    def spend(self, record: Record[Event]) -> None:
        if isinstance(record.event, UsageReported):
            self.call = replace(self.call, usage=record.event.total)
            self._bus.post(ACTOR, CallSpent(self.call.key, record.event.total))

    def note(self, outcome: Outcome, hash: str | None) -> None:
        self.call = replace(self.call, run_id=outcome.run_id, hash=hash, usage=outcome.usage)
        if outcome.error and outcome.error.kind == "log":  # Its log has no end, so it is resumed.
            self.call = replace(self.call, error=outcome.error)
        else:
            resumable = outcome.error is not None and awaits_a_resume(outcome.error)
            failure = outcome.error if outcome.status == "failed" else None
            self.call = replace(
                self.call, status=outcome.status, resumable=resumable, failed_with=failure
            )
            self.call = replace(self.call, signal_missing=outcome.signal_missing)

    def end(self) -> None:
        if self._has_turn and isinstance(self._slot, trio.StrictFIFOLock):
            self._has_turn = False
            self._slot.release()
        if self._needs_end:
            self._needs_end = False
            self._bus.post(ACTOR, CallEnded(self.call))

    async def release(self) -> None:
        self.end()
        if self.call.settled:
            await self.ticket.answers.receive()
        else:
            await trio.lowlevel.checkpoint()


class Calls:
    def __init__(self, root: Path, spec: FleetSpec, shell: FleetShell) -> None:
        self.host_commands: tuple[str, ...] = ()
        self.unpublished: dict[str, list[Report]] = {}
        """By branch, the runs whose work waits there for a pull request."""
        self.shell, self._root, self._spec = shell, root, spec
        calls = shell.bus.secrets.unmask_value(spec.parent.calls) if spec.parent else ()
        self.recorded = {call.key: call for call in calls}
        self._numbers = count(len(calls))
        self._opening = Secrets(shell.bus.secrets.values, spec.nonce)
        self._recorded_keys = {self._opening.unmask(key): key for key in self.recorded}
        self._age_at_start = spec.parent.seconds if spec.parent else 0

    @property
    def log(self) -> Path:
        return self.shell.bus.path

    @property
    def is_over(self) -> bool:
        return self.shell.bus.ended.is_set()

    @contextmanager
    def open(
        self,
        kind: CallKind,
        name: str,
        request: str,
        *,
        slot: Slot,
        spends: bool,
        within: str | None = None,
    ) -> Iterator[OpenCall]:
        if self.is_over:
            raise UsageError("This fleet has ended; use it inside its `async with` block.")
        call = Call(
            key=self._key_for(name, within),
            kind=kind,
            request=request,
            number=next(self._numbers),
            within=within,
            run_id=None if kind == "step" else new_id(),
            task=task.key if kind == "run" and (task := assignment.get()) else None,
        )
        with self.shell.ticket(call.key, spends) as ticket:
            opened = OpenCall(self, ticket, call, slot)
            try:
                yield opened
            except BaseException as error:
                cancelled = isinstance(first_cause(error), trio.Cancelled)
                by_script = cancelled and not self.shell.body.cancel_called
                if by_script and kind != "step" and not opened.call.settled:
                    age = trio.current_time() - self.shell.bus.epoch + self._age_at_start
                    opened.call = replace(opened.call, given_up=round(age, 3))
                raise
            finally:
                opened.end()

    def _key_for(self, name: str, within: str | None) -> str:
        """Masked once, with the secrets known at the opening, so that it is the same every time."""
        key = self.shell.key_for(f"{self._opening.unmask(within)}/{name}" if within else name)
        return self._recorded_keys.get(key) or self._opening.mask(key)

    def learn_secrets(self, request: Request) -> None:
        """A run's own may turn up in what the script records, or raises."""
        found = gather(self._root, request.agents, request.sandbox, request.env, request.plain_env)
        values = found.secrets | copied_secrets(self._root, request.copy, request.plain_env)
        self.shell.bus.secrets.learn(values)
        remember_secrets(values)

    async def place_of(self, opened: OpenCall) -> Place | Ended:
        """A run that ended just before a crash is found here, though the fleet never heard."""
        spec, run_id = self._spec, opened.call.run_id
        assert run_id
        allowance = partial(self.shell.allowance, opened.call.key)
        place = Place(
            run_id=run_id,
            owner=spec.fleet_id,
            target=spec.branch,
            fleet_budget=spec.budget if opened.ticket.spends else Budget(),
            fleet_allowance=allowance if opened.ticket.spends else FleetBudgetNoticed,
            observers=(opened.spend,),
            host_commands=self.host_commands,
            queue=QueueLink(self.shell.queue, opened.call.key),
        )
        logs = chain(runs_folder(self._root), run_id)
        # A call that has failed and is not recalled is one that stopped the fleet's admissions.
        retry = (spec.retry_failed or bool(opened.call.failed_with)) and not opened.recalled
        listens = not opened.recalled
        return await take_up(self._root, logs, place, retry, listens=listens) if logs else place

    async def run(
        self,
        request: Request,
        execute: Execute,
        *,
        slot: Slot,
        spends: bool = True,
        within: str | None = None,
    ) -> Ended:
        task = assignment.get()

        def for_task(place: Place, started: Callable[[Runner], None]) -> Awaitable[Ended]:
            return execute(
                dataclasses.replace(place, adapt=task.prepare if task else None), started
            )

        ended = await self._run(request, for_task, slot, spends, within)
        if isinstance(request.strategy, PullRequest) and ended.outcome.branch and ended.hash:
            reports = self.unpublished.setdefault(ended.outcome.branch, [])
            if ended.outcome.pull_request:
                reports.clear()
            elif not request.only_lands:
                reports.append(report_of(ended.outcome, ended.hash))
        if task:
            task.learn(ended.outcome)
        return ended

    async def _run(
        self, request: Request, execute: Execute, slot: Slot, spends: bool, within: str | None
    ) -> Ended:
        self.learn_secrets(request)
        asked = fingerprint_of(request)
        name = name_for("run", request, asked)
        with self.open("run", name, asked, slot=slot, spends=spends, within=within) as opened:
            if opened.recalled:
                # Read first: nothing may come between the release and the script.
                ended = await self.place_of(opened)
                if not isinstance(ended, Ended) or ended.hash != opened.recalled.hash:
                    raise UsageError(
                        f"The log of run {opened.recalled.run_id} is gone or changed, so its "
                        "result cannot be reused; restore the log, or start a new fleet."
                    )
                await opened.admission()
                return ended
            if refusal := await opened.admission():
                return never_started(opened.call, request, refusal, self.log)
            try:
                ended = await self._execute(opened, execute)
            except (SandreelError, LogError) as error:
                failure = Failure("usage", self.shell.bus.secrets.mask(str(error)))
                opened.call = replace(opened.call, error=failure)
                return never_started(opened.call, request, failure, self.log)
            opened.note(ended.outcome, ended.hash)
            await opened.release()
            return ended

    async def _execute(self, opened: OpenCall, execute: Execute) -> Ended:
        place = await self.place_of(opened)
        if isinstance(place, Ended):
            return await with_last_hash(place)
        runners = []

        def started(runner: Runner) -> None:
            runners.append(runner)
            self.shell.follow(opened.ticket, runner.bus)

        try:
            return await go_on(self._root, place, lambda at: execute(at, started))
        finally:
            for runner in runners:
                opened.note(runner.outcome, runner.bus.hash)

    async def step(
        self, name: str, request: str, do: Callable[[], Awaitable[Any]], within: str | None = None
    ) -> Any:
        with self.open("step", name, request, slot=False, spends=False, within=within) as opened:
            if refusal := await opened.admission():
                await trio.lowlevel.checkpoint()  # A stopped fleet has cancelled its script.
                raise UsageError(f"The step {name} did not run: {refusal.message}")
            if opened.recalled:
                return self.shell.bus.secrets.unmask_value(opened.recalled.value)
            try:
                value = await _as_json(opened, name, do)
            except Exception as error:
                opened.call = replace(opened.call, raised=record_of(error))
                raise
            opened.call = replace(opened.call, status="completed", value=value)
            await opened.release()
            return value


async def _as_json(opened: OpenCall, name: str, do: Callable[[], Awaitable[Any]]) -> Any:
    returned = await do()
    try:
        return msgspec.json.decode(msgspec.json.encode(returned))
    except (TypeError, ValueError):
        # It has had its effect, so it is recorded as done all the same.
        opened.call = replace(opened.call, status="completed")
        raise UsageError(
            f"The step {name} returned a {type(returned).__name__}; return JSON values."
        ) from None
