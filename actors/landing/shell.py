"""The Landing's shell: the merge queue, and the host's git."""

import math
from functools import partial

import trio

from sandreel.actors.effects import answer, failure_of
from sandreel.actors.job import Job
from sandreel.actors.landing.check_facts import find_out
from sandreel.actors.runtime import Bus
from sandreel.actors.sandbox.git.guards import Guards, Refusal
from sandreel.actors.sandbox.git.landing import (
    Candidate,
    build_candidate,
    keep_on_branch,
    move_branch,
)
from sandreel.actors.sandbox.git.locks import Queue, merge_queue
from sandreel.events import checks, landing, life
from sandreel.events.base import Event, Fact, Record
from sandreel.events.values import Failure

ACTOR = "landing"
QueueJob = landing.CandidateRequested | landing.MoveRequested


class LandingShell:
    def __init__(self, nursery: trio.Nursery, bus: Bus, job: Job) -> None:
        self._nursery, self._bus, self._job = nursery, bus, job
        self._queue_jobs: trio.MemorySendChannel[QueueJob] | None = None
        self._waiting = trio.CancelScope()
        self._abort = Failure("cancelled", "Stopped.")

    def carry_out(self, record: Record[Event]) -> None:
        event, bus = record.event, self._bus
        match event:
            case landing.CandidateRequested() | landing.MoveRequested():
                event = bus.secrets.unmask_value(event)
                if self._queue_jobs is None:
                    self._queue_jobs, jobs = trio.open_memory_channel[QueueJob](math.inf)
                    self._waiting = trio.CancelScope()
                    self._nursery.start_soon(self._take_turn, event.branch, jobs, self._waiting)
                self._queue_jobs.send_nowait(event)
            case landing.QueueLeft() if self._queue_jobs:
                self._queue_jobs.close()
                self._queue_jobs = None
            case life.AbortRequested(gentle=False):
                self._abort = event.failure
                self._waiting.cancel()
            case checks.DefinitionRequested() | checks.OverlayRequested():
                find = partial(find_out, self._job, bus.secrets.unmask_value(event))
                self._nursery.start_soon(answer, bus, ACTOR, find)
            case landing.KeepRequested():
                self._nursery.start_soon(answer, bus, ACTOR, partial(self._keep, event))

    async def _take_turn(
        self, branch: str, jobs: trio.MemoryReceiveChannel[QueueJob], waiting: trio.CancelScope
    ) -> None:
        # Only the wait can be cut short: once git is at work on the branch, it finishes.
        queue = None
        try:
            with waiting:
                async with merge_queue(self._job.repository, branch) as queue:
                    with trio.CancelScope(shield=True):
                        async for job in jobs:
                            await answer(self._bus, ACTOR, partial(self._in_queue, queue, job))
            failure = self._abort
        except Exception as error:
            failure = failure_of(error)
        if queue is None:
            self._bus.post(ACTOR, life.StepFailed(failure))

    async def _in_queue(self, queue: Queue, job: QueueJob) -> Fact:
        repository, spec = self._job.repository, self._job.spec
        if self._bus.broken:
            return life.StepFailed(self._bus.broken)
        if isinstance(job, landing.MoveRequested):
            moved = await move_branch(repository, queue, job.branch, Candidate(job.tip, job.commit))
            if isinstance(moved, Refusal):
                return life.StepFailed(Failure(moved.kind, moved.message))
            if moved == "stale":
                return landing.BranchRaced(job.branch)
            return landing.BranchMoved(job.branch, job.commit)
        title = self._bus.secrets.mask(spec.name or spec.git.source_branch)
        built = await build_candidate(
            repository,
            job.branch,
            job.head or await repository.tip(job.branch) or spec.git.base,
            base=spec.git.base,
            run_id=spec.run_id,
            message=f"Merge {title} into {job.branch}\n\nSandreel-Run: {spec.run_id}",
            guards=Guards(
                own_folder=not spec.rules.allow_protected,
                patterns=spec.rules.protected_paths,
                copied=spec.copied,
                secrets={} if spec.rules.allow_secrets else self._bus.secrets.values,
            ),
            past=job.past,
        )
        if isinstance(built, Refusal):
            return life.StepFailed(Failure(built.kind, built.message))
        return landing.CandidateBuilt(built.tip, built.commit, built.warning)

    async def _keep(self, request: landing.KeepRequested) -> Fact:
        name = self._bus.secrets.unmask(request.branch)
        return landing.WorkKept(await keep_on_branch(self._job.repository, name, request.head))
