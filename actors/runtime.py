"""The bus that joins a log to its actors, and the shell that drives one machine.

- `post` is synchronous: an event is masked, appended, and put on the channels of the actors that
  take it, in one go. So every actor sees its events in log order, as replay does.
- Channels are unbounded, since bounded ones in a cycle deadlock. Only output can flood them, and
  its readers wait in `settled`.
- If the log cannot be written, events are still delivered, so that the run can stop in order.
- The last line is sealed. Without a usable key it is written all the same, with a warning.
"""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Generic

import trio
from msgspec.structs import replace

from sandreel.actors.diagnostics import diagnostics
from sandreel.actors.errors import UsageError, describe_os_error
from sandreel.actors.folders import LOG, log_path
from sandreel.actors.machine import Input, Machine
from sandreel.actors.polling import until
from sandreel.actors.store import make_run_folder
from sandreel.events.base import Decision, Event, Fact, PauseNoticed, Record, TimerFired
from sandreel.events.catalog import as_reply
from sandreel.events.fleet import FleetEnded
from sandreel.events.keys import SigningKey, own_key
from sandreel.events.life import RunEnded, RunStarted, StopRequested
from sandreel.events.secrets import Secrets
from sandreel.events.spec import chain_of
from sandreel.events.values import Failure
from sandreel.events.writer import LogWriter

Observer = Callable[[Record[Event]], object]
STOP_FILE = "stop"
"""Made beside a log by `sandreel stop`. Unlike a process id, it cannot name a stranger."""
SHORTEST_PAUSE = 1.5
"""This long without a tick, the process stood still and was not merely busy."""


class _Inbox(Generic[Input]):
    """A machine's channel, which carries only the types that it takes."""

    def __init__(self, machine: Machine[Input]) -> None:
        self._machine = machine
        self._send, self.records = trio.open_memory_channel[Record[Input]](math.inf)
        self.backlog = 0

    def offer(self, record: Record[Event]) -> None:
        if self._machine.wants(record):
            self.backlog += 1
            self._send.send_nowait(record)


