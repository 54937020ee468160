"""Bugs to plant in the real machines, each with the invariant that must give it away."""

import inspect
import textwrap
from dataclasses import dataclass, field
from functools import partial

from sandreel.actors.agent.accounts import Accounts
from sandreel.actors.agent.machine import AgentMachine
from sandreel.actors.agent.stream import Stream
from sandreel.actors.expander.machine import ExpanderMachine
from sandreel.actors.fleet.machine import FleetMachine
from sandreel.actors.gateway.connections import Connections
from sandreel.actors.gateway.exchanges import Exchanges
from sandreel.actors.landing.check import Check
from sandreel.actors.landing.check_runs import CheckRuns
from sandreel.actors.landing.machine import LandingMachine
from sandreel.actors.landing.publication import Publication
from sandreel.actors.landing.queued_turn import QueuedTurn
from sandreel.actors.landing.turn import Turn
from sandreel.actors.queue.line import Line
from sandreel.actors.queue.machine import QueueMachine
from sandreel.actors.sandbox.machine import SandboxMachine
from sandreel.actors.supervisor import loop
from sandreel.actors.supervisor.attempt import Attempts
from sandreel.actors.supervisor.landing import Landing
from sandreel.actors.supervisor.leftovers import Leftovers
from sandreel.actors.supervisor.lifecycle import Lifecycle
from sandreel.actors.supervisor.loop import Loop
from sandreel.actors.supervisor.machine import SupervisorMachine
from sandreel.actors.supervisor.restarts import Restarts
from sandreel.actors.supervisor.shells import Shells
from sandreel.actors.supervisor.work import Work
from sandreel.events.agent import SignalSeen
from sandreel.events.landing import MoveRequested
from sandreel.events.life import AttemptSucceeded, WorkAccepted
from sandreel.events.spec import OutputSpec, RestartPolicy
from sandreel.events.tally import Tally
from tests.simulation.fleets import CROWD, Fleet
from tests.simulation.histories import histories, play
from tests.simulation.settings import PLAIN
from tests.simulation.stories import Alone, Proposed, Warm


@dataclass
class Mutant:
    name: str
    invariant: str
    method: str
    old: str
    new: str
    focus: dict = field(default_factory=dict)
    """For a rare bug: the stories, faults and settings that bring it out, not the seed's."""
    sweep: bool = False
    after: tuple | None = None
    """A type of event, and blows at positions counted from the first such event."""
    caught_at: int = 0
    """The seed to try first. A stale one costs only time."""

    def plant(self, monkeypatch):
        owner, name = self.method.rsplit(".", 1)
        method = getattr(OWNERS[owner], name)
        source = textwrap.dedent(inspect.getsource(method))
        assert source.count(self.old) == 1, f"{self.method} has changed; change the mutant too"
        made = {}
        exec(source.replace(self.old, self.new), method.__globals__, made)
        monkeypatch.setattr(OWNERS[owner], name, made[name])

    def hunt(self, seeds):
        """The first history in which its invariant breaks."""
        for seed in (self.caught_at, *seeds) if self.caught_at else seeds:
            for history in self._histories(seed):
                if history.violation and history.violation.invariant == self.invariant:
                    return history
        return None

    def _histories(self, seed):
        if not self.after:
            return histories(seed, self.sweep, **self.focus)
        kind, blows = self.after
        story = play(seed, {}, **self.focus).world.story
        found = [at for at, _, _, what in story if type(getattr(what, "event", None)) is kind]
        return (
            play(seed, {at + later: blow for later, blow in blows.items()}, **self.focus)
            for at in found[:1]
        )


OWNERS = {
    owner.__name__: owner
    for owner in (
        Check,
        CheckRuns,
        *(AgentMachine, Stream, ExpanderMachine, FleetMachine, SandboxMachine, SupervisorMachine),
        *(Accounts, Attempts, Landing, Leftovers, Lifecycle, Loop, Restarts, Work, Tally),
        *(LandingMachine, Turn),
        Shells,
        *(Line, QueueMachine, QueuedTurn),
        Publication,
        Connections,
        Exchanges,
        loop,
    )
}

