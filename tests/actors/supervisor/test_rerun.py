"""A re-run's life and its verdict, on the Supervisor's machine alone."""

from collections import deque
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from sandreel.actors.supervisor.machine import SupervisorMachine
from sandreel.events import agent, gateway, landing, life, rerun, shells, workspace
from sandreel.events.base import Record
from sandreel.events.commands import CommandExited, KillRequested
from sandreel.events.rerun import Ending, RecordedCheck, RecordedStart, RerunSpec, TurnAt
from sandreel.events.spec import AgentSpec, Hook, Person, Rules
from sandreel.events.values import Checkpoint, Failure, SavedWork, Usage
from tests.support.specs import run_spec

HANG, CHECK, QUOTA, LOST, CRASH = (
    Failure(kind, "") for kind in ("idle_timeout", "check", "rate_limit", "sandbox", "agent")
)
NO_ANSWER = Failure(rerun.NO_ANSWER, "")
IN_BASH, IN_NO_TOOL = (replace(HANG, data={"tool": tool}) for tool in ("Bash", None))


def start(failure=None, iteration=1, files="tree", **more):
    ending = Ending(signal=None if failure else "DONE", failure=failure, files=files)
    return RecordedStart(
        iteration=iteration, attempt=1, agent=0, prompt="Go.", turns=2, ending=ending, **more
    )


class World:
    """Answers each request. The agent gets so many `turns`, and then ends with `failure`."""

    def __init__(self, *starts, turns=2, failure=None, files="tree", check=None, also=()):
        recorded = RerunSpec(run_id="r", hash="", starts=starts, failure=starts[-1].ending.failure)
        agents = (AgentSpec(name="a", settings={}, account="", resumes=False),)
        self.spec = replace(run_spec(), agents=agents, rerun=recorded, rules=Rules(check="test"))
        self.spec = replace(self.spec, git=replace(self.spec.git, branch=None))
        self.turns, self.failure, self.files, self.check = turns, failure, files, check
        self.also, self.decisions = also, []

    def answer(self, decision):
        match decision:
            case workspace.SetupRequested():
                return [workspace.SetupFinished(None)]
            case agent.ExpansionRequested():
                return [agent.PromptExpanded(decision.feedback)]
            case agent.AgentRequested():
                return self.work()
            case workspace.SaveRequested(baseline=baseline):
                files = "set-up" if baseline else self.files
                return [workspace.WorkSaved(SavedWork("ref", "head", f"of {files}", files))]
            case workspace.RestoreRequested(state, onto):
                return [workspace.WorkspaceRestored(Checkpoint(onto, "both") if onto else state)]
            case landing.LandingRequested(check_only=True):
                return [landing.LandingFinished(self.check)]
            case workspace.TeardownRequested():
                return [workspace.SandboxClosed(None)]
            case KillRequested(command, role="shell"):
                return [CommandExited(command, 0, role="shell")]
        return []

    def work(self):
        number = self.of(life.IterationStarted)[-1].iteration
        facts = [rerun.AnswerServed(0, number, turn + 1) for turn in range(self.turns)]
        if self.failure is NO_ANSWER:
            facts.append(rerun.AnswerMissing(0, TurnAt(number, self.turns)))
        ended = {"signal": None if self.failure else "DONE", "failure": self.failure}
        rest = {"usage": Usage(), "text": "", "tagged": None, "conversation": None}
        return [*facts, *self.also, agent.AgentFinished(**ended, **rest)]

    def of(self, kind):
        return [one for one in self.decisions if isinstance(one, kind)]

    def play(self, stop_at=None):
        machine, facts = SupervisorMachine(self.spec), deque([life.RunStarted(1, "", self.spec)])
        self.steps = 0
        while facts:
            self.steps += 1
            if self.steps == stop_at:
                facts.appendleft(life.StopRequested(Failure("cancelled", "")))
            for decision in machine.take(Record(1, datetime.now(UTC), 0, "", facts.popleft())):
                self.decisions.append(decision)
                facts += self.answer(decision)
        assert isinstance(self.decisions[-1], life.RunEnded)
        [judged] = self.of(rerun.RerunJudged)
        return judged.verdict


ENTERS = shells.ShellRequested("shell-1", ("sh",), Person(login="a", host="b"))
REFUSED = gateway.ConnectionRefused(1, "example.com", 443, "not_allowed", "")
CHECKED = RecordedCheck(commit="merged", tip="tip", final=True)


