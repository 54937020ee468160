"""The merge queue and the user's branches, with a user who commits at the worst moments."""

from sandreel.actors.landing.check_facts import CheckQuestion
from sandreel.actors.landing.git import OtherJob
from sandreel.actors.landing.turn import MOST_RACES
from sandreel.events import landing
from sandreel.events.life import AbortRequested, StepFailed
from sandreel.events.pull_requests import ForgeJob
from sandreel.events.queue import BatchLanded, ReportSent
from sandreel.events.values import Carried
from tests.simulation import checks
from tests.simulation.clock import Flag
from tests.simulation.repository import members
from tests.simulation.workspaces import BROKEN, breaks


class Landings:
    def __init__(self, run):
        self._run, self._world, self._repository = run, run.world, run.world.repository
        self._turn = self._abort = self._conflicts_with = None
        self._queue = run.world.queues[run.spec.git.branch]

    def carry_out(self, record):
        event = record.event
        kind = type(event)
        if kind is landing.CandidateRequested:
            self._conflicts_with = None
        if kind is landing.CandidateRequested and not event.needs_lock:
            self._run.begin(record, self._do(event), "landing")
        elif kind is ReportSent:
            self._run.queue.send(self._run, event.report)
        elif kind is BatchLanded:
            self._run.log.reply("landing", record, landing.BranchMoved(event.branch, event.commit))
        elif kind is landing.CandidateRequested or kind is landing.MoveRequested:
            self._run.begin(record, self.in_queue(event), "landing")
        elif isinstance(event, CheckQuestion):
            self._run.begin(record, self._run.check.do(event), "landing")
        elif isinstance(event, ForgeJob):
            self._run.begin(record, self._world.forge.do(self._run, event), "landing")
        elif kind is landing.QueueLeft:
            self.leave()
        elif kind is AbortRequested and not event.gentle:
            self.abort(event.failure)
        elif isinstance(event, OtherJob):
            self._run.begin(record, self._do(event), "landing")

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
        return self._ancestry(request)

    def _let_the_user_commit(self, branch):
        repository, tip = self._repository, self._repository.branches.get(branch)
        if tip and self._world.fault("user commits"):
            piece = repository.piece(self._world.pick("user", "user", "shared"))
            repository.branches[branch] = repository.commit(repository.tree(tip) | piece, tip)
            repository.users.add(repository.branches[branch])
        elif tip in repository.users and self._world.fault("user takes a commit out"):
            [before] = repository.commits[tip].parents
            repository.branches[branch] = before
            repository.taken_out[branch] |= repository.tree(tip) & ~repository.tree(before)

    def _ancestry(self, request):
        repository, head = self._repository, request.head
        tip = request.onto or repository.branches.get(request.branch)
        if not (tip and head):
            return landing.AncestryFound(tip)
        ours, theirs = repository.history(tip), repository.history(head)
        former = 0
        for commit in request.former:
            former |= repository.history(commit)
        return landing.AncestryFound(
            tip,
            f"c{members(ours & theirs)[-1]}",
            tuple(f"c{number}" for number in members(former & theirs & ~ours)),
            has_copy=bool(request.copy and repository.has(tip, request.copy)),
            speculative=request.onto is not None,
        )

    def _move(self, request):
        branches = self._repository.branches
        tip = branches.get(request.branch)
        if tip != request.commit:
            if tip != request.tip:
                if len(self._repository.users) >= MOST_RACES:
                    self._world.causes.add("conflict")
                return landing.BranchRaced(request.branch)
            if self._world.fault("user has edits", "conflict"):
                return landing.MoveBlocked("It would overwrite the user's edits.")
            run = self._run
            batch = [run, *(run.queue.carried_by(run, tip, request.commit) if run.queue else ())]
            checks.lands(batch, tip, request.commit)
            branches[request.branch] = request.commit
            self._repository.ever_landed |= self._repository.tree(request.commit)
            for run in batch:
                run.landed |= self._repository.history(request.commit)
        return landing.BranchMoved(request.branch, request.commit)

    def _do(self, request):
        yield self._world.moment()
        if breaks(self._world):
            return BROKEN
        match request:
            case landing.CandidateRequested():
                return self._ancestry(request)
            case landing.ReversalSearchRequested(head):
                return self._reversals(head)
            case landing.CarryRequested(head, tip, taken_out):
                return self._carry(head, tip, taken_out)
            case landing.MergeRequested(_, tip, head):
                ours, theirs = self._repository.tree(tip), self._repository.tree(head)
                self._conflicts_with = tip if self._repository.clash(ours, theirs) else None
                return self._conflict(ours, theirs) or landing.CandidateBuilt(
                    tip, self._repository.commit(ours | theirs, tip, head)
                )
            case landing.InspectionRequested(_, old, new):
                return self._inspect(old, new)
            case landing.RewordRequested(old, work):
                return self._reword(old, work)
            case landing.KeepRequested(name, head):
                checks.gets_a_branch(self._run, head)
                if self._run.queue and self._conflicts_with:
                    self._run.queue.is_blamed(self._run, self._conflicts_with, "conflicts")
                while self._repository.branches.setdefault(name, head) != head:
                    name += "-2"
                return landing.WorkKept(name)
        raise NotImplementedError(request)

    def _conflict(self, ours, theirs):
        if not self._repository.clash(ours, theirs):
            return None
        self._world.causes.add("conflict")
        return landing.WorkConflicted(("shared",))

    def _reversals(self, head):
        repository = self._repository
        if not (resets := repository.resets(head)):
            return landing.ReversalsFound((), None)
        onto = resets[0].new
        files = repository.tree(head) | repository.tree(onto)
        repaired = None if self._world.chance(0.2) else repository.commit(files, onto)
        return landing.ReversalsFound(("theirs",), repaired)

    def _carry(self, head, tip, taken_out):
        repository = self._repository
        ours, own = repository.tree(tip), repository.tree(head)
        for commit in taken_out:
            own &= ~repository.tree(commit)
        if conflict := self._conflict(ours, own):
            return conflict
        if not own & ~ours:
            return landing.WorkCarried(Carried(head, tip, {}))
        copy = repository.commit(ours | own, tip)
        repository.copies[copy] = head
        return landing.WorkCarried(Carried(head, copy, {copy: head}))

    def _reword(self, old, work):
        """As in git, the same commit always gives the same copy."""
        repository, moved = self._repository, self._repository.reworded
        for number in members(repository.history(work.commit) & ~repository.history(old)):
            name, commit = f"c{number}", repository.commits[f"c{number}"]
            parents = tuple(moved.get(parent, parent) for parent in commit.parents)
            if name not in moved and (repository.active >> number & 1 or parents != commit.parents):
                moved[name] = repository.commit(commit.tree, *parents)
                repository.copies[moved[name]] = name
        copies = {moved.get(copy, copy): original for copy, original in work.copies.items()}
        return landing.WorkCarried(Carried(work.head, moved[work.commit], copies))

    def _inspect(self, old, commit):
        repository = self._repository
        new = repository.tree(commit) & ~repository.tree(old)
        active = repository.history(commit) & ~repository.history(old) & repository.active

        def found(kind, finding):
            return (finding,) if new & self._repository.kinds[kind] else ()

        return landing.ChangesInspected(
            secrets=found("secret", landing.SecretsFound(("KEY",), "c0")),
            own_folder=found("protected_path", ".sandreel/main.py"),
            autorun=found("autorun", ".envrc"),
            ci=found("autorun", ".envrc") if self._world.forge else (),
            checked_out=self._run.spec.git.branch == "main",
            active_message=bool(active and self._world.forge),
            sizes=found("too_large", ("dump", 1 << 30)),
        )
