"""Which events the transcript tells of in a sentence, and in what tone."""

from typing import Literal

from sandreel.events import (
    agent,
    commands,
    fleet,
    gateway,
    landing,
    life,
    pull_requests,
    queue,
    rerun,
    shells,
    tasks,
)
from sandreel.events.base import Event

Tone = Literal["", "good", "warn", "bad"]
_TONES: dict[type[Event], Tone] = {
    agent.SignalSeen: "good",
    agent.SignalWithdrawn: "warn",
    agent.SignalIgnored: "",
    agent.ExpansionFailed: "bad",
    commands.CommandTimedOut: "bad",
    landing.BranchMoved: "good",
    landing.WorkKept: "warn",
    pull_requests.BranchPushed: "",
    pull_requests.PullRequestOpened: "good",
    queue.BatchLanded: "",
    rerun.AnswerWithheld: "",
    rerun.RerunJudged: "",
    shells.ShellRequested: "warn",
    shells.ShellWorkSaved: "",
    tasks.InterruptRequested: "",
    agent.IdleKilled: "bad",
    life.WarningRaised: "warn",
    life.RestartScheduled: "warn",
    life.QuotaParked: "warn",
    life.AbortRequested: "bad",
    life.StepFailed: "bad",
    life.RunJoined: "",
    fleet.FleetHalted: "bad",
    fleet.CallAdmitted: "",
    fleet.CallRefused: "bad",
}


def tone_of(event: Event) -> Tone | None:
    """None for an event that the transcript leaves out."""
    if type(event) in _TONES:
        return _TONES[type(event)]
    match event:
        case agent.AgentFinished() | pull_requests.PublishFinished() if event.failure:
            return "bad"
        case gateway.ExchangeRefused():
            return "warn"
        case rerun.AnswerMissing(side=False):
            return "warn"
        case queue.PlaceChanged(place) if place.waits_for != "own_check":
            return ""
        case landing.CheckFinished():
            return "bad" if event.failure else "good"
        case life.RunLeft() | fleet.FleetEnded():
            return _tone_of_status(event.status)
        case life.RunEnded(outcome) if outcome.error and outcome.error.question:
            return "warn"
        case life.RunEnded(ended) | fleet.CallEnded(ended):
            return "bad" if ended.error or ended.signal_missing else _tone_of_status(ended.status)
    return None


def _tone_of_status(status: str | None) -> Tone:
    """`finished` says only that the iterations were used up, which is neither good nor bad."""
    return "good" if status == "completed" else "" if status == "finished" else "bad"