@pytest.mark.parametrize(
    ("world", "tree", "outcome", "gone"),
    [
        (World(start()), True, True, None),
        (World(start(), files="other"), False, True, None),
        (World(start(), failure=CRASH), True, False, None),
        (World(start(), turns=1, failure=NO_ANSWER), True, False, None),
        (World(start(), also=[ENTERS]), None, True, None),
        (World(start(), failure=LOST), None, None, None),
        (World(start(files=None)), None, True, None),
        (World(start(files="first"), start(iteration=2)), False, True, None),
        (World(start(HANG), failure=HANG), True, True, False),
        (World(start(HANG), turns=1, failure=HANG), True, False, None),
        (World(start(IN_NO_TOOL, cut_off=True), failure=IN_BASH), True, False, None),
        (World(start(HANG), failure=NO_ANSWER), True, False, True),
        (World(start(HANG), failure=NO_ANSWER, also=[REFUSED]), True, False, None),
        (World(start(HANG), failure=CRASH), True, False, None),
        (World(start(HANG), turns=1, failure=NO_ANSWER), True, False, None),
        (World(start(HANG), turns=1), True, False, None),
        (World(start(QUOTA, cut_off=True), failure=NO_ANSWER), True, True, None),
        (World(start(QUOTA, cut_off=True), turns=1, failure=NO_ANSWER), True, False, None),
        (World(start(CHECK, check=CHECKED), check=CHECK), True, True, False),
        (World(start(CHECK, check=CHECKED)), True, False, True),
        (World(start(CHECK, check=CHECKED), failure=NO_ANSWER), True, False, None),
    ],
)
def test_the_verdict_claims_only_what_was_seen(world, tree, outcome, gone):
    verdict = world.play()
    assert (verdict.same_tree, verdict.same_outcome, verdict.failure_gone) == (tree, outcome, gone)


@pytest.mark.parametrize(
    ("then", "now", "code", "same"),
    [
        ("FAILED t.py::a - 1\nFAILED t.py::b", "FAILED t.py::b\nFAILED t.py::a - 2", 1, True),
        ("FAILED t.py::a", "FAILED t.py::b", 1, False),
        ("FAILED t.py::a", "No route to host", 1, False),
        ("", "", 127, False),
        ("a.c:3: error\ntook 1.2s", "a.c:3: error\ntook 0.9s", 1, True),
        ("a.c:3: error", "No route to host", 1, None),
    ],
)
def test_a_check_that_fails_for_another_reason_is_not_the_same_failure(then, now, code, same):
    then = Failure("check", f"The check failed:\n{then}", data={"exit_code": 1})
    now = Failure("check", f"The check failed:\n{now}", data={"exit_code": code})
    verdict = World(start(then, check=CHECKED), check=now).play()
    assert (verdict.same_outcome, verdict.failure_gone) == (same, False if same else None)


def test_a_request_without_an_answer_and_the_answers_that_it_leaves_are_named():
    verdict = World(start(), turns=1, failure=NO_ANSWER).play()
    assert (verdict.unanswered, verdict.unasked) == ((TurnAt(1, 1),), (TurnAt(1, 2),))
    assert (verdict.parted, verdict.served, verdict.turns) == (TurnAt(1, 1), 1, 2)


@pytest.mark.parametrize(("files", "commit"), [("tree", "merged"), ("other", "of other")])
def test_the_recorded_candidate_is_checked_only_for_the_same_files(files, commit):
    world = World(start(check=CHECKED), files=files)
    world.play()
    assert [one.work.head for one in world.of(landing.LandingRequested)] == [commit]


def test_a_later_iteration_begins_from_its_own_files_with_what_a_new_hook_made():
    world = World(start(iteration=2, state=Checkpoint("then", "files then")))
    world.spec = replace(world.spec, hooks=(Hook("cure"),))
    world.play()
    moved, restored = world.of(workspace.RestoreRequested)
    assert (moved.checkpoint.snapshot, moved.onto) == ("of set-up", "files then")
    assert restored.checkpoint == Checkpoint("then", "both")


def test_a_stop_at_any_step_ends_it_and_leaves_what_did_not_run_uncompared():
    starts = start(check=CHECKED), start(iteration=2, state=Checkpoint("then"))
    whole = World(*starts)
    assert whole.play().same_tree
    for step in range(2, whole.steps):
        world = World(*starts)
        verdict = world.play(stop_at=step)
        ran_both = len(world.of(agent.AgentRequested)) == 2
        assert verdict.same_tree is verdict.same_outcome is (True if ran_both else None), step
