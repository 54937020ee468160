"""The Supervisor's shell: rescued work, the caller's validator, shared quotas, messages."""

import time
from contextlib import suppress
from functools import partial

import trio

from sandreel.actors.effects import answer
from sandreel.actors.errors import GitError
from sandreel.actors.folders import log_path, runs_folder
from sandreel.actors.git.pins import saved_ref
from sandreel.actors.inbox import Inbox
from sandreel.actors.job import Job
from sandreel.actors.polling import until
from sandreel.actors.runtime import Bus
from sandreel.actors.sandbox.rescue import RESCUED
from sandreel.actors.sandbox.site import Site
from sandreel.actors.supervisor import quotas
from sandreel.actors.work_folders import existing_work_folder
from sandreel.events import life
from sandreel.events.base import Event, Fact, Record
from sandreel.events.outcome import Message
from sandreel.events.tasks import MessageReceived
from sandreel.events.values import Checkpoint

ACTOR = "supervisor"


class SupervisorShell:
    def __init__(self, nursery: trio.Nursery, bus: Bus, job: Job, site: Site) -> None:
        self._nursery, self._bus, self._job = nursery, bus, job
        if job.spec.mode == "run" and not job.spec.only_lands:
            nursery.start_soon(self._take_messages)

    async def _take_messages(self) -> None:
        bus, spec = self._bus, self._job.spec
        inbox = Inbox(runs_folder(self._job.repository.root))
        to = spec.recipient

        def waiting() -> list[Message]:
            with suppress(OSError):  # A message that cannot be read or removed ends no run.
                return inbox.waiting([to]).get(to, [])
            return []

        found = waiting() or await until(waiting)
        while not (bus.ended.is_set() or bus.broken):
            with suppress(OSError):
                await self._move_into_log(inbox, to, found)
            found = await until(waiting)

    async def _move_into_log(self, inbox: Inbox, to: str, messages: list[Message]) -> None:
        for message in messages:
            self._bus.post("user", MessageReceived(message))
        with trio.CancelScope(shield=True):
            await self._bus.durable()
        for message in () if self._bus.broken else messages:
            inbox.remove(to, message)

    def carry_out(self, record: Record[Event]) -> None:
        event, bus, root = record.event, self._bus, self._job.repository.root
        match event:
            case life.RecoveryRequested():
                self._nursery.start_soon(answer, bus, ACTOR, record, partial(self._recover, event))
            case life.ValidationRequested():
                bus.reply(ACTOR, record, self._validate(event.text))
            case life.QuotaParked():
                quotas.publish(root, event.account, event.until)
            case life.IterationStarted():
                noticed = self._job.fleet_allowance()
                left = noticed.allowance
                if left.usd is not None or left.tokens is not None:
                    bus.post(ACTOR, noticed)
                for agent in self._job.spec.agents:
                    if (end := quotas.spent_until(root, agent.account)) > time.time():
                        bus.post(ACTOR, life.QuotaNoticed(agent.account, end))

    def _validate(self, text: str) -> life.OutputValidated:
        try:
            return life.OutputValidated(self._job.validate(text), None)
        except Exception as error:  # The type's own checks may raise anything.
            return life.OutputValidated(None, str(error) or repr(error))

    async def _recover(self, request: life.RecoveryRequested) -> Fact:
        repository, ref = self._job.repository, saved_ref(request.run_id, RESCUED)
        # After a power cut, files that the agent had just written may be empty.
        age = time.time() - log_path(repository.root, request.run_id).stat().st_mtime
        if age > time.monotonic():  # That clock began when the machine did.
            return life.WorkRecovered(None)
        snapshot, head = await repository.resolve(ref), await repository.resolve(f"{ref}^")
        kept = not head and existing_work_folder(repository.root, request.run_id)
        if kept and not await repository.resolve(f"{ref}-in-part"):
            # It may only be that the disk is still full, which is no reason to pay again.
            raise GitError(
                f"The agent's finished work in {kept} could not be saved. Fix the cause and "
                "resume again, or add --retry-failed to redo the work if that fails."
            )
        return life.WorkRecovered(Checkpoint(head, snapshot) if head else None)
