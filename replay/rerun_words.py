"""The words for a re-run's events and its verdict."""

from sandreel.events import rerun
from sandreel.events.base import Event
from sandreel.events.rerun import RerunVerdict, TurnAt
from sandreel.replay.wording import call_of, gist


def turn_words(at: TurnAt) -> str:
    return f"{f'turn {at.turn}' if at.turn else 'the start'} of iteration {at.iteration}"


def headline(verdict: RerunVerdict) -> str:
    if verdict.stopped_at:
        return f"stopped before {turn_words(verdict.stopped_at)}"
    if verdict.failure_gone:
        return "the failure is gone"
    if verdict.same_outcome is None and verdict.same_tree is None:
        return "it did not come far enough to compare"
    tree = {True: "the same tree", False: "another tree", None: "a tree that was not compared"}
    outcome = {True: "the same outcome", False: "another outcome", None: "no outcome to compare"}
    ending = "the same failure" if verdict.failure_gone is False else outcome[verdict.same_outcome]
    return f"{tree[verdict.same_tree]}, and {ending}"


def rerun_sentence(event: Event, _whole: bool) -> str | None:
    match event:
        case rerun.AnswerServed():
            return f"turn {event.turn} was served from the record"
        case rerun.ResultDiffered(found):
            return (
                f"turn {found.at.turn} got another result: {gist(call_of(found.tool, found.call))}"
            )
        case rerun.AnswerMissing():
            return f"the record has no answer to a request after {turn_words(event.after)}"
        case rerun.AnswerWithheld():
            return f"the re-run stops before {turn_words(event.at)}"
        case rerun.RerunJudged(verdict):
            return f"the verdict: {headline(verdict)}"
    return None
