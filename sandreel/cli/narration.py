"""A line for each event that a person wants to hear of, live or in a replay."""

from collections.abc import Callable

from sandreel.events import (
    agent,
    commands,
    fleet,
    gateway,
    landing,
    life,
    pull_requests,
    rerun,
    shells,
    tasks,
    workspace,
)
from sandreel.events.base import Event
from sandreel.replay.access_words import access_lines
from sandreel.replay.sentences import sentence
from sandreel.replay.wording import call_of, duration, gist

_ALWAYS = frozenset(
    {
        life.IterationStarted,
        life.RestartScheduled,
        life.QuotaParked,
        life.AbortRequested,
        life.WarningRaised,
        commands.CommandTimedOut,
        shells.ShellRequested,
        agent.ExpressionEvaluated,
        agent.SignalSeen,
        agent.SignalWithdrawn,
        agent.SignalIgnored,
        agent.IdleKilled,
        gateway.HostsLearned,
        rerun.ResultDiffered,
        rerun.AnswerWithheld,
        landing.CheckFinished,
        landing.BranchMoved,
        pull_requests.BranchPushed,
        pull_requests.PullRequestOpened,
        workspace.SandboxWaiting,
        fleet.FleetStarted,
        fleet.FleetHalted,
        fleet.FleetEnded,
        tasks.MessageReceived,
    }
)


def narrate(event: Event) -> str | None:
    """What a live run prints for an event, if anything."""
    if type(event) in _ALWAYS:
        return sentence(event, whole=True)
    match event:
        case agent.ToolCalled(_, name, summary):
            return call_of(name, gist(summary, 200))
        case life.RunStarted(spec=spec):
            warnings = (sentence(life.WarningRaised(one), whole=True) for one in spec.warnings)
            return "\n".join([sentence(event), *access_lines(spec), *warnings])
        case commands.CommandStarted() if event.invocation.role not in ("agent", "expression"):
            return sentence(event)
        case tasks.TaskReported(state="needs_you", repeated=False):
            return sentence(event)
        case fleet.CallEnded(call) if call.error:
            return sentence(event, whole=True)
        case life.RunEnded() | fleet.CallRefused() | fleet.ResultReleased(recalled=True):
            return sentence(event)  # The closing report gives the cause.
    return None


class Narrator:
    """Turns one log's events into whole lines, with the agent's words set off from ours."""

    MARGIN = "     | "
    LONGEST = 4096

    def __init__(
        self, *, words: bool = True, tell: Callable[[Event], str | None] = narrate
    ) -> None:
        self._words, self._tell, self._partial = words, tell, ""

    def lines(self, event: Event, clock: float, label: str = "") -> str | None:
        if isinstance(event, agent.AgentSpoke):
            return self._speak(event.text) if self._words else None
        if not self._words and isinstance(event, agent.ToolCalled | agent.ExpressionEvaluated):
            return None
        told = self._tell(event)
        if told is None:
            return None
        prefix = f"{duration(clock):>4} {label}"
        line = prefix + told.replace("\n", "\n" + " " * len(prefix))
        return f"{self._speak(chr(10))}\n{line}" if self._partial else line

    def rest(self) -> str | None:
        """Words whose line never ended."""
        return self._speak("\n") if self._partial else None

    def _speak(self, text: str) -> str | None:
        whole, found, self._partial = (self._partial + text).rpartition("\n")
        if len(self._partial) > self.LONGEST:
            whole, found, self._partial = whole + found + self._partial, "\n", ""
        return self.MARGIN + whole.replace("\n", "\n" + self.MARGIN) if found else None
