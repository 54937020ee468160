"""A fleet's tasks: report how each stands, and give its runs what earlier ones have left."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
import trio

from sandreel.actors.inbox import Inbox
from sandreel.actors.runtime import Bus
from sandreel.api.fleets.matching import fingerprint
from sandreel.api.settings.request import Request
from sandreel.events.outcome import Message, Outcome, merged
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import BLOCKED_SIGNAL, TaskSpec
from sandreel.events.tally import Tally
from sandreel.events.tasks import TaskReported, TaskState
from sandreel.replay.index.runs import Index
from sandreel.replay.tasks import TaskRow, task_rows

ACTOR = "script"
REASON_LENGTH = 4000


@dataclass
class Assignment:
    """The task that a block of the script works on."""

    key: str
    messages: tuple[Message, ...] = ()
    told: Tally | None = None
    """The task's last agent, if messages have come for it since: those are `pending`."""
    pending: tuple[Message, ...] = ()

    def prepare(self, request: Request) -> Request:
        """The run that has the name of `told` goes on in its conversation, and from its work."""
        rules = request.rules
        if request.only_lands:
            return replace(request, task=TaskSpec(key=self.key))
        if BLOCKED_SIGNAL not in (*rules.completion_signals, *rules.failure_signals):
            signals = (*rules.failure_signals, BLOCKED_SIGNAL)
            rules = msgspec.structs.replace(rules, failure_signals=signals)
        earlier, messages, kept = self.told, self.messages, None
        if earlier and earlier.spec.name == request.name and not request.continues:
            self.told = None
            # Another run of the task may have had them since, but not this conversation.
            again = {message.id: message for message in self.pending}
            messages = tuple(again.get(message.id, message) for message in messages)
            kept = earlier.kept_conversation
            if kept and earlier.spec.agents[kept.state.agent].name == request.agents[0].traits.name:
                state = msgspec.structs.replace(kept.state, agent=0)
                kept = msgspec.structs.replace(kept, state=state)
            else:
                kept = None
            start = earlier.outcome.unlanded if earlier.outcome else earlier.progress.interrupted
            request = replace(request, start=start, nonce=earlier.spec.nonce)
        task = TaskSpec(key=self.key, messages=messages, conversation=kept)
        return replace(request, rules=rules, task=task)

    def learn(self, outcome: Outcome) -> None:
        self.messages = merged(self.messages, outcome.messages)


assignment: ContextVar[Assignment | None] = ContextVar("assignment", default=None)


