"""The Supervisor's shell: the host's git for landing, the caller's validator, shared quotas."""

import math
import time
from functools import partial

import trio

from sandreel.actors.effects import answer, failure_of
from sandreel.actors.folders import log_path
from sandreel.actors.job import Job
from sandreel.actors.runtime import Bus
from sandreel.actors.sandbox.git.guards import Guards, Refusal
from sandreel.actors.sandbox.git.landing import (
    Candidate,
    build_candidate,
    keep_on_branch,
    move_branch,
)
from sandreel.actors.sandbox.git.locks import Queue, merge_queue
from sandreel.actors.sandbox.git.pins import saved_ref
from sandreel.actors.sandbox.rescue import RESCUED
from sandreel.actors.supervisor import quotas
from sandreel.events import landing, life
from sandreel.events.base import Event, Fact, Record
from sandreel.events.values import Checkpoint, Failure

ACTOR = "supervisor"
QueueJob = landing.CandidateRequested | landing.MoveRequested


class SupervisorShell:
    def __init__(self, nursery: trio.Nursery, bus: Bus, job: Job) -> None:
        self._nursery, self._bus, self._job = nursery, bus, job
        self._queue_jobs: trio.MemorySendChannel[QueueJob] | None = None
        self._waiting = trio.CancelScope()
        self._abort = Failure("cancelled", "Stopped.")

    def carry_out(self, record: Record[Event]) -> None:
        event, bus, root = record.event, self._bus, self._job.repository.root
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
            case landing.KeepRequested():
                self._nursery.start_soon(answer, bus, ACTOR, partial(self._keep, event))
            case life.RecoveryRequested():
                self._nursery.start_soon(answer, bus, ACTOR, partial(self._recover, event))
            case life.ValidationRequested():
                bus.post(ACTOR, self._validate(event.text))
            case life.QuotaParked():
                quotas.publish(root, event.account, event.until)
            case life.IterationStarted():
                for agent in self._job.spec.agents:
                    if (until := quotas.spent_until(root, agent.account)) > time.time():
                        bus.post(ACTOR, life.QuotaNoticed(agent.account, until))

    def _validate(self, text: str) -> life.OutputValidated:
        try:
            return life.OutputValidated(self._job.validate(text), None)
        except Exception as error:  # The type's own checks may raise anything.
            return life.OutputValidated(None, str(error) or repr(error))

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

    async def _recover(self, request: life.RecoveryRequested) -> Fact:
        repository, ref = self._job.repository, saved_ref(request.run_id, RESCUED)
        # After a power cut, files that the agent had just written may be empty.
        age = time.time() - log_path(repository.root, request.run_id).stat().st_mtime
        if age > time.monotonic():  # That clock began when the machine did.
            return life.WorkRecovered(None)
        snapshot, head = await repository.resolve(ref), await repository.resolve(f"{ref}^")
        return life.WorkRecovered(Checkpoint(head, snapshot) if head else None)

    async def _keep(self, request: landing.KeepRequested) -> Fact:
        name = self._bus.secrets.unmask(request.branch)
        return landing.WorkKept(await keep_on_branch(self._job.repository, name, request.head))
