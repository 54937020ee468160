"""A remote with its forge, colleagues who act at the worst moments, and the rules of publishing."""

from dataclasses import dataclass

from sandreel.events import pull_requests as events
from sandreel.events.life import StepFailed
from sandreel.events.spec import ForgeAddress, PullRequestSpec
from sandreel.events.values import Failure, OpenedPullRequest
from tests.simulation import checks
from tests.simulation.repository import members

WANTED = PullRequestSpec(remote="origin", base="main", forge=ForgeAddress("gitea", "forge", "o/r"))
FORGE_FAULTS = {
    "forge is down": 0.3,
    "forge refuses": 0.15,
    "colleague pushes": 0.4,
    "commit message closes an issue": 0.5,
    "colleague drops a commit": 0.4,
    "pull request is closed": 0.6,
}
PUSHED, ONE = "nothing forbidden is pushed", "one pull request"


@dataclass
class Pull:
    state: str
    head: str


class Forge:
    def __init__(self, world):
        self._world, self._repository = world, world.repository
        self.tip, self.pulls = None, []
        self._had = self._dropped = 0
        """The commits that the branch has had, and the pieces that were taken out of it."""

    def do(self, run, request):
        world = self._world
        yield getattr(request, "delay", 0) or world.moment()
        if run.log.broken:
            return StepFailed(run.log.broken)
        if world.fault("forge refuses", "forge"):
            return StepFailed(Failure("forge", "It refused."))
        if fault := self._is_down():
            return fault
        self._let_a_colleague_act(run, may_close=type(request) is events.RemoteRequested)
        match request:
            case events.RemoteRequested(branch):
                fact = self._survey(self._repository.branches[branch])
            case events.PushRequested():
                fact = self._push(run, request)
            case events.PullRequestRequested():
                fact = self._open(request)
        return self._is_down() or fact  # It may be only the answer that is lost.

    def _is_down(self):
        if not self._world.fault("forge is down", "forge"):
            return None
        data = {"transient": True, "retry_after": self._world.pick(None, 60)}
        return StepFailed(Failure("forge", "It is down.", data=data))

    def _move(self, commit):
        self.tip = commit
        self._had |= self._repository.history(commit)
        for pull in (one for one in self.pulls if one.state == "open"):
            pull.head = commit

    def _let_a_colleague_act(self, run, may_close):
        world, repository = self._world, self._repository
        if world.fault("colleague pushes", "conflict", "check"):
            tip = self.tip or run.spec.git.base
            piece = repository.piece(world.pick("user", "user", "shared", "bug"))
            self._move(repository.commit(repository.tree(tip) | piece, tip))
        elif (
            self.tip not in (None, run.spec.git.base)
            and world.fault("colleague drops a commit", "conflict")
            and (parents := repository.commits[self.tip].parents)
        ):
            before = parents[0]
            self._dropped |= repository.tree(self.tip) & ~repository.tree(before)
            self._move(before)
        if may_close and self.pulls and world.fault("pull request is closed", "conflict"):
            self.pulls[-1].state = world.pick("closed", "merged")
            self.tip = world.pick(self.tip, None)

    def _survey(self, local):
        repository, pull = self._repository, self.pulls and self.pulls[-1]
        ours, theirs = repository.history(local), repository.history(self.tip)
        base = repository.history(repository.branches["main"])
        fork = f"c{members(ours & base)[-1]}"
        gone = self._had & ours & ~theirs & ~base if self.tip else 0
        found = pull and events.FoundPullRequest(
            len(self.pulls), "url", pull.state, repository.has(pull.head, local)
        )
        return events.RemoteSurveyed(
            local=local,
            pushed=self.tip,
            common=f"c{members(ours & theirs)[-1]}" if self.tip else None,
            fork=fork,
            changes=repository.tree(local) != repository.tree(fork),
            taken_out=tuple(f"c{number}" for number in members(gone)),
            pull_request=found or None,
        )

    def _push(self, run, request):
        repository, commit = self._repository, request.commit
        if self.tip != request.old:
            return events.PushRaced(request.branch)
        new = repository.tree(commit) & ~repository.tree(self.tip or run.spec.git.base)
        if not repository.has(commit, self.tip):
            checks.fail(PUSHED, f"{commit} takes the place of {self.tip}")
        for kind in checks.GUARDED:
            checks.none(new & repository.kinds[kind], PUSHED, f"are pushed, and are {kind}")
        checks.none(new & self._dropped, PUSHED, "were taken out, and come back")
        checks.none(repository.history(commit) & repository.active, PUSHED, "would close issues")
        if run.spec.rules.check and commit not in self._world.passed:
            checks.fail(PUSHED, f"{commit} is pushed, and the check has not passed on it")
        if any(pull.state != "open" for pull in self.pulls):
            checks.fail(ONE, "the branch of a finished pull request gets a push")
        self._move(commit)
        return events.BranchPushed(request.branch, commit)

    def _open(self, request):
        if request.number is None:
            if self.pulls:
                checks.fail(ONE, "a second pull request is asked for")
            self.pulls.append(Pull("open", self.tip))
        return events.PullRequestOpened(OpenedPullRequest("url", 1), request.number is None)

    def run_ends(self, run):
        repository, outcome, git = self._repository, run.outcome, run.spec.git
        if outcome.error:
            return
        work = repository.tree(repository.branches[git.branch]) & ~repository.tree(git.base)
        if work and not (outcome.pull_request and self.pulls):
            checks.fail(ONE, "the run ends well, and its work has no pull request")
        proposed = repository.tree(self.pulls[-1].head) if self.pulls else 0
        checks.none(work & ~proposed & ~self._dropped, ONE, "are not in the pull request")
