"""What came of a fleet's attempt at a task, and of all its tasks together."""

from collections.abc import Collection
from dataclasses import dataclass

from sandreel.backlog.giving_up import brief
from sandreel.backlog.standing import Listed
from sandreel.events.tasks import TaskState

_VERBS = {"done": "closed", "in_review": "in review", "needs_you": "needs you"}


@dataclass
class Attempt:
    task: Listed
    state: TaskState = "failed"
    reason: str = "The script did not merge it."
    digest: str | None = None
    """The task's, if its agent asked."""
    is_over: bool = False


def count_undone(attempts: Collection[Attempt], untried: Collection[Listed], named: bool) -> int:
    """To wait for a review, or for a task on hold, is no failure unless the task was `named`."""
    undone = sum(one.state not in ("done", "in_review") for one in attempts)
    undone += sum(task.standing in ("ready", "faulty", "needs_you") for task in untried)
    if undone or named:
        undone += sum(task.standing == "blocked" for task in untried)
    return undone + sum(named and task.standing == "on_hold" for task in untried)


def describe(
    attempts: Collection[Attempt], untried: Collection[Listed], target: str, stopped: str
) -> list[str]:
    lines = []
    for one in attempts:
        if one.state == "done":
            lines.append(f"{one.task.id}: merged into {target}, and closed.")
        elif one.state == "in_review":
            lines.append(f"{one.task.id}: in review. {one.task.pull_request}")
        else:
            lines.append(f"{one.task.id}: left open. {brief(one.reason)}")
    for task in untried:
        reason = task.reason or (stopped if task.standing == "ready" else task.pull_request)
        verb = _VERBS.get(task.standing, "not started")
        lines.append(f"{task.id}: {verb}. {brief(reason)}".strip())
    return lines
