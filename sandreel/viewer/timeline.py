"""What each actor was doing from when to when, as bars on lanes."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from sandreel.actors.watch import brief
from sandreel.events import agent, checks, commands, fleet, landing, life, queue, workspace
from sandreel.events.base import Event, TimerFired
from sandreel.events.spec import Rules
from sandreel.events.values import Failure
from sandreel.replay.model.activities import (
    Activity,
    AgentTurn,
    Attempt,
    Began,
    Command,
    Ended,
    ToolCall,
)
from sandreel.replay.model.fold import Updates
from sandreel.replay.wording import awaited

HOLD_LANES = ("Supervisor", "Sandbox")
RUN_LANES = (*HOLD_LANES, "Expander", "Agent", "Tools", "Idle, grace")
WORTH_DRAWING = 0.02
"""A silence is drawn if it used up this much of what was allowed."""

_LOOKS = {"completed": "landing", "finished": "iteration", "failed": "bad"}
_DRAWN_AS_ACTIVITIES = (agent.ToolCalled, agent.ToolFinished)
_SANDBOX_JOBS: dict[type[Event], str] = {
    workspace.WorkspaceRequested: "clone",
    workspace.SandboxRequested: "start",
    workspace.RescueRequested: "rescue",
    workspace.RefreshRequested: "refresh",
    workspace.SaveRequested: "save",
    workspace.RestoreRequested: "restore",
    workspace.CollectRequested: "collect",
    workspace.ConversationLoadRequested: "conversation",
    workspace.ConversationKeepRequested: "conversation",
    workspace.TeardownRequested: "close",
    checks.CheckWorkspaceRequested: "clone",
    checks.CheckSandboxRequested: "start",
    checks.CheckTeardownRequested: "close",
}
_SANDBOX_REPLIES = (
    workspace.WorkspaceCreated,
    workspace.SandboxStarted,
    workspace.WorkRescued,
    workspace.WorkspaceRefreshed,
    workspace.WorkSaved,
    workspace.WorkspaceRestored,
    workspace.FilesCollected,
    workspace.ConversationCopied,
    workspace.SandboxClosed,
    checks.CheckWorkspaceCreated,
    checks.CheckSandboxStarted,
    checks.CheckSandboxClosed,
)


def _look_of(failure: Failure | None) -> str | None:
    return None if not failure else "asked" if failure.question else "bad"


class _Call(NamedTuple):
    key: str


class Span(msgspec.Struct, array_like=True, gc=False):
    """From event `first` to event `last`, which is null while it lasts.

    `kind` chooses its look. `limit` is the seconds that a silence was allowed. `entry` is a call's
    place in the transcript, which its event does not tell: one read of output may hold several.
    """

    lane: str
    kind: str
    label: str
    first: int
    last: int | None = None
    limit: float | None = None
    entry: int | None = None


class Timeline:
    def __init__(self, entry_of: Callable[[Activity], int | None]) -> None:
        self._entry_of = entry_of
        self.lanes: dict[str, None] = {}
        self.spans: list[Span] = []
        self._open: dict[str | _Call | Activity, Span] = {}
        self._rules = Rules()
        self._agent = ""
        self._open_calls = 0
        self._silence: Span | None = None
        self._heard = 0.0

    @property
    def all_spans(self) -> list[Span]:
        return [*self.spans, self._silence] if self._silence else self.spans

    def see(self, index: int, time: float, event: Event, updates: Updates) -> None:
        if isinstance(event, life.RunStarted | fleet.FleetStarted):
            self.cut(index - 1)
        if isinstance(event, life.RunEnded | fleet.FleetEnded):
            self._end_all(index)
        for update in updates:
            if isinstance(update, Began):
                self._see_begin(index, time, update.activity)
            elif isinstance(update, Ended):
                self._see_end(index, time, update.activity)
        if type(event) in _DRAWN_AS_ACTIVITIES:
            return
        if not self._see_silence(index, time, event):
            self._see_supervisor(index, event)
            self._see_sandbox(index, event)
            self._see_queue(index, event)
            self._see_fleet(index, event)

    def cut(self, index: int) -> None:
        """A log stops there, in the midst of whatever is under way."""
        for key, span in self._open.items():
            if isinstance(key, _Call):
                span.label = "no result"
        self._end_all(index, "cut")

    def _see_begin(self, index: int, time: float, activity: Activity) -> None:
        match activity:
            case ToolCall(logged=True, name=name, summary=summary):
                self._begin(activity, "Tools", "tool", f"{name} {summary}", index)
                self._open_calls += 1
                self._set_patience()
            case Attempt(iteration=iteration, number=number):
                label = f"iteration {iteration}" + (f", attempt {number}" if number > 1 else "")
                self._begin("phase", "Supervisor", "iteration", label, index)
            case AgentTurn(name=name):
                self._agent = name
            case Command(invocation=invocation) if invocation.agent is not None:
                self._begin("agent", "Agent", "agent", self._agent, index)
                if not invocation.terminal:
                    self._listen(index, time)
            case Command(invocation=invocation):
                label = f"{invocation.role}: {''.join(invocation.argv[-1:])}"
                self._begin(activity, "Sandbox", "command", label, index)

    def _see_end(self, index: int, time: float, activity: Activity) -> None:
        match activity:
            case ToolCall(failed=failed) if activity in self._open:
                self._end(activity, index, ("bad" if failed else None) if activity.ended else "cut")
                self._open_calls -= 1
                if activity.ended:  # Else the silence that is about to end was the tool's.
                    self._set_patience()
            case AgentTurn(failure=failure):
                self._break_silence(index, time)
                self._end("grace", index)
                self._end("agent", index, "bad" if failure else None)
            case Command(exit_code=code):
                self._end(activity, index, "bad" if code != 0 else None)

    def _see_silence(self, index: int, time: float, event: Event) -> bool:
        match event:
            case commands.CommandOutput():
                if event.role == "agent" and self._silence:
                    self._break_silence(index, time)
                    self._listen(index, time)
            case agent.GraceStarted(seconds):
                self._silence = None
                self._begin("grace", "Idle, grace", "grace", f"grace {seconds:g} s", index)
            case agent.SignalWithdrawn() if "grace" in self._open:
                self._end("grace", index)
                self._listen(index, time)
            case agent.GraceExpired() if "grace" in self._open:
                self._open["grace"].label += ", expired"
                self._end("grace", index)
            case agent.IdleKilled(seconds) if self._silence:
                self._silence.kind, self._silence.label = "killed", f"idle {seconds:g} s, killed"
                self._break_silence(index, time)
            case _:
                return False
        return True

    def _listen(self, index: int, time: float) -> None:
        self._silence, self._heard = Span("Idle, grace", "idle", "silence", index), time
        self._set_patience()

    def _set_patience(self) -> None:
        if self._silence:
            rules = self._rules
            self._silence.limit = rules.tool_timeout if self._open_calls else rules.idle_timeout

    def _break_silence(self, index: int, time: float) -> None:
        silence, self._silence = self._silence, None
        if silence and time - self._heard >= WORTH_DRAWING * (silence.limit or 0):
            silence.last = index
            self.spans.append(silence)

    def _see_supervisor(self, index: int, event: Event) -> None:
        def phase(kind: str, label: str) -> None:
            self._begin("phase", "Supervisor", kind, label, index)

        match event:
            case life.RunStarted(spec=spec):
                self.lanes |= dict.fromkeys(HOLD_LANES if spec.mode == "hold" else RUN_LANES)
                self._rules = spec.rules
            case workspace.SetupRequested():
                phase("chore", "set-up")
            case life.RestartScheduled(failure):
                phase("wait", f"backoff after {failure.kind}")
            case life.QuotaParked():
                phase("wait", "waiting for the quota")
            case landing.CandidateRequested(branch):
                # In a merge queue, a candidate is built again whenever those ahead of it change.
                if not ((now := self._open.get("phase")) and now.kind == "landing"):
                    phase("landing", f"landing on {branch}")
            case landing.CheckFinished(failure=failure) if failure:
                self._end("phase", index, "bad")
            case landing.KeepRequested():
                self._end("phase", index, "bad")
            case life.IterationEnded(iteration):
                self._end("phase", index, _look_of(iteration.error))
            case life.SandboxHeld():
                phase("chore", "held")
            case life.RunLeft(_, status):
                self._end("phase", index, _LOOKS.get(status, "cut"))
                phase("chore", "held")
            case life.RunJoined(run_id):
                phase("iteration", f"run {run_id}")
            case workspace.TeardownRequested():
                phase("chore", "teardown")
            case agent.ExpansionRequested():
                self._begin("prompt", "Expander", "prompt", "prompt", index)
            case agent.PromptExpanded():
                self._end("prompt", index)
            case agent.ExpansionFailed():
                self._end("prompt", index, "bad")
            case TimerFired() if (now := self._open.get("phase")) and now.kind == "wait":
                self._end("phase", index)

    def _see_sandbox(self, index: int, event: Event) -> None:
        if job := _SANDBOX_JOBS.get(type(event)):
            self._begin("job", "Sandbox", "chore", job, index)
        elif isinstance(event, _SANDBOX_REPLIES):
            self._end("job", index)
        elif isinstance(event, life.StepFailed):
            self._end("job", index, "bad")

    def _see_queue(self, index: int, event: Event) -> None:
        match event:
            case queue.PlaceChanged(place):
                self.lanes["Queue"] = None
                label = f"number {place.position}: {awaited(place.waits_for, place.run)}"
                self._begin("queue", "Queue", "wait", label, index)
            case queue.ReportSent(queue.Report("left")) | landing.LandingFinished():
                self._end("queue", index)

    def _see_fleet(self, index: int, event: Event) -> None:
        match event:
            case fleet.CallMade(call):
                self.lanes[call.key] = None
                self._begin(_Call(call.key), call.key, "wait", "queued", index)
            case fleet.CallAdmitted(key):
                self._begin(_Call(key), key, "agent", "running", index)
            case fleet.CallRefused(key) | fleet.ResultReleased(key):
                self._end(_Call(key), index)
            case fleet.CallEnded(call):
                look = _look_of(call.failed_with) or _LOOKS.get(call.status or "", "cut")
                if span := self._open.get(_Call(call.key)):
                    span.label = "asked" if look == "asked" else call.status or "no result"
                self._end(_Call(call.key), index, look)

    def _begin(
        self, key: str | _Call | Activity, lane: str, kind: str, label: str, index: int
    ) -> None:
        self._end(key, index)
        self._open[key] = Span(lane, kind, brief(label, 80), index)
        if isinstance(key, Activity):
            self._open[key].entry = self._entry_of(key)
        self.spans.append(self._open[key])

    def _end(self, key: str | _Call | Activity, index: int, kind: str | None = None) -> None:
        if span := self._open.pop(key, None):
            span.last, span.kind = index, kind or span.kind

    def _end_all(self, index: int, kind: str | None = None) -> None:
        for key in list(self._open):
            self._end(key, index, kind)
        self._silence, self._open_calls = None, 0
