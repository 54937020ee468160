"""The check and its own sandbox, with the rules that are about them alone.

A "weak" piece makes the check pass in spite of bugs. One that "needs" something passes only in the
sandbox where the agent installed that, or with the ignored file that it needs.
"""

from sandreel.actors.sandbox.check_shell import NO_ROOM
from sandreel.events import checks as events
from sandreel.events.gateway import LearningTeardownRequested
from sandreel.events.landing import CheckFinished, LandingRequested
from sandreel.events.life import StepFailed
from sandreel.events.values import Failure
from tests.simulation import checks
from tests.simulation.commands import GONE
from tests.simulation.sites import CheckSite, Lost
from tests.simulation.workspaces import BROKEN, breaks


class FakeCheck:
    def __init__(self, run):
        self._run, self._world, self._site = run, run.world, run.site
        self._repository = run.world.repository
        self._program_missing = bool(run.spec.rules.check) and run.world.fault(
            "program is missing", "check"
        )
        self._judged, self._flaked, self._as_defined_before = set(), set(), set()
        self._overlays = {}
        self._passed_beside_the_agent = None
        self._lacks_set_up = False

    def watch(self, record):
        if type(record.event) is LandingRequested:
            self._passed_beside_the_agent = None
        elif type(record.event) is CheckFinished:
            self._judged.add(record.event.commit)
            self._hold_is_due(record.event)

    def _hold_is_due(self, verdict):
        if verdict.failure and verdict.failure.data.get("reason") == "setup" and self._is_calm:
            kinds = self._repository.kinds
            needs = self._repository.tree(verdict.commit) & kinds["needs"]
            if not needs & ~kinds["needs an ignored file"]:
                checks.fail("no false failure", "a hook is said to be missing, and none is")

    @property
    def _is_calm(self):
        """A check that fails twice by chance cannot be told from one that lacks set-up."""
        return not {"check is flaky", "command is slow", "hook fails"} & self._world.faults.keys()

    def do(self, request):
        world, site = self._world, self._site
        yield world.moment()
        if isinstance(request, events.CheckTeardownRequested | LearningTeardownRequested):
            site.check = None
        if breaks(world):
            return BROKEN
        try:
            return self._reply(request)
        except Lost:
            return StepFailed(Failure("sandbox", GONE))

    def _reply(self, request):
        site, repository = self._site, self._repository
        match request:
            case events.ProgramsRequested(names):
                site.need()
                return events.ProgramsSought(names if self._program_missing else ())
            case events.CheckWorkspaceRequested(base):
                if site.check:
                    checks.fail("nothing left running", "the last check's sandbox is still there")
                site.check = CheckSite(self._world, self._run.spec, base)
                return events.CheckWorkspaceCreated()
            case events.CheckSandboxRequested(commit):
                return self._open(commit)
            case events.CheckTeardownRequested() | LearningTeardownRequested():
                return events.CheckSandboxClosed()
            case events.SurveyRequested():
                site.need()
                return events.SetupSurveyed()
            case events.DefinitionRequested(commit):
                tree = repository.tree(commit)
                if not tree & repository.kinds["weak"]:
                    return events.DefinitionCompared()
                restored = repository.commit(tree, commit)
                self._as_defined_before.add(restored)
                return events.DefinitionCompared(("test.sh",), restored)
            case events.OverlayRequested(commit):
                overlay = repository.commit(repository.tree(commit), commit)
                self._overlays[overlay] = commit
                return events.OverlayBuilt(overlay)
        raise NotImplementedError(request)

    def _open(self, commit):
        world, site = self._world, self._site
        crowded = site.remote and world.fault("cluster is full")
        if site.alive and (site.holds_port or crowded):
            if site.remote:
                checks.discards(site, "given up for the check's")
            site.close()
            site.alive = not site.remote
            self._run.log.post("sandbox", events.SandboxGivenUp())
        if crowded and world.chance(0.5):
            return StepFailed(NO_ROOM)
        if world.fault("sandbox does not start", "sandbox"):
            return StepFailed(Failure("sandbox", "It did not start."))
        site.check.open()
        site.check.workspace.head = commit
        site.check.workspace.files = self._repository.tree(commit)
        return events.CheckSandboxStarted()

    def command_starts(self, process, invocation):
        if invocation.on_host and process.site is self._site.check:
            base = self._repository.tree(self._run.spec.git.base)
            theirs = process.site.workspace.files & self._repository.kinds["work"] & ~base
            checks.none(theirs, "no false start", "of the work are open to a host hook")
        elif (invocation.in_check_sandbox or invocation.argv[-1] == "check") and not (
            invocation.keyless
        ):
            checks.fail("no false start", f"{process.name} has the model's key")

    def agent_starts(self):
        if self._program_missing:
            checks.fail("no false start", "the agent starts, and the check's program is missing")
        if self._lacks_set_up:
            checks.fail("no false start", "the agent starts again, though only a hook is missing")

    def run(self, process, seconds):
        repository, site = self._repository, process.site
        head, is_clean = site.workspace.head, site is not self._site
        files = site.workspace.files & ~repository.kinds["hook"]
        if is_clean:
            checks.is_set_up(self._run, site, "the check")
            if head in self._judged - self._flaked:
                checks.fail("no false start", f"the check runs again on {head}")
        yield from process.sleep(seconds)
        lacking = files & repository.kinds["needs"] & ~site.installed
        if head in self._overlays:
            lacking &= ~repository.kinds["needs an ignored file"]
        is_weak = files & repository.kinds["weak"] and head not in self._as_defined_before
        if lacking or not (repository.passes(files) or is_weak):
            candidate = self._overlays.get(head, head)
            self._lacks_set_up |= is_clean and candidate == self._passed_beside_the_agent
            process.print("1 test failed\n")
            return 1
        if self._world.fault("check is flaky", "check"):
            self._flaked.add(head)
            return 1
        if not is_clean:
            self._passed_beside_the_agent = head
        elif files == repository.tree(head) and repository.passes(files):
            self._world.passed.add(head)
            self._world.passed_after.add((head, self._run.spec.hooks))
        return 0
