"""An agent's question: where it is asked, and whether its task must still wait for an answer.

The logs know what was asked in this clone. A comment on the task's pull request or issue tells
people, and any other clone.
"""

from datetime import datetime
from functools import partial

from msgspec.structs import replace

from sandreel.api.fleets.fleet import Fleet
from sandreel.backlog.comments import Mark, Question, Thread, for_prompt, quoted, words_of
from sandreel.backlog.destination import Destination
from sandreel.backlog.standing import Listed
from sandreel.replay.tasks import TaskRow
from sandreel.trackers import Issues, Task, Tracker

_HOW_TO_ANSWER = "Reply here. The next `sandreel start` gives it what people with write access say."
_CHANGED = "The task or its branch has changed since an agent stopped with these words:"


class Questions:
    def __init__(self, fleet: Fleet, tracker: Tracker, destination: Destination) -> None:
        self._book, self._root = fleet._tasks, fleet._repository.root
        self._tracker, self._destination = tracker, destination

    async def digest(self, task: Task) -> str:
        """Of its text and its branch. Once either has changed, it is worth asking again."""
        return f"{task.digest}.{await self._destination.tip(task.branch) or ''}"

    async def ask(self, task: Listed, run: str, question: str) -> None:
        if not (thread := await self._destination.thread(task, fresh=True)):
            if not (thread := await self._issue(task, fresh=True)):
                return
            await self._destination.share_draft(task)
        mark = Mark("question", run, await self.digest(task), task.feedback)
        await thread.post(mark, "The agent needs an answer to go on.", question, _HOW_TO_ANSWER)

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
        asked_here = row is not None and row.state == "needs_you"
        for name, reply in replies.items() if asked_here else ():
            text = for_prompt(reply) if reply.path else reply.body.strip()
            self._book.tell(task.id, text, sender=reply.author, message_id=name)
            told.add(name)
        if replies or (row and row.pending):
            task = replace(task, follows_up=True)
        elif question and not question.replies and not _was_told(row, question):
            if await self._is_as_asked(task, question, row):
                return task.stands("needs_you", question.text)
        elif row and asked_here and row.digest == await self.digest(task):
            return task.stands("needs_you", row.reason)
        if row and asked_here and not task.follows_up:
            task = task.noting(f"{_CHANGED}\n\n{quoted(row.reason)}")
        return task.noting(_discussion(issue, told)) if issue else task

    async def _is_as_asked(self, task: Task, question: Question, row: TaskRow | None) -> bool:
        now = await self.digest(task)
        # Another clone lacks a draft that was not pushed, and that is no change.
        is_ours = row is not None and question.mark.run in (run.id for run in row.runs)
        return now == question.mark.digest or (
            not is_ours and now.endswith(".") and question.mark.digest.startswith(now)
        )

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
    if question.mark.run in runs:
        return question.mark.run != (row.agent_run and row.agent_run.id)
    asked = datetime.fromisoformat(question.comment.created)
    return any(message.time > asked for message in row.messages)


def _discussion(issue: Thread, told: set[str]) -> str:
    """The issue's comments, but for those that the agent gets as messages."""
    said = {one: for_prompt(one) for one in issue.remarks if f"{issue.name}/{one.id}" not in told}
    if not said:
        return ""
    said |= {one: f"An agent asked:\n\n{words_of(one)}" for _, one in issue.marks}
    return "\n\n".join(["## Comments on the task", *(said[c] for c in issue.comments if c in said)])