NO_RESTARTS = {"restarts": RestartPolicy(max_restarts=0)}
CHECKED = {"check": "check", "max_iterations": 3}
PATIENT = RestartPolicy(max_restarts=20)
REWRITES = {"user commits": 0.5, "user takes a commit out": 0.5, "agent merges": 0.8}
NETWORK = {"faults": {"commands use the network": 1, "lose sandbox": 0.05}}


def crowd(faults):
    return {"stories": [partial(Fleet, scripts=[CROWD])], "faults": faults}


def alone(faults, settings=None, **rules):
    return {"stories": [Alone], "faults": faults, "rules": rules, "settings": settings}


REFUSED_DRAFTS = {
    "stories": [partial(Fleet, scripts=["box"])],
    "faults": {"agent asks": 0.5, "git hook refuses": 0.5},
}
BUGS = crowd({"agent writes a bug": 0.3})

TOLD = {"stories": [Alone], "faults": {"user tells the agent": 0.8}}

PLANTED = [
    Mutant(
        "a run ends while a person's shell is open",
        "nothing left running",
        "Lifecycle._wind_up",
        "yield from self.shells.close()",
        "pass",
        {"stories": [Alone], "faults": {"a person enters": 1}},
    ),
    Mutant(
        "a person gets a shell in a run that is ending",
        "nothing left running",
        "Shells.admit",
        "if self._closed:",
        "if False:",
        {"stories": [Alone], "faults": {"a person enters": 1}},
    ),
    Mutant(
        "a batch takes in candidates behind the one that passed",
        "nothing lands after a failure",
        "Line._batch",
        "not alike[-1].passed",
        "not any(one.passed for one in alike)",
        BUGS,
    ),
    Mutant(
        "a pass lands runs that have another check",
        "nothing lands after a failure",
        "Line._batch",
        "one.lands_with(chain[0])",
        "True",
        BUGS,
        caught_at=28,
    ),
    Mutant(
        "a candidate keeps its pass when it is built again",
        "nothing lands after a failure",
        "Line.take",
        "entry.built, entry.passed = report, None",
        "entry.built = report",
        crowd({"user commits": 0.4}),
    ),
    Mutant(
        "a stopped run stays in its batch",
        "nothing lands after a failure",
        "Line.take",
        "entry in self._moving",
        "entry.commit and not entry.leads",
        BUGS,
        caught_at=130,
    ),
    Mutant(
        "the run whose candidate failed is told, wherever it stands",
        "only the run at fault",
        "QueuedTurn._try_check",
        "yield _report(verdict)",
        "yield _report(verdict)\n    if verdict == 'failed':\n"
        "        yield landing.CheckFinished(order.commit, Failure('check', ''))",
        BUGS,
    ),
    Mutant(
        "a conflict with a run ahead counts before that has landed",
        "only the run at fault",
        "QueuedTurn._speculate",
        "suppress(Held, Failed)",
        "suppress(Failed)",
        BUGS,
        caught_at=13,
    ),
    Mutant(
        "the newest run goes first",
        "no run starves",
        "QueueMachine._hear",
        "line.entries[key] = entry",
        "line.entries = dict([*list(line.entries.items())[:1], (key, entry)]) | line.entries",
        BUGS,
    ),
    Mutant(
        "a run that has left keeps its place among `max_checks`",
        "does not hang",
        "QueueMachine._forget",
        "self._checking, ",
        "",
        BUGS,
    ),
    Mutant(
        "one check too many",
        "no false start",
        "QueueMachine._start_checks",
        "< self._max_checks",
        "<= self._max_checks",
        BUGS,
        caught_at=16,
    ),
    Mutant(
        "checks share the host's ports by default",
        "no false start",
        "QueueMachine._start_checks",
        "not self._may_share_ports and",
        "False and",
        BUGS,
        caught_at=42,
    ),
    Mutant(
        "a run that gave up its slot goes on without one",
        "no false start",
        "FleetMachine._note_slot",
        "key not in self._gave_up_slot",
        "True",
        BUGS,
        caught_at=18,
    ),
    Mutant(
        "a push overwrites a colleague's commit",
        "nothing forbidden is pushed",
        "Publication._push",
        "found.pushed and found.common != found.pushed",
        "False",
        {"stories": [Proposed], "faults": {"colleague pushes": 0.5}},
    ),
    Mutant(
        "a merge with a colleague's commit is pushed unchecked",
        "nothing forbidden is pushed",
        "Publication._push",
        "self._check(fork, commit)",
        "()",
        {"stories": [Proposed], "faults": {"colleague pushes": 0.5}, "rules": CHECKED},
    ),
    Mutant(
        "a merge with a colleague's commit passes only a check that the agent has weakened",
        "nothing forbidden is pushed",
        "Publication._check",
        "compared and compared.restored",
        "False",
        {
            "stories": [Proposed],
            "faults": {"colleague pushes": 0.8, "agent weakens the check": 0.8},
            "rules": CHECKED,
        },
    ),
    Mutant(
        "a push brings back what was taken out of the remote",
        "nothing forbidden is pushed",
        "Publication._push",
        "if found.taken_out:",
        "if False:",
        {"stories": [Proposed], "faults": {"colleague drops a commit": 0.5, "forge is down": 0.3}},
    ),
    Mutant(
        "a commit message that closes an issue is pushed",
        "nothing forbidden is pushed",
        "Turn._try_to_land",
        "if self._must_reword:",
        "if False:",
        {"stories": [Proposed], "faults": {"commit message closes an issue": 1}},
    ),
    Mutant(
        "a change to CI is pushed",
        "nothing forbidden is pushed",
        "Publication._guard",
        "refusal_to_push",
        "refusal",
        {"stories": [Proposed], "faults": {"agent makes a mess": 0.8}},
    ),
    Mutant(
        "a pull request whose answer was lost is opened again",
        "one pull request",
        "Publication._try",
        "existing.number if existing else None",
        "None",
        {"stories": [Proposed], "faults": {"forge is down": 0.3}},
    ),
    Mutant(
        "a closed pull request gets a successor",
        "one pull request",
        "Publication._try",
        "existing.number != self._wanted.supersedes",
        "False",
        {"stories": [Proposed], "faults": {"forge is down": 0.3, "pull request is closed": 0.8}},
    ),
    Mutant(
        "a message does not interrupt the agent",
        "messages arrive",
        "SupervisorMachine._receive",
        "if at_work and",
        "if False and",
        TOLD,
    ),
    Mutant(
        "an agent that ends just as a message comes has the last word",
        "messages arrive",
        "Attempts._note_messages",
        "if ended_by_itself and context.undelivered",
        "if False and context.undelivered",
        TOLD,
        caught_at=122,
    ),
    Mutant(
        "a new conversation lacks the messages that an earlier one had",
        "messages arrive",
        "Attempts._expand",
        "after_the_prompt(context.messages)",
        "after_the_prompt(told)",
        TOLD,
    ),
    Mutant(
        "a resume forgets the messages",
        "messages arrive",
        "Tally.see",
        "merged(so_far.messages, [event.message])",
        "()",
        TOLD,
    ),
    Mutant(
        "a message sets the agent's work aside",
        "paid once",
        "Loop._recover",
        "failure.kind in CUT_SHORT",
        "failure.kind in CUT_SHORT[:-1]",
        TOLD,
    ),
    Mutant(
        "a draft lands on the user's branch",
        "nothing lands after a failure",
        "Loop.conclude",
        "if iteration.error:",
        "if False:",
        {"stories": [Alone], "faults": {"agent asks": 0.8}},
    ),
    Mutant(
        "hooks learn again in a new sandbox, on the agent's files",
        "no way out",
        "SandboxMachine._set_up",
        " and not self._was_set_up",
        "",
        NETWORK,
    ),
    Mutant(
        "expressions may reach any host after an agent has run",
        "no way out",
        "Connections._ground",
        "not self.agent_has_started",
        "True",
        NETWORK,
    ),
    Mutant(
        "the agent may reach the hosts of the expressions",
        "no way out",
        "Connections._ground",
        "not access and any(",
        "self.agent_has_started or any(",
        NETWORK,
    ),
    Mutant(
        "a resumed run forgets that an agent has run",
        "no way out",
        "Tally.see",
        "agent_has_started=True",
        "agent_has_started=False",
        NETWORK,
    ),
    Mutant(
        "an allowed name leads to a link-local address",
        "no way out",
        "Connections._may_dial",
        "not hosts.is_local(address)",
        "True",
        NETWORK,
    ),
    Mutant(
        "requests pass side by side near the cap",
        "no false start",
        "Exchanges.admit",
        "not spending.has_room_for([*paid, asked])",
        "False",
        NETWORK,
        caught_at=129,
    ),
    Mutant(
        "the Gateway does not count what it has passed",
        "no false start",
        "Exchanges.ended",
        "self.spending.count(asked, ended.metered)",
        "pass",
        NETWORK,
        caught_at=129,
    ),
    Mutant(
        "the model's host takes a tunnel",
        "no way out",
        "Connections.request",
        "self._is_the_models(asked)",
        "False",
        NETWORK,
    ),
    Mutant(
        "what set-up reached is forgotten",
        "no false failure",
        "Connections.end_learning",
        "self._learned |= learning",
        "pass",
        NETWORK,
    ),
    Mutant(
        "a rate limit sets the attempt's work aside",
        "paid once",
        "Loop._recover",
        "failure.kind in CUT_SHORT",
        "False",
        {"faults": {"quota is spent": 0.5}},
    ),
    Mutant(
        "a new sandbox lacks the work from before a rate limit",
        "paid once",
        "Work.replace_if_lost",
        "self.restore(self.starting_point,",
        "self.restore(self.good,",
        {"faults": {"quota is spent": 0.5, "lose sandbox": 0.05}},
        caught_at=21,
    ),
    Mutant(
        "an interrupted conversation begins anew",
        "paid once",
        "Attempts._go_on",
        "if not interrupted or",
        "if interrupted or not interrupted or",
        {"faults": {"quota is spent": 0.5}},
    ),
    Mutant(
        "a full context leaves its work out of the next iteration",
        "no work dropped",
        "Loop._end_for_context",
        "self._work.mark_good(saved)",
        "yield from self._work.restore(self._work.good)",
        {"faults": {"agent fails": 0.5}, "rules": {"max_iterations": 3}},
    ),
    Mutant(
        "a fleet admits runs with no credit",
        "no false start",
        "FleetMachine._admit",
        "if not halt and self._faults.stopped:",
        "if False:",
        {"faults": {"agent fails": 0.9}},
    ),
    Mutant(
        "a killed agent costs nothing",
        "no false success",
        "Accounts.close",
        "    usage, found =",
        "    self._meter = self._meter if told_all else Meter()\n    usage, found =",
        {"faults": {"agent fails": 0.5}},
    ),
    Mutant(
        "the usage of a killed agent passes for exact",
        "no false success",
        "Accounts.close",
        "self._partial and not (told_all or self._all_seen)",
        "False",
        {"faults": {"agent fails": 0.5}},
    ),
    Mutant(
        "a failed run ends twice",
        "ends once",
        "Lifecycle._wind_up",
        "    workspace = None\n",
        "    workspace = None\n    if failure: yield RunEnded(self._outcome(failure, None))\n",
    ),
    Mutant(
        "a timeout forgets its command",
        "does not hang",
        "ExpanderMachine._evaluate",
        "isinstance(event, CommandExited):",
        "isinstance(event, CommandExited) and not evaluation.watch.timed_out:",
        {"faults": {"command is slow": 0.5}},
    ),
    Mutant(
        "a fleet keeps the place of a failed run",
        "does not hang",
        "FleetMachine._decide",
        "self._in_slots.discard(call.key)",
        "call.status == 'failed' or self._in_slots.discard(call.key)",
    ),
    Mutant(
        "no teardown after a failed set-up",
        "nothing left running",
        "Lifecycle._wind_up",
        "    workspace = None\n",
        "    workspace = None\n    if not work.clean:\n"
        "        return (yield RunEnded(self._outcome(failure, None)))\n",
    ),
    Mutant(
        "a resume forgets an iteration that has yet to be recorded as landed",
        "nothing lands twice",
        "Tally.see",
        "pending=accepted,",
        "",
    ),
    Mutant(
        "a fleet makes a recorded call again",
        "nothing lands twice",
        "FleetMachine._match",
        "    if key in self._to_recall:\n",
        "    record = None\n    if self._to_recall.pop(key, None):\n",
        caught_at=68,
    ),
    Mutant(
        "leftovers land without the signal",
        "no unfit leftovers",
        "Leftovers.may_land",
        "says_done(spec, iteration)",
        "True",
        {
            "stories": [Alone],
            "faults": {},
            "rules": {"commit_leftovers": None, "max_iterations": 1},
        },
    ),
    Mutant(
        "leftovers land although a git hook has refused them",
        "no unfit leftovers",
        "Loop._pass_hooks",
        "return saved, passed",
        "return replace(saved, head=saved.leftovers, leftovers=None), None",
        {"faults": {"git hook refuses": 0.5}},
    ),
    Mutant(
        "leftovers that do not land get no branch",
        "no work dropped",
        "Loop.conclude",
        "if saved.leftovers:",
        "if refusal:",
        caught_at=41,
    ),
    Mutant(
        "a run ends well without the signal that its prompt asked for",
        "no false success",
        "Lifecycle._outcome",
        "signal_missing=asked and",
        "signal_missing=False and",
    ),
    Mutant(
        "a branch moves after a stop",
        "nothing lands after a failure",
        "Turn._move",
        "self._context.raise_if_stopped()",
        "pass",
    ),
    Mutant(
        "a candidate that is built again is not checked again",
        "nothing lands after a failure",
        "Turn._try_to_land",
        "if self._needs_check(commit) and",
        "if self._needs_check(commit) and not self._checked and",
        caught_at=252,
    ),
    Mutant(
        "the check runs in the agent's sandbox",
        "nothing lands after a failure",
        "CheckRuns._clean",
        "in_check_sandbox=True",
        "in_check_sandbox=False",
    ),
    Mutant(
        "a check that the work changed is taken at its word",
        "nothing lands after a failure",
        "Check._judge",
        "elif compared.restored:",
        "elif False:",
        {
            "faults": {"agent writes a bug": 0.5, "agent weakens the check": 0.5},
            "rules": {"check": "check"},
        },
    ),
    Mutant(
        "a commit is checked again after an iteration that changed nothing",
        "no false start",
        "Check.run",
        "failure = self._verdicts.get(commit)",
        "failure = self._verdicts.pop(commit, None) and None",
        {"stories": [Alone], "faults": {"agent writes a bug": 0.8}, "rules": CHECKED},
        caught_at=11,
    ),
    Mutant(
        "an agent is paid again when only a hook is missing",
        "no false start",
        "Check._explain",
        "raise self._lacks_set_up(failure, survey)",
        "return failure",
        {"stories": [Alone], "faults": {"agent installs": 0.8}, "rules": CHECKED},
    ),
    Mutant(
        "an ignored file that the work needs is taken for a missing hook",
        "no false failure",
        "Check._explain",
        "runs.clean(base, again)",
        "runs.clean(base, commit)",
        {"faults": {"agent installs": 0.5}, "rules": {"check": "check"}},
    ),
    Mutant(
        "an agent is paid though the check's program is missing",
        "no false start",
        "Lifecycle.live",
        "if not pending and not self._is_over():",
        "if False:",
    ),
    Mutant(
        "host hooks run on the candidate",
        "no false start",
        "SandboxMachine._make_check_sandbox",
        "request.base",
        "request.commit",
    ),
    Mutant(
        "the agent goes on in a sandbox whose server was ended for the check",
        "no false start",
        "Landing._verdict",
        "self._work.lose()",
        "pass",
        caught_at=47,
    ),
    Mutant(
        "the check's sandbox stays after a fault",
        "nothing left running",
        "CheckRuns._clean",
        "yield from self._tear_down(collect=False)",
        "pass",
    ),
    Mutant(
        "the guards' refusal is ignored",
        "nothing forbidden lands",
        "Turn._guard",
        "raise Held(refusal)",
        "pass",
        caught_at=52,
    ),
    Mutant(
        "work that conflicts gets a branch although it holds a secret",
        "nothing forbidden lands",
        "Turn._keep",
        "if self._may_leak:",
        "if False:",
        {"faults": {"agent makes a mess": 0.8, "user commits": 0.8}},
        caught_at=71,
    ),
    Mutant(
        "a reversal is held as the agent made it",
        "nothing forbidden lands",
        "Turn._look_for_reversals",
        "self._head, self._commits = found.repaired, (found.repaired,)",
        "pass",
        {"faults": {"agent resets softly": 0.8, "user commits": 0.8}},
    ),
    Mutant(
        "a branch that was rewritten gets a plain merge",
        "nothing forbidden lands",
        "Turn._candidate",
        "tip and found.taken_out",
        "False",
        {"faults": REWRITES},
    ),
    Mutant(
        "what the agent merged is forgotten to have been the branch's",
        "nothing forbidden lands",
        "LandingMachine.step",
        "context.former[tip] = None",
        "pass",
        {"faults": REWRITES},
        caught_at=253,
    ),
    Mutant(
        "a warm sandbox brings back what was taken out after its run",
        "nothing forbidden lands",
        "Lifecycle._outcome",
        "work.landed if spec.borrowed else None",
        "None",
        {"stories": [Warm], "faults": REWRITES, "rules": {"check": "check"}},
        caught_at=183,
    ),
    Mutant(
        "the result lists the originals of commits that were carried over",
        "no false success",
        "Turn.take",
        "self._kept_branch, self._commits)",
        "self._kept_branch)",
        {"faults": REWRITES},
    ),
    Mutant(
        "a missing exit status counts as 0",
        "nothing lands after a failure",
        "AgentMachine._verdict",
        "exited.exit_code == 0",
        "not exited.exit_code",
        alone({"agent fails": 0.8}, {"agents": (PLAIN,)}, max_iterations=1, check=None),
        caught_at=13,
    ),
    Mutant(
        "a stream with no result is a success",
        "nothing lands after a failure",
        "AgentMachine._cut_short",
        "if stream.finished or",
        "if True or",
        {"stories": [Alone], "faults": {"agent fails": 0.5}},
    ),
    Mutant(
        "a heartbeat is progress",
        "does not hang",
        "Stream._follow",
        "type(last) is not Heartbeat",
        "True",
        {"stories": [Alone], "faults": {"agent hangs with heartbeats": 0.5}},
    ),
    Mutant(
        "the time for which all was frozen is the agent's silence",
        "no false failure",
        "AgentMachine.step",
        "min(process.heard + event.seconds, now)",
        "process.heard",
        {"stories": [Alone], "faults": {"all is frozen": 0.5}},
    ),
    Mutant(
        "a workspace goes although it could not be saved",
        "no work dropped",
        "Lifecycle._wind_up",
        "TeardownRequested(work.state.unsaved)",
        "TeardownRequested(False)",
    ),
    Mutant(
        "a new remote sandbox starts from the base",
        "no work dropped",
        "Work.replace_if_lost",
        "yield from self.restore(self.starting_point, ignored=ignored)",
        "pass",
        alone({"lose sandbox": 0.1}, max_iterations=3, check=None, commit_leftovers=None),
        caught_at=12,
    ),
    Mutant(
        "the next iteration is not told of a near miss",
        "no false start",
        "Loop._notes",
        "(self._feedback(), missed)",
        "(self._feedback(),)",
        {"stories": [Alone], "faults": {}, "rules": {"max_iterations": 3, "check": None}},
    ),
    Mutant(
        "a tool call does not withdraw the signal",
        "no false success",
        "Stream._note",
        "self._report(self.signals.tool_called())",
        "pass",
    ),
    Mutant(
        "an agent that is killed after its grace has failed",
        "no false failure",
        "AgentMachine._verdict",
        " or process.killed:",
        ":",
    ),
    Mutant(
        "a replaced sandbox gets no hooks",
        "no false start",
        "SandboxMachine._set_up",
        "not (again and self._abort)",
        "not again",
    ),
    Mutant(
        "a final fault restarts",
        "no false start",
        "Restarts.recover",
        "failure.final or ",
        "",
        caught_at=34,
    ),
    Mutant(
        "the loop goes on after the signal",
        "no false start",
        "Lifecycle._is_over",
        "last.signal or used_up",
        "used_up",
    ),
    Mutant(
        "restarts never run out",
        "no false start",
        "Restarts.recover",
        "len(self._times) >= policy.max_restarts",
        "False",
    ),
    Mutant(
        "a budget of time ends nothing",
        "no false start",
        "SupervisorMachine._observe",
        'return self._halt(out_of_time(self._budget, "run"))',
        "pass",
        caught_at=39,
    ),
    Mutant(
        "usage is counted twice",
        "no false success",
        "SupervisorMachine._observe",
        "context.usage = event.total",
        "context.usage += event.total",
    ),
    Mutant(
        "a budget is used up at half of it",
        "no false failure",
        "SupervisorMachine._observe",
        "event.total\n",
        "event.total\n            return self._halt("
        "overspent(self._budget, event.total + event.total, 'run'), gentle=True)\n",
        caught_at=197,
    ),
    Mutant(
        "the backoff's jitter is not in the log",
        "replay agrees",
        "Restarts._backoff",
        "{self._context.spec.nonce}",
        "{id(self)}",
    ),
]

