"""`sandreel tell`."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, NamedTuple

from cyclopts import Parameter

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import new_id, runs_folder
from sandreel.actors.inbox import Inbox
from sandreel.api.launch.identity import this_user
from sandreel.cli.terminal import out
from sandreel.events.agent import AgentFinished, AgentRequested
from sandreel.events.outcome import Message
from sandreel.events.reader import LogReader
from sandreel.events.tasks import MessageReceived
from sandreel.events.writer import has_writer
from sandreel.replay.index.runs import Index, Run, fleet_of
from sandreel.replay.logs.finding import find_root
from sandreel.replay.lookup import resolve
from sandreel.replay.tasks import TaskRow, command_to_go_on, find_task, task_rows

LONGEST = 100_000
PATIENCE = 10.0
"""Seconds to wait for a running run to take the message, only so as to say what came of it."""


class _Recipient(NamedTuple):
    """`to` is a task's key or a run's id. `go_on` says how a waiting message is delivered."""

    to: str
    name: str
    question: str | None
    run: Run | None
    go_on: str


def tell(task: str, text: Annotated[str, Parameter(allow_leading_hyphen=True)], /) -> None:
    """Answer an agent's question, or interrupt it with a message.

    The agent goes on from its work, in the same conversation: at once if it is running, and else
    at the next `start` or `resume`.

    Parameters
    ----------
    task
        A task's id, or a run's id or its prefix, or `last`.
    text
        The message.
    """
    _check(text)
    folder = runs_folder(find_root(Path.cwd()))
    inbox = Inbox(folder)
    waiting = inbox.waiting()
    runs = Index(folder).runs()
    recipient = _find(task, task_rows(runs, waiting), {run.id: run for run in runs}, folder)
    user = this_user()
    sender = f"{user.login}@{user.host}"
    message = Message(new_id(), text, sender, datetime.now(UTC), recipient.question)
    inbox.send(recipient.to, message)
    out(_what_came_of(message, recipient, inbox))


def _check(text: str) -> None:
    # An isolated sandbox cannot reach the inbox. This is for the agent that has no sandbox.
    if "SANDREEL_SCRATCH" in os.environ:
        raise UsageError("A message cannot be sent from inside a run; send it from your own shell.")
    if not text.strip():
        raise UsageError("The message is empty; write what the agent is to know.")
    if len(text) > LONGEST:
        raise UsageError(f"The message has over {LONGEST:,} characters; put that in a file.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError("The message is not UTF-8; check your terminal's encoding.") from None


def _find(name: str, rows: list[TaskRow], runs: dict[str, Run], folder: Path) -> _Recipient:
    if row := find_task(rows, name):
        return _of_task(row, runs)
    try:
        log = resolve(name, Path.cwd())[0]
    except UsageError as error:
        raise UsageError(
            f"There is no task {name!r}; `sandreel tasks` lists them. {error}"
        ) from None
    run = runs.get(log.parent.name.partition(".")[0])
    if not run or log.resolve().parents[1] != folder.resolve():
        raise UsageError(f"{name} is not in {folder}; tell it in its own repository.")
    if row := next((row for row in rows if row.key == run.first.task), None):
        return _of_task(row, runs)
    return _of_run(run, runs)


def _of_task(row: TaskRow, runs: dict[str, Run]) -> _Recipient:
    if row.state == "done":
        raise UsageError(f"The task {row.id} is done; write a new task for what is to change.")
    fleet, run = runs[row.fleet], row.agent_run
    question = row.reason if row.state == "needs_you" else None
    go_on = f"`{command_to_go_on(fleet)}` goes on with it"
    if fleet.status == "running":
        go_on = f"Its next agent gets it. If this fleet starts none, {go_on}"
    return _Recipient(row.key, f"the task {row.id}", question, run, go_on)


def _of_run(run: Run, runs: dict[str, Run]) -> _Recipient:
    if run.first.kind != "run" or run.first.agent == "none" or run.first.interactive:
        raise UsageError(
            f"{run.id} has no unattended agent of its own; name a task or a run, as "
            "`sandreel tasks` and `sandreel ls` list them."
        )
    if run.status in ("completed", "finished", "damaged"):
        raise UsageError(f"The run {run.id} is {run.status}, and cannot go on; start a new one.")
    resumed = fleet_of(run, runs) if run.owner else run.id
    if not resumed and run.status != "running":
        raise UsageError(f"The run {run.id} has ended with its warm sandbox, and cannot go on.")
    go_on = f"`sandreel resume {resumed}` goes on with it" if resumed else "It cannot be resumed"
    question = run.error.question if run.error else None
    return _Recipient(run.first.task or run.id, f"the run {run.id}", question, run, go_on)


def _what_came_of(message: Message, recipient: _Recipient, inbox: Inbox) -> str:
    run, kept = recipient.run, f"The message is kept for {recipient.name}."
    if not run or run.status != "running":
        return f"{kept} {recipient.go_on}."
    log, deadline = Path(run.logs[-1]), time.monotonic() + PATIENCE
    while inbox.holds(recipient.to, message) and has_writer(log) and time.monotonic() < deadline:
        time.sleep(0.05)
    at_work = False
    for record in LogReader(log):
        match record.event:
            case AgentRequested() | AgentFinished():
                at_work = isinstance(record.event, AgentRequested)
            case MessageReceived(received) if received.id == message.id and at_work:
                return (
                    f"The agent of {recipient.name} is interrupted, and goes on with your message."
                )
    if not has_writer(log):
        return f"{kept} Its run has just ended without it; see `sandreel show {run.id}`."
    return (
        f"{kept} No agent is at work in {run.id} just now, so the next to start gets it. "
        f"Work that is already finished may land first; `sandreel stop {run.id}` prevents that."
    )
