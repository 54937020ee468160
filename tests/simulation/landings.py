"""The merge queue and the user's branches, with a user who commits at the worst moments."""

from sandreel.actors.landing.check_facts import CheckQuestion
from sandreel.events import landing
from sandreel.events.life import AbortRequested, StepFailed
from sandreel.events.values import Failure
from tests.simulation import checks
from tests.simulation.clock import Flag
from tests.simulation.workspaces import BROKEN, breaks


class Landings:
    def __init__(self, run):
        self._run, self._world, self._repository = run, run.world, run.world.repository
        self._turn = self._abort = None
        self._queue = run.world.queues[run.spec.git.branch]

    def carry_out(self, record):
        event = record.event
        kind = type(event)
        if kind is landing.CandidateRequested or kind is landing.MoveRequested:
            self._run.begin(self.in_queue(event), "landing")
        elif isinstance(event, CheckQuestion):
            self._run.begin(self._run.check.do(event), "landing")
        elif kind is landing.QueueLeft:
            self.leave()
        elif kind is AbortRequested and not event.gentle:
            self.abort(event.failure)
        elif kind is landing.KeepRequested:
            self._run.begin(self.keep(event), "landing")

    def abort(self, failure):
        """Only the wait for the queue can be cut short."""
        if self._turn and not self._turn.is_set:
            self._abort = failure
            self._turn.set()

    def leave(self):
        if self._turn:
            self._queue.remove(self._turn)
            self._turn = self._abort = None
            if self._queue:
                self._queue[0].set()

    def _join(self):
        turn = self._turn = Flag(self._world.clock)
        self._queue.append(turn)
        if self._queue[0] is turn:
            self._world.clock.after(10 if self._world.fault("queue is busy") else 0, turn.set)

    def in_queue(self, request):
        if not self._turn:
            self._join()
        return self._in_turn(request)

    def _in_turn(self, request):
        yield self._turn
        if self._abort:
            return StepFailed(self._abort)
        yield self._world.moment()
        if self._run.log.broken:
            return StepFailed(self._run.log.broken)
        if breaks(self._world):
            return BROKEN
        self._let_the_user_commit(request.branch)
        if isinstance(request, landing.MoveRequested):
            return self._move(request)
        return self._build(request)

    def _let_the_user_commit(self, branch):
        repository, tip = self._repository, self._repository.branches.get(branch)
        if tip and self._world.fault("user commits"):
            piece = repository.piece(self._world.pick("user", "user", "shared"))
            repository.branches[branch] = repository.commit(repository.tree(tip) | piece, tip)

    def _build(self, request):
        repository = self._repository
        tip = repository.branches.get(request.branch)
        commit = head = request.head or tip or self._run.spec.git.base
        if tip and repository.has(tip, head):
            return landing.CandidateBuilt(tip, tip, None)
        ours, theirs = repository.tree(tip), repository.tree(head)
        if tip and not repository.has(head, tip):
            if repository.clash(ours, theirs):
                self._world.causes.add("conflict")
                return StepFailed(Failure("conflict", "The work conflicts."))
            commit = repository.commit(ours | theirs, tip, head)
        for kind in ("protected_path", "secret"):
            if theirs & ~ours & repository.kinds[kind]:
                return StepFailed(Failure(kind, "The work may not land."))
        return landing.CandidateBuilt(tip, commit, None)

    def _move(self, request):
        branches = self._repository.branches
        tip = branches.get(request.branch)
        if tip != request.commit:
            if tip != request.tip:
                return landing.BranchRaced(request.branch)
            if self._world.fault("user has edits", "conflict"):
                return StepFailed(Failure("conflict", "It would overwrite the user's edits."))
            checks.lands(self._run, tip, request.commit)
            branches[request.branch] = request.commit
            self._run.landed |= self._repository.history(request.commit)
        return landing.BranchMoved(request.branch, request.commit)

    def keep(self, request):
        yield self._world.moment()
        if breaks(self._world):
            return BROKEN
        name, branches = request.branch, self._repository.branches
        while branches.setdefault(name, request.head) != request.head:
            name += "-2"
        return landing.WorkKept(name)