FOUND = [
    Mutant(
        "a commit that is stopped in a git hook, and exits cleanly, is taken to have been made",
        "no false success",
        "Leftovers._commit",
        "if context.hard_halt:  # Even",
        "if context.hard_halt and watch.problem:  # Even",
        {
            "stories": [Alone],
            "faults": {"git hook refuses": 0},
            "rules": {"commit_leftovers": None, "max_iterations": 1, "check": None},
        },
        after=(WorkAccepted, {5: "stop"}),
    ),
    Mutant(
        "held work is copied again with its leftovers, and the result lists the first copies",
        "no false success",
        "Loop.conclude",
        "if held and self._landing.held:",
        "if False:",
        {
            "stories": [Alone],
            "faults": {
                "user takes a commit out": 0.9,
                "user has edits": 0.9,
                "git hook refuses": 0.9,
            },
            "rules": {"commit_leftovers": None, "max_iterations": 1, "check": None},
        },
        caught_at=72,
    ),
    Mutant(
        "a fleet is halted after its end",
        "replay agrees",
        "FleetMachine.step",
        "if self._ended:",
        "if False:",
        {
            "stories": [partial(Fleet, scripts=["a"])],
            "faults": {"sandbox does not start": 0.9},
            "rules": NO_RESTARTS,
        },
        sweep=True,
    ),
    Mutant(
        "commits that have landed are left out of the result if git then fails",
        "no work dropped",
        "Loop.conclude",
        "fault = failed\n",
        "if not final: raise\n",
        {"stories": [Alone], "faults": {"git fails": 0.04}, "rules": CHECKED},
        caught_at=66,
    ),
    Mutant(
        "a run that is resumed only to be wound up names no ref for its uncommitted work",
        "no work dropped",
        "Lifecycle._outcome",
        "spec.progress.last or ",
        "",
        {"stories": [Alone], "faults": {}, "rules": {"commit_leftovers": False}},
        caught_at=56,
    ),
    Mutant(
        "a sandbox that was started only to save a run's work is lent without its hooks",
        "no false start",
        "Work.set_up",
        "bare or self._context.halt is not None",
        "False",
        {"stories": [Warm], "faults": {"lose sandbox": 0.1}},
    ),
    Mutant(
        "the next run in a warm sandbox forgets that it lacks its hooks",
        "no false start",
        "Work.set_up",
        "if again and not self.remote:",
        "if not self.remote:",
        {"stories": [Warm], "faults": {"lose sandbox": 0.1}},
        caught_at=50,
    ),
    Mutant(
        "after a power cut, a warm sandbox's workspace is removed unsaved",
        "no work dropped",
        "Tally.see",
        'self.spec.mode == "hold"',
        "False",
        {"stories": [Warm], "faults": {}},
        after=(SignalSeen, {0: "power"}),
        caught_at=42,
    ),
    Mutant(
        "a second lost sandbox during a save ends a run that has restarts left",
        "no false failure",
        "Work.save_as",
        "yield from self._restarts.recover(failed.failure)",
        "raise",
        {"stories": [Alone], "faults": {"lose sandbox": 0.1}},
    ),
    Mutant(
        "`collect` asks again for a sandbox that can never start",
        "no false start",
        "SandboxMachine._set_up",
        "raise Failed(self._refused)",
        "pass",
        {
            "stories": [Alone],
            "faults": {"lose sandbox": 0.05, "sandbox does not start": 0.5},
            "rules": {"check": "check", "max_iterations": 1, "restarts": PATIENT},
            "settings": {"collect": ("report",)},
        },
    ),
    Mutant(
        "a resumed run takes a warm sandbox's later state for its own finished work",
        "no false success",
        "Lifecycle._take_over",
        " or self._spec.borrowed",
        "",
        {
            "stories": [partial(Fleet, scripts=["box"])],
            "faults": {},
            "rules": {"max_iterations": 1, "check": None},
        },
        after=(AttemptSucceeded, {0: "disk", 14: "kill"}),
    ),
    Mutant(
        "a sandbox that is lost between iterations is said to take the next one's work",
        "no false failure",
        "Loop._save_failed_attempt",
        "self._attempts.agent_asked",
        "True",
        {"stories": [Alone], "faults": {"lose sandbox": 0.1}},
    ),
    Mutant(
        "the hooks of a new sandbox run over work that is yet to be saved",
        "ends once",  # The workspace's table refuses it.
        "Work.save_as",
        "bool(self._context.spec.hooks)",
        "False",
        {"stories": [Alone], "faults": {"lose sandbox": 0.1}},
    ),
    Mutant(
        "what the hooks of a new sandbox make is taken for the agent's work",
        "nothing lands after a failure",
        "Work.replace_if_lost",
        "(self.remote or context.spec.hooks) and",
        "self.remote and",
        {"stories": [Alone], "faults": {"lose sandbox": 0.1}},
    ),
    Mutant(
        "what a failed hook made in a warm sandbox is taken for the next run's work",
        "nothing lands after a failure",
        "Lifecycle._set_up",
        " or work.state.littered",
        "",
        {
            "stories": [Warm],
            "faults": {"lose sandbox": 0.05, "hook fails": 0.3},
            "rules": {"commit_leftovers": True, "check": None, "max_iterations": 1},
        },
        caught_at=6683,
    ),
    Mutant(
        "a question that comes in place of the output is passed over",
        "paid once",
        "Attempts._get_output",
        "self._raise_if_it_asks(finished)",
        "pass",
        alone(
            {"agent asks": 0.4, "bad output": 0.8, "agent writes a bug": 0.8},
            {"output": OutputSpec(tag="answer", type_name="int", max_retries=2)},
            **CHECKED,
        ),
        caught_at=38,
    ),
    Mutant(
        "a draft that the hooks refused lands with the sandbox's next run",
        "nothing lands after a failure",
        f"{loop.__name__}.keep_draft",
        "if not saved.leftovers:",
        "if True:",
        REFUSED_DRAFTS,
        caught_at=26,
    ),
    Mutant(
        "a stop while leftovers are held leaves the commits that landed out of the result",
        "no work dropped",
        "Lifecycle._outcome",
        "*self._loop.landed, ",
        "",
        {
            "stories": [Alone],
            "faults": {"quota is spent": 0.5},
            "rules": {"commit_leftovers": None, "max_iterations": 1, "check": None},
        },
        after=(MoveRequested, {0: "stop"}),
        caught_at=36,
    ),
]
"""What the simulation has found in the product. Each mutant puts one of these bugs back."""
