"""Read the tracker, find out how each task stands, and report that to the fleet's log.

All of this happens inside a step, whose recorded result is what the script acts on.
"""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import runs_folder
from sandreel.actors.git.locks import claim, is_claimed
from sandreel.actors.inbox import Inbox
from sandreel.actors.inputs import known_names
from sandreel.api.fleets.fleet import Fleet
from sandreel.backlog.destination import Destination
from sandreel.backlog.questions import Questions
from sandreel.backlog.standing import Listed, Standing, with_dependencies
from sandreel.events.tasks import TaskState
from sandreel.trackers import Commands, Folder, Issues, Task, Tracker, TrackerError

FRESH_SECONDS = 50
"""How long a change to a branch or a comment may go unnoticed."""

_STATES: dict[Standing, TaskState] = {
    "ready": "waiting",
    "blocked": "waiting",
    "on_hold": "waiting",
    "faulty": "waiting",
    "needs_you": "needs_you",
    "in_review": "in_review",
    "rejected": "failed",
    "done": "done",
}


@dataclass(frozen=True)
class Progress:
    """A fleet's own. `stuck` are the tasks that asked or failed, with the messages they had."""

    tried: set[str]
    closed: set[str]
    stuck: dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class _Reading:
    cause: object
    time: float
    listed: list[Listed]