class Bus:
    def __init__(self, path: Path, actor: str, first: Event, secrets: Secrets) -> None:
        self.path = path
        self.secrets = secrets
        self.observers: list[Observer] = []
        self.broken: Failure | None = None
        self.ended = trio.Event()
        self.epoch = trio.current_time()
        self.first: Record[Event] = Record(
            1, datetime.now(UTC), 0.0, actor, secrets.mask_value(first)
        )
        self.last = self.first
        self._writer = LogWriter(path, self.first)
        self._synced = 1
        self._awake = self.epoch
        self._key: SigningKey | None = None
        self._inboxes: dict[Machine[Any], _Inbox[Any]] = {}

    @property
    def hash(self) -> str:
        return self._writer.hash

    def post(self, actor: str, event: Event, cause: int | None = None) -> Record[Event]:
        return self.post_masked(actor, self.secrets.mask_value(event), cause)

    def reply(self, actor: str, request: Record[Event], fact: Fact) -> None:
        reply = self.secrets.mask_value(as_reply(request.event, fact))
        self.post_masked(actor, reply, reply_to=request.seq)

    def post_masked(
        self, actor: str, event: Event, cause: int | None = None, reply_to: int | None = None
    ) -> Record[Event]:
        clock = round(trio.current_time() - self.epoch, 6)
        record = Record(self.last.seq + 1, datetime.now(UTC), clock, actor, event, cause, reply_to)
        if self.ended.is_set():
            return record
        error, ends = None, isinstance(event, RunEnded | FleetEnded)
        if not self.broken:
            try:
                self._writer.append(record, self._key_to_seal_with() if ends else None)
            except OSError as caught:
                error = caught
        self.last = record
        if ends:
            self.ended.set()
        self._deliver(record)
        if error:
            self._break(error)
        return record

    def _key_to_seal_with(self) -> SigningKey | None:
        try:
            return self._key or own_key()
        except Exception as error:  # Whatever it is, the end matters more than its seal.
            with suppress(OSError):
                diagnostics(self.path, "log").warning("the log is not sealed", reason=str(error))
            return None

    def _deliver(self, record: Record[Event]) -> None:
        for inbox in self._inboxes.values():
            inbox.offer(record)
        self._notify(record)

    def _notify(self, record: Record[Event]) -> None:
        for observer in tuple(self.observers):
            try:
                observer(record)
            except (Exception, SystemExit) as error:
                message = self.secrets.mask(repr(error))
                diagnostics(self.path, record.actor).warning("observer failed", error=message)

    def stop(self, reason: str) -> None:
        self.post("user", StopRequested(Failure("cancelled", reason)))

    def _break(self, error: OSError) -> None:
        if not self.broken:
            self.broken = Failure(
                "log",
                f"The log {self.path} cannot be written ({error.strerror}); "
                "make room on that disk, then run `sandreel resume`.",
            )
            self.post("log", StopRequested(self.broken))

    async def durable(self) -> None:
        """Return once all that was posted is on disk, or the log is `broken`."""
        wanted = self.last.seq
        if self._synced < wanted and not self.broken:
            try:
                await trio.to_thread.run_sync(self._writer.sync)
            except OSError as error:
                self._break(error)
            self._synced = max(self._synced, wanted)

    async def settled(self, but: str | None = None) -> None:
        """Return once the actors have dealt with all that was sent to them."""
        while any(inbox.backlog and one.actor != but for one, inbox in self._inboxes.items()):
            await trio.lowlevel.checkpoint()

    async def tend(self) -> None:
        """Sync output in batches, look for a request to stop, and notice pauses."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._look_for_stop)
            nursery.start_soon(self._sync_output)
            while True:
                await until(self._has_paused)
                self.notice_pause()

    def _has_paused(self) -> bool:
        now = trio.current_time()
        if now - self._awake <= SHORTEST_PAUSE:
            self._awake = now
        return self._awake != now

    def notice_pause(self) -> None:
        """The clock runs on while a process is frozen, and its commands may be frozen with it."""
        now = trio.current_time()
        seconds, self._awake = now - self._awake, now
        timing = (one for one in self._inboxes if PauseNoticed in one.takes)
        if seconds > SHORTEST_PAUSE and any(one.deadline is not None for one in timing):
            self.post("log", PauseNoticed(round(seconds, 3)))

    async def _look_for_stop(self) -> None:
        await until(partial(os.path.exists, str(self.path.with_name(STOP_FILE))))
        self.stop("Stopped by `sandreel stop`.")

    async def _sync_output(self) -> None:
        with suppress(Exception):  # Kept, in case the file goes meanwhile. The end tries again.
            self._key = await trio.to_thread.run_sync(own_key)
        while True:
            await until(lambda: self._synced < self.last.seq and not self.broken)
            await self.durable()

    def begin(self, machines: Iterable[Machine[Any]]) -> None:
        """Give each machine its channel, before anything else is posted."""
        for machine in machines:
            self._inboxes[machine] = _Inbox(machine)
        self._deliver(self.first)

    async def drive(self, machine: Machine[Input], carry_out: Observer | None = None) -> None:
        """An actor's shell. `carry_out` sees each input, then each decision, and must not wait."""
        inbox: _Inbox[Input] = self._inboxes[machine]
        carry_out = carry_out or (lambda _: None)
        alarm = _Alarm(self, machine)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(alarm.run)
            while True:
                record = await inbox.records.receive()
                decisions = machine.take(record)
                carry_out(record)
                for decision in decisions:
                    if not isinstance(decision, Decision):
                        self._notify(replace(record, actor=machine.actor, event=decision))
                        continue
                    if isinstance(decision, RunEnded | FleetEnded):
                        # The last line must follow every other actor's last decision.
                        await self.settled(but=machine.actor)
                    carry_out(self.post(machine.actor, decision, record.seq))
                alarm.reset()
                inbox.backlog -= 1

    async def close(self) -> None:
        self.ended.set()
        with trio.CancelScope(shield=True):
            await self.durable()
        self._writer.close()


def open_bus(root: Path, run_id: str, first: Event, secrets: Secrets) -> Bus:
    actor = "supervisor" if isinstance(first, RunStarted) else "fleet"
    try:
        return Bus(make_run_folder(root, run_id) / LOG, actor, first, secrets)
    except UnicodeEncodeError as error:
        problem = f"A setting holds {error.object[error.start]!a}, which is not UTF-8; remove it."
    except OSError as error:
        if log_path(root, run_id).exists():
            raise UsageError(f"{chain_of(run_id)} is already being resumed.") from None
        problem = f"The log cannot be written: {describe_os_error(error)}"
    with suppress(OSError):
        log_path(root, run_id).parent.rmdir()
    raise UsageError(problem)


class _Alarm:
    """Posts `TimerFired` once for each deadline of a machine that passes."""

    def __init__(self, bus: Bus, machine: Machine[Any]) -> None:
        self._bus, self._machine = bus, machine
        self._scope = trio.CancelScope()
        self._fired: float | None = None

    def reset(self) -> None:
        deadline = self._machine.deadline
        if deadline is None or deadline == self._fired:
            self._scope.deadline = math.inf
        else:
            self._scope.deadline = self._bus.epoch + deadline

    async def run(self) -> None:
        while True:
            with trio.CancelScope() as self._scope:
                self.reset()
                await trio.sleep_forever()
            # If it was we who stood still, output is waiting: give its readers a few turns.
            for _ in range(5):
                await trio.sleep(0.004)
            self._bus.notice_pause()
            deadline = self._machine.deadline
            if deadline is not None and self._bus.epoch + deadline <= trio.current_time():
                self._fired = deadline
                self._bus.post(self._machine.actor, TimerFired(deadline))
