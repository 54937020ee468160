"""What a different decision means for the run, in words that follow "With NAME = VALUE, ".

They say only what the decision itself settles. How the agent or the world would have answered it
is not in the log.
"""

from dataclasses import dataclass

from sandreel.events import agent, commands, fleet, landing, life, workspace
from sandreel.events.base import Event
from sandreel.events.spec import Rules
from sandreel.events.values import Failure
from sandreel.replay.wording import duration, gist

_OF_AN_ITERATIONS_END = (
    workspace.SaveRequested,
    workspace.TeardownRequested,
    workspace.CollectRequested,
    workspace.ConversationKeepRequested,
    landing.LandingRequested,
    life.IterationEnded,
    life.IterationStarted,
)


@dataclass(frozen=True, kw_only=True)
class Change:
    """The `old` decision and the `new` one, at `clock`. A fleet has no rules.

    `wait` is how much later the new settings' deadline comes, if the old decision came of a timer.
    """

    old: Event | None
    new: Event | None
    clock: float
    iteration: int = 0
    old_rules: Rules | None = None
    new_rules: Rules | None = None
    wait: float | None = None

    @property
    def when(self) -> str:
        return f"at {duration(self.clock)}" + f" in iteration {self.iteration}" * bool(
            self.iteration
        )

    @property
    def more_time(self) -> str:
        return f", but would have had {self.wait:.4g} s more" if self.wait else ""


def outcome_of(change: Change) -> str:
    if not (change.old_rules and change.new_rules):
        return _of_a_fleet(change)
    rules = change.old_rules, change.new_rules
    told = _of_restarts(change) or _of_iterations(change, *rules)
    told = told or _brought_about(change, rules[1]) or _spared(change)
    return told or f"the run would have taken another course {change.when}"


def _failed(failure: Failure) -> str:
    return f"the run would have failed ({failure.kind})"


def _of_restarts(change: Change) -> str | None:
    again = f"iteration {change.iteration} would have started again"
    match change.old, change.new:
        case life.RestartScheduled() as old, life.RestartScheduled() as new if (
            old.agent == new.agent
        ):
            return f"{again} after {new.delay:g} s, and not {old.delay:g} s"
        case _, life.RestartScheduled(failure, delay, name):
            return f"{again} after its failure ({failure.kind}), in {delay:g} s, with {gist(name)}"
        case _, life.QuotaParked(delay=delay):
            return f"the run would have waited {duration(delay)} for its quota {change.when}"
        case life.RestartScheduled(failure), _:
            return f"{_failed(failure)} {change.when}, with no restart"
        case life.QuotaParked(), _:
            return (
                f"the run would have failed (rate_limit) {change.when}, with no wait for the quota"
            )
    return None


def _of_iterations(change: Change, old: Rules, new: Rules) -> str | None:
    number, sides = change.iteration, (change.old, change.new)
    if not any(isinstance(side, _OF_AN_ITERATIONS_END) for side in sides):
        return None
    if number == new.max_iterations < old.max_iterations:
        return f"the run would have stopped after iteration {number}"
    if isinstance(change.new, life.IterationStarted):
        return f"the run would have gone on to iteration {change.new.iteration}"
    if number == old.max_iterations < new.max_iterations:
        return f"the run could have gone on after iteration {number}"
    if isinstance(change.old, life.IterationStarted):
        return f"the run would have failed (no_progress) after iteration {number}"
    if old.commit_leftovers != new.commit_leftovers:
        fate = "committed, to land" if new.commit_leftovers else "kept from landing"
        return f"what the agent left uncommitted in iteration {number} would have been {fate}"
    return None


def _brought_about(change: Change, rules: Rules) -> str | None:
    when = change.when
    match change.new:
        case agent.IdleKilled(seconds, tool):
            during = f" in its {gist(tool)} call" if tool else ""
            restarts = "idle_timeout" in rules.restarts.restart_on
            return (
                f"the agent would have been killed {when}, after {seconds:g} s of silence{during}, "
                f"and the {'attempt' if restarts else 'run'} would have failed"
            )
        case agent.GraceExpired():
            return f"the agent, which was done, would have been closed sooner, {when}"
        case agent.SignalSeen(signal):
            end = "fail" if signal in rules.failure_signals else "complete"
            return f"{gist(signal)} would have counted as the signal to {end} the run, {when}"
        case life.AbortRequested(failure) | commands.LimitReached(failure):
            return f"the run would have been stopped ({failure.kind}) {when}"
        case agent.ExpansionFailed(failure) | landing.LandingFinished(failure=Failure() as failure):
            return f"{_failed(failure)} {when}"
        case commands.CommandTimedOut(role="expression"):
            return f"the run would have failed {when}, since an expression of its prompt timed out"
        case commands.CommandTimedOut(role=role):
            return (
                f"the {role} would have timed out {when}, so that work would not have landed then"
            )
    return None


def _spared(change: Change) -> str | None:
    when, more = change.when, change.more_time
    match change.old:
        case agent.IdleKilled():
            return f"the agent would not have been killed {when}{more}"
        case agent.GraceExpired():
            return f"the agent, which was done, would not have been closed {when}{more}"
        case agent.SignalSeen(signal):
            return f"{gist(signal)} would not have counted as a signal {when}, nor ended the run"
        case life.AbortRequested(failure) | commands.LimitReached(failure):
            return f"the run would not have been stopped ({failure.kind}) {when}{more}"
        case agent.ExpansionFailed(failure) | landing.LandingFinished(failure=Failure() as failure):
            return f"the run would not have failed ({failure.kind}) {when}"
        case commands.CommandTimedOut(role=role):
            return f"the {role} would not have timed out {when}{more}"
        case agent.AgentFinished() | agent.SignalWithdrawn():
            return f"the agent's last words in iteration {change.iteration} would count otherwise"
    return None


def _of_a_fleet(change: Change) -> str:
    when = change.when
    match change.old, change.new:
        case _, fleet.FleetHalted(failure):
            return f"the fleet would have stopped its runs ({failure.kind}) {when}"
        case fleet.FleetHalted(failure), _:
            return f"the fleet would not have stopped its runs ({failure.kind}) {when}"
        case _, fleet.CallAdmitted(key):
            return f"{gist(key)} would have started {when}, without waiting"
        case _, fleet.CallRefused(key):
            return f"{gist(key)} would not have started"
        case fleet.CallAdmitted(key), _:
            return f"{gist(key)} would have had to wait {when}"
    return f"the fleet would have taken another course {when}"
