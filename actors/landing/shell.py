"""The Landing's shell: it holds the turn at the branch, and has git answer each request."""

import math
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from sandreel.actors.effects import failure_of
from sandreel.actors.git.locks import Queue, merge_queue
from sandreel.actors.git.pruning import despite_gc
from sandreel.actors.job import Job
from sandreel.actors.landing.git import Git, OtherJob, QueueJob
from sandreel.actors.queue.shell import QueueLink
from sandreel.actors.runtime import Bus
from sandreel.actors.sandbox.site import Site
from sandreel.events import checks, landing, life
from sandreel.events.base import Event, Fact, Record
from sandreel.events.pull_requests import ForgeJob
from sandreel.events.queue import BatchLanded, Report, ReportSent
from sandreel.events.values import Failure

ACTOR = "landing"


class LandingShell:
    def __init__(self, nursery: trio.Nursery, bus: Bus, job: Job, site: Site) -> None:
        self._nursery, self._bus, self._job = nursery, bus, job
        self._git = Git(job.repository, job.spec, bus.secrets)
        self._queue_jobs: trio.MemorySendChannel[Record[QueueJob]] | None = None
        self._waiting = trio.CancelScope()
        self._at_the_forge = trio.CancelScope()
        self._abort = Failure("cancelled", "Stopped.")
        self._reports, reports = trio.open_memory_channel[Report](math.inf)
        if job.queue:
            nursery.start_soon(self._pass_on, job.queue, reports)

    async def _pass_on(self, link: QueueLink, reports: trio.MemoryReceiveChannel[Report]) -> None:
        async for report in reports:
            if report.kind == "built":
                # Another run may now land this work, so a resume must be able to find it.
                await self._bus.durable()
                report = Report("blocked", onto=report.onto) if self._bus.broken else report
            link.shell.send(link.key, self._job.spec.run_id, self._bus, report)

    def carry_out(self, record: Record[Event]) -> None:
        event, unmask = record.event, self._bus.secrets.unmask_value
        if isinstance(event, landing.CandidateRequested) and not event.needs_lock:
            find = partial(despite_gc, self._git.repo, partial(self._git.ancestry, unmask(event)))
            self._nursery.start_soon(self._answer, record, find)
        elif isinstance(event, ReportSent):
            self._reports.send_nowait(event.report)
        elif isinstance(event, BatchLanded):
            self._bus.reply(ACTOR, record, landing.BranchMoved(event.branch, event.commit))
        elif isinstance(event, QueueJob):
            job = Record(record.seq, record.time, record.clock, record.actor, unmask(event))
            if self._queue_jobs is None:
                self._queue_jobs, jobs = trio.open_memory_channel[Record[QueueJob]](math.inf)
                self._waiting = trio.CancelScope()
                self._nursery.start_soon(self._take_turn, job, jobs, self._waiting)
            self._queue_jobs.send_nowait(job)
        elif isinstance(event, ForgeJob):
            self._at_the_forge = scope = trio.CancelScope()
            self._nursery.start_soon(self._answer, record, partial(self._publish, event, scope))
        elif isinstance(event, OtherJob):
            self._nursery.start_soon(self._answer, record, partial(self._git.do, unmask(event)))
        elif isinstance(event, checks.DefinitionRequested | checks.OverlayRequested):
            from sandreel.actors.landing.check_facts import find_out  # Only a check needs it.

            self._nursery.start_soon(
                self._answer, record, partial(find_out, self._job, unmask(event))
            )
        elif isinstance(event, landing.QueueLeft) and self._queue_jobs:
            self._queue_jobs.close()
            self._queue_jobs = None
        elif isinstance(event, life.AbortRequested) and not event.gentle:
            self._abort = event.failure
            self._waiting.cancel()
            self._at_the_forge.cancel()

    async def _take_turn(
        self,
        first: Record[QueueJob],
        jobs: trio.MemoryReceiveChannel[Record[QueueJob]],
        waiting: trio.CancelScope,
    ) -> None:
        # Only the wait can be cut short: once git is at work on the branch, it finishes.
        queue = None
        try:
            with waiting:
                async with merge_queue(self._git.repo, first.event.branch) as queue:
                    with trio.CancelScope(shield=True):
                        async for job in jobs:
                            step = partial(self._in_queue, queue, job.event)
                            await self._answer(job, partial(despite_gc, self._git.repo, step))
            failure = self._abort
        except Exception as error:
            failure = failure_of(error)
        if queue is None:
            self._bus.reply(ACTOR, first, life.StepFailed(failure))

    async def _publish(self, job: ForgeJob, scope: trio.CancelScope) -> Fact:
        """It may be cut short anywhere, since a resume looks at the remote before it acts."""
        from sandreel.actors.landing.forge import Publisher  # Only a pull request needs the forges.

        with scope:
            await self._bus.durable()
            if self._bus.broken:
                return life.StepFailed(self._bus.broken)
            return await Publisher(self._git.repo, self._job.spec, self._bus.secrets).do(job)
        return life.StepFailed(self._abort)

    async def _in_queue(self, queue: Queue, job: QueueJob) -> Fact:
        if self._bus.broken:
            return life.StepFailed(self._bus.broken)
        return await self._git.in_queue(queue, job)

    async def _answer(self, job: Record[Event], work: Callable[[], Awaitable[Fact]]) -> None:
        # The other steps change no branch, and a sync for each would hold up the whole queue.
        if isinstance(job.event, landing.MoveRequested | landing.KeepRequested):
            await self._bus.durable()
        try:
            fact = await work()
        except Exception as error:
            fact = life.StepFailed(failure_of(error))
        self._bus.reply(ACTOR, job, fact)