class TaskBook:
    """Tasks go by their ids. With no `bus`, as in a replay, nothing is logged or read."""

    def __init__(self, runs: Path, bus: Bus | None) -> None:
        self._runs, self._bus, self._inbox = runs, bus, Inbox(runs)
        self._index: Index | None = None
        self._reading = trio.Lock()
        self._rows: dict[str, TaskRow] = {}
        self._reports: dict[str, TaskReported] = {}
        self._keys: dict[str, str] = {}

    def identify(self, id: str, *identity: object) -> None:
        """For a task whose id alone does not tell it from those of other fleets."""
        self._keys[id] = fingerprint(*identity)

    def _key(self, id: str) -> str:
        return self._keys.get(id) or fingerprint("task", id)

    async def refresh(self) -> None:
        """Read the logs and the inbox. Do it in a step, as it decides what the script does."""
        if not self._bus:
            return
        async with self._reading:
            await trio.to_thread.run_sync(self._read)

    def _read(self) -> None:
        self._index = self._index or Index(self._runs)
        waiting = self._inbox.waiting()
        self._rows = {row.key: row for row in task_rows(self._index.runs(), waiting)}

    def last(self, id: str) -> TaskRow | None:
        """How the task stood at the last `refresh`."""
        return self._rows.get(self._key(id))

    def awaits_answer(self, id: str, digest: str) -> bool:
        """Whether its agent has asked, nobody has answered, and its text is still the same."""
        row = self.last(id)
        return row is not None and row.state == "needs_you" and row.digest == digest

    def report(
        self,
        id: str,
        state: TaskState | Literal["dropped"],
        reason: str = "",
        *,
        title: str | None = None,
        source: str | None = None,
        digest: str | None = None,
        branch: str | None = None,
        pull_request: str | None = None,
    ) -> None:
        """Log how a task stands. What is not given stays as it was last reported, on any night.

        `branch` is where its work is, and an empty one says that there is none any more.
        """
        key = self._key(id)
        known = self._reports.get(key) or self._rows.get(key)
        before = known or TaskReported(key=key, id=id, state=state)
        report = TaskReported(
            key=key,
            id=id,
            state=state,
            reason=reason if len(reason) <= REASON_LENGTH else f"{reason[:REASON_LENGTH]}…",
            title=before.title if title is None else title,
            source=before.source if source is None else source,
            digest=before.digest if digest is None else digest,
            branch=before.branch if branch is None else branch or None,
            pull_request=before.pull_request if pull_request is None else pull_request or None,
        )
        if self._bus and report != self._reports.get(key):
            self._reports[key] = report
            repeated = known is not None and (before.state, before.reason) == (state, report.reason)
            self._bus.post(ACTOR, msgspec.structs.replace(report, repeated=repeated))

    def of_task_files(self) -> list[TaskRow]:
        """Of any file. Only theirs have keys that are not made from their ids."""
        return [row for row in self._rows.values() if row.key != fingerprint("task", _id_of(row))]

    def settle(self, row: TaskRow, state: TaskState, reason: str) -> None:
        """Log the end of a task that may be another fleet's. `last` shows it at once."""
        assert self._bus
        row.state, row.reason = state, reason
        self._reports[row.key] = report = TaskReported(
            key=row.key,
            id=_id_of(row),
            state=state,
            reason=reason,
            title=row.title,
            source=row.source,
            digest=row.digest,
            pull_request=row.pull_request,
        )
        self._bus.post(ACTOR, report)

    def others(self, source: str, listed: Iterable[str]) -> list[TaskRow]:
        """The tasks of this source that are no longer `listed`."""
        keys = set(map(self._key, listed))
        return [row for row in self._rows.values() if row.source == source and row.key not in keys]

    def drop_others(
        self, source: str, listed: Iterable[str], *, keep_questions: bool = False
    ) -> None:
        """Take the undone tasks of this source that are no longer `listed` out of the view."""
        keys = set(map(self._key, listed))
        for key, row in self._rows.items():
            state = self._reports.get(key, row).state
            gone = key not in keys and state in ("needs_you", "failed", "waiting")
            if keep_questions and (state == "needs_you" or row.pending):
                continue
            if gone and row.source == source and self._bus:
                self._reports[key] = TaskReported(key=key, id=row.id, state="dropped")
                self._bus.post(ACTOR, self._reports[key])

    def tell(self, id: str, text: str, *, sender: str, message_id: str) -> None:
        """Pass on a message from elsewhere, such as a reply on an issue. One id counts once.

        `last` shows it after the next `refresh`.
        """
        row = self.last(id)
        if self._bus and not (row and any(one.id == message_id for one in row.messages)):
            question = row.reason if row and row.state == "needs_you" else None
            message = Message(message_id, text, sender, datetime.now(UTC), question)
            self._inbox.send(self._key(id), message)

    @asynccontextmanager
    async def working_on(self, id: str) -> AsyncIterator[None]:
        """The fleet's runs in this block are the task's, and get all that it has been told."""
        if not self._index:
            await self.refresh()
        mine, row = Assignment(self._key(id)), self.last(id)
        if row and row.state != "done":
            mine.messages, mine.pending = row.messages, tuple(row.pending)
            # With another text, the agent must read the task again.
            same = self._reports.get(row.key, row).digest == row.digest
            if (run := row.agent_run) and mine.pending and same:
                log = LogReader(Path(run.logs[-1]))
                with suppress(LogError):  # The messages still follow the prompt.
                    mine.told = await trio.to_thread.run_sync(Tally.read, log)
        outer = assignment.set(mine)
        try:
            yield
        finally:
            assignment.reset(outer)


def _id_of(row: TaskRow) -> str:
    """As it was reported, without what tells it from another file's in the list."""
    return row.id.removesuffix(f"@{row.fleet}")