class Survey:
    def __init__(
        self, fleet: Fleet, tracker: Tracker, destination: Destination, only: Sequence[str]
    ) -> None:
        self._book, self._repository = fleet._tasks, fleet._repository
        self._tracker, self._destination, self._only = tracker, destination, only
        self._source = _source_of(tracker)
        self._inbox = Inbox(runs_folder(self._repository.root))
        self._last: _Reading | None = None
        self._merged: set[str] = set()
        self._followed: set[str] = set()
        self._claimed: set[str] = set()
        self.claims = ExitStack()
        self.questions = Questions(fleet, tracker, destination)

    async def read(self, progress: Progress, next: int) -> list[Listed]:
        """`next` is how many of the ready tasks may start at once."""
        tried, closed = progress.tried, progress.closed
        tasks = {task.id: task for task in await self._tracker.open_tasks(self._repository.root)}
        # A poll that finds nothing new must cost neither the logs nor the forge.
        cause = tasks, progress, next > 0, self._inbox.waiting()
        now = trio.current_time()
        if self._last and self._last.cause == cause and now < self._last.time + FRESH_SECONDS:
            return self._last.listed
        await self._book.refresh()
        wanted = self._wanted(tasks, tried)
        listed = []
        for task in map(Listed.of, tasks.values()):
            if task.id in closed or task.id in self._merged:
                task = task.stands("done")
            elif task.id in tried:
                task = await self._judge_again(task, progress.stuck.get(task.id))
            elif task.id not in self._claimed and is_claimed(self._repository, _lock(task)):
                task = task.stands("not_ours")
            else:
                task = await self._judge(task, again=next > 0)
                next -= task.standing == "ready" and task.id in wanted and not task.depends_on
            listed.append(task)
        listed = with_dependencies(listed)
        for task in listed:
            if task.id not in tried and (task.standing != "done" or task.reason):
                await self._report_standing(task, task.id in wanted)
        await self._follow_unlisted(tasks)
        self._book.drop_others(self._source, tasks)
        listed = [one if one.id in wanted else one.stands("not_ours") for one in listed]
        self._last = _Reading(cause, now, listed)
        return listed

    def _wanted(self, ids: Collection[str], tried: Collection[str]) -> set[str]:
        if not self._only:
            return set(ids)
        known = {name.casefold(): name for name in (*ids, *tried)} | {name: name for name in ids}
        wanted = [known.get(name) or known.get(name.casefold(), name) for name in self._only]
        if not (self._last or tried):
            if not ids:
                raise UsageError(f"There is no open task {wanted[0]!r}, nor any other.")
            known_names(wanted, ids, "open task")
        return set(wanted)

    async def _judge(self, task: Listed, again: bool) -> Listed:
        if task.problem or task.is_empty:
            return task.stands("faulty", task.problem or "It is empty; write the task.")
        if task.on_hold:
            return task.stands("on_hold", task.on_hold)
        task = await self._destination.look_up(task, again=again)
        row = self._book.last(task.id)
        if task.standing == "done":
            if not await self.questions.was_reopened(task):
                return await self._close(task)
            task = task.anew()
        # Someone has told its agent more, or its agent has asked while it was in review.
        asked = row and row.state == "needs_you" and row.pull_request == task.pull_request
        if task.standing == "in_review" and row and (row.pending or asked):
            task = task.stands("ready")
        return await self.questions.judge(task) if task.standing == "ready" else task

    async def _judge_again(self, task: Listed, had: tuple[str, ...] | None) -> Listed:
        if had is not None and not (task.problem or task.on_hold):
            judged = await self._judge(task, again=False)
            if judged.standing == "ready" and not set(judged.messages) <= set(had):
                return judged
        return task.stands("tried")

    async def _close(self, task: Listed) -> Listed:
        try:
            await self._tracker.close_task(self._repository.root, task.task)
        except (TrackerError, UsageError) as error:
            return task.stands("faulty", f"It was merged, but could not be closed: {error}")
        self._merged.add(task.id)
        await self.questions.announce_merge(task)
        return task

    async def _follow_unlisted(self, listed: Collection[str]) -> None:
        """A merge may have closed a task's issue, so that the tracker no longer lists it."""
        for row in self._book.others(self._source, listed):
            if row.pull_request and row.state != "done" and row.id not in self._followed:
                task = Listed(row.id, row.title, pull_request=row.pull_request)
                state = await self._destination.state_of(task)
                if state == "merged":
                    await self.questions.announce_merge(task)
                    reason = f"It was merged into {self._destination.target}."
                    self._book.report(row.id, "done", reason, branch="")
                elif state == "closed":
                    self._book.report(row.id, "dropped")
                self._followed.add(row.id)

    async def _report_standing(self, task: Listed, is_wanted: bool) -> None:
        row, state = self._book.last(task.id), _STATES.get(task.standing)
        if state == "needs_you":
            if not (row and row.state == state and row.reason == task.reason):
                self.report(task, state, task.reason, digest=await self.questions.digest(task))
        elif state == "waiting" and not is_wanted:
            if row is None:
                self.report(task, state, task.reason or "`--only` left it out.")
        elif state and not (task.standing == "ready" and self._has_asked(task.id)):
            self.report(task, state, task.reason, branch="" if state == "done" else None)

    def _has_asked(self, id: str) -> bool:
        """A question stays on record until the task starts."""
        row = self._book.last(id)
        return row is not None and row.state == "needs_you"

    def report_not_started(self, task: Listed, reason: str) -> None:
        if not self._has_asked(task.id):
            self.report(task, "waiting", reason)

    def report(
        self,
        task: Listed,
        state: TaskState,
        reason: str = "",
        *,
        digest: str | None = None,
        branch: str | None = None,
    ) -> None:
        row = self._book.last(task.id)
        # A conversation goes on only while the digest stays, and only a new text must end it.
        kept = row.digest if row and row.digest.startswith(task.digest) else task.digest
        self._book.report(
            *(task.id, state, reason),
            title=task.title,
            source=self._source,
            digest=digest or kept,
            branch=branch,
            pull_request=task.pull_request,
        )

    def claim(self, task: Task) -> bool:
        """A task stays this fleet's to its end, also between its runs and until it is closed."""
        if task.id not in self._claimed:
            self._last = self._last and replace(self._last, cause=None)  # Another may have it now.
            with suppress(UsageError):
                self.claims.enter_context(claim(self._repository, _lock(task), task.id))
                self._claimed.add(task.id)
        return task.id in self._claimed


def _lock(task: Task) -> str:
    """By its branch, since another fleet may read the same tasks by another query."""
    return f"task:{Task(task.id, task.title).branch}"


def _source_of(tracker: Tracker) -> str:
    match tracker:
        case Folder():
            return tracker.path
        case Issues():
            return f"issues with the label {tracker.label}"
        case Commands():
            return tracker.list_tasks
    return type(tracker).__name__
