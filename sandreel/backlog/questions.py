"""An agent's question: where it is asked, and whether its task must still wait for an answer.

The logs know what was asked in this clone. A comment on the task's pull request or issue tells
people, and any other clone.
"""

from contextlib import suppress
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from sandreel.api.fleets import scripts
from sandreel.api.fleets.fleet import Fleet
from sandreel.api.result import RunError
from sandreel.backlog.comments import Mark, Question, Thread, fenced, for_prompt, words_of
from sandreel.backlog.destination import Destination
from sandreel.backlog.standing import Listed
from sandreel.replay.tasks import TaskRow
from sandreel.trackers import Issues, Task, Tracker, TrackerError

_HOW_TO_ANSWER = "Reply here. The next `sandreel start` gives it what people with write access say."
_CHANGED = "The task or its branch has changed since an agent stopped with these words:"


class Questions:
    def __init__(self, fleet: Fleet, tracker: Tracker, destination: Destination) -> None:
        self._fleet, self._book, self._root = fleet, fleet._tasks, fleet._repository.root
        self._tracker, self._destination = tracker, destination

    async def digest(self, task: Task) -> str:
        """Of its text and its branch. Once either has changed, it is worth asking again."""
        return f"{task.digest}.{await self._destination.tip(task.branch) or ''}"

    async def ask(self, task: Listed, run: str, question: str) -> None:
        """Post it where people will see it, if there is such a place."""
        if not (isinstance(self._tracker, Issues) or task.pull_request):
            return
        if not task.pull_request:
            try:
                await self._destination.share_draft(task)
            except RunError as error:  # The question is worth more than the draft.
                scripts.note(f"The draft of {task.id} was not pushed. {error}")
        await self._fleet.step(f"ask {run}", partial(self._post, task, run, question))

    async def _post(self, task: Listed, run: str, question: str) -> None:
        thread = await self._destination.thread(task, fresh=True)
        if thread := thread or await self._issue(task, fresh=True):
            elsewhere = f"{task.digest}.{await self._destination.pushed(task.branch) or ''}"
            mark = Mark("question", run, (await self.digest(task), elsewhere), task.feedback)
            await thread.post(mark, "The agent needs an answer to go on.", question, _HOW_TO_ANSWER)

    async def announce_merge(self, task: Listed) -> None:
        text = f"Done in {task.pull_request}. If more is needed, say what, and reopen this."
        with suppress(TrackerError):  # The issue may have been locked or deleted.
            if issue := await self._issue(task, fresh=True):
                await issue.post(Mark("merged", task.pull_request), text)

    async def was_reopened(self, task: Listed) -> bool:
        issue = await self._issue(task)
        return bool(issue and Mark("merged", task.pull_request) in dict(issue.marks))

    async def judge(self, task: Listed) -> Listed:
        """Holds back a task whose question is open, and passes on the replies to one."""
        row, issue = self._book.last(task.id), await self._issue(task)
        thread = await self._destination.thread(task) or issue
        question = thread.question if thread else None
        told = {message.id for message in row.messages} if row else set()
        named = (
            {f"{thread.name}/{c.id}": c for c in question.replies} if thread and question else {}
        )
        replies = {name: reply for name, reply in named.items() if name not in told}
        if not (replies or (row and row.pending)):
            if (words := await self._open_question(task, question, row)) is not None:
                return task.stands("needs_you", words)
            if row and row.state == "needs_you":
                task = task.noting(f"{_CHANGED}\n\n{fenced(row.reason)}")
            return _with_discussion(task, issue, told)
        if not (row and (row.pending or row.state == "needs_you")):  # Another clone has asked.
            return replace(_with_discussion(task, issue, told), follows_up=True)
        for name, reply in replies.items():
            text = for_prompt(reply) if reply.path else reply.body.strip()
            self._book.tell(task.id, text, sender=reply.author, message_id=name)
        task = _with_discussion(task, issue, {*told, *replies})
        # A conversation that goes on gets messages, and not the prompt with these notes.
        seen = {*(question.mark.feedback if question else ()), *(c.id for c in named.values())}
        if task.notes and (unseen := [name for name in task.feedback if name not in seen]):
            self._book.tell(task.id, task.notes, sender="sandreel", message_id=" ".join(unseen))
        await self._book.refresh()
        now = self._book.last(task.id) or row
        return replace(task, follows_up=True, messages=tuple(one.id for one in now.pending))

    async def _open_question(
        self, task: Task, posted: Question | None, row: TaskRow | None
    ) -> str | None:
        """Its words, if there is one and neither the task's text nor its branch has changed."""
        if row and row.state == "needs_you" and row.digest == await self.digest(task):
            return row.reason
        if posted and not posted.replies and not _was_told(row, posted):
            return posted.text if await self._is_as_asked(task, posted, row) else None
        return None

    async def _is_as_asked(self, task: Task, question: Question, row: TaskRow | None) -> bool:
        is_ours = row is not None and question.mark.subject in (run.id for run in row.runs)
        return await self.digest(task) in question.mark.digests[: 1 if is_ours else 2]

    async def _issue(self, task: Task, fresh: bool = False) -> Thread | None:
        if not isinstance(self._tracker, Issues):
            return None
        comments = await self._tracker.comments(self._root, task, fresh=fresh)
        return Thread("issue", comments, partial(self._tracker.comment, self._root, task))


def _was_told(row: TaskRow | None, question: Question) -> bool:
    """Whether it has been answered here, with `sandreel tell`, or overtaken by a later run."""
    if row is None:
        return False
    runs = [run.id for run in row.runs]
    if question.mark.subject in runs:
        return question.mark.subject != (row.agent_run and row.agent_run.id)
    asked = datetime.fromisoformat(question.comment.created)
    return any(message.time > asked for message in row.messages)


def _with_discussion(task: Listed, issue: Thread | None, told: set[str]) -> Listed:
    """Adds the issue's comments to its notes, but for those that its agent gets as messages."""
    if issue is None:
        return task
    task = replace(task, feedback=(*task.feedback, *(one.id for one in issue.remarks)))
    said = {one: for_prompt(one) for one in issue.remarks if f"{issue.name}/{one.id}" not in told}
    if not said:
        return task
    for mark, one in issue.marks:
        if mark.kind == "question":
            said[one] = f"An agent asked:\n\n{words_of(one)}"
    return task.noting("## Comments on the task", *(said[c] for c in issue.comments if c in said))
