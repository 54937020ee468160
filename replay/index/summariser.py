"""Add up a log's records into its summary."""

import errno
import stat
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from sandreel.actors.errors import describe_os_error
from sandreel.actors.folders import LOG
from sandreel.actors.watch import brief
from sandreel.events.agent import ToolCalled, ToolFinished
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandOutput
from sandreel.events.fleet import FleetEnded, FleetSpec, FleetStarted
from sandreel.events.life import IterationEnded, RunEnded, RunStarted
from sandreel.events.outcome import merged, with_delivered
from sandreel.events.reader import LogError
from sandreel.events.spec import RunSpec
from sandreel.events.tasks import MessageReceived, MessagesDelivered, TaskReported
from sandreel.events.values import Failure
from sandreel.replay.index.summary import Spend, Summary
from sandreel.replay.logs.fleet_tally import FleetTally
from sandreel.replay.logs.ids import member_in
from sandreel.replay.logs.verify import Verification, named_by, verify_alone
from sandreel.replay.model.activities import (
    AgentTurn,
)
from sandreel.replay.model.agents import model_of
from sandreel.replay.model.fold import Depth, RunModel, Updates
from sandreel.replay.wording import as_text

_ONLY_FOR_THE_MODEL = frozenset({CommandOutput, ToolCalled, ToolFinished})
"""Nearly all of a long log."""


def summarise(log: Path) -> Summary:
    """Read and verify a log."""
    return Summariser(log).read()


class Summariser:
    """Give it each record in turn, or let it `read` them. A run's go into its `model`."""

    def __init__(self, log: Path, depth: Depth = "model") -> None:
        # These stand only if the first line cannot be read.
        name, modified = log.parent.name if log.name == LOG else log.name, 86400.0
        with suppress(OSError):
            modified = min(max(log.stat().st_mtime, modified), 2**32)
        time = datetime.fromtimestamp(modified, UTC)
        self._log, self._summary = log, Summary(run_id=as_text(name), started=time, updated=time)
        self._named: list[tuple[str, str | None]] = []
        self.spec: RunSpec | FleetSpec | None = None
        self.model: RunModel | None = None
        self._depth = depth
        self._fleet: FleetTally | None = None
        self._turns: list[AgentTurn] = []
        self._tasks: dict[str, tuple[datetime, TaskReported]] = {}

    def read(self, see: Callable[[Record[Event], Updates], None] | None = None) -> Summary:
        """Read and verify the log. `see` gets each record once the summary has taken it in."""
        log = self._log

        def take(record: Record[Event]) -> None:
            updates = self.see(record)
            if see:
                see(record, updates)

        try:
            if not stat.S_ISREG(log.stat().st_mode):  # Opening a pipe would wait for ever.
                raise OSError(errno.EINVAL, "This is no regular file", str(log))
            found = verify_alone(log, {}, take)
        except OSError as error:
            found = Verification(log=str(log), state="altered", problem=describe_os_error(error))
        summary = self.summary()
        summary.events, summary.hash, summary.key = found.events, found.hash, found.key
        if not found.intact:
            summary.status, summary.line = "damaged", found.line
            summary.flaw = "altered" if found.line else "unreadable"
            summary.problem = as_text(found.problem or "")
            summary.error = Failure("log", summary.problem)
        elif found.state == "running":
            summary.status = "running"
        return summary

    def see(self, record: Record[Event]) -> Updates:
        try:
            self._see(record)
        except (LookupError, ValueError, OverflowError):
            raise LogError(self._log, record.seq, "this event does not fit its log") from None
        if not (model := self.model):
            return ()
        updates = model.see(record)
        if model.turn and model.turn.began is record:
            self._turns.append(model.turn)
        return updates

    def _see(self, record: Record[Event]) -> None:
        event, summary, time = record.event, self._summary, record.time
        if time.tzinfo is None or not 1970 < time.year < 9999:
            raise ValueError("no such time")
        summary.updated = time
        if type(event) in _ONLY_FOR_THE_MODEL:
            return
        if member := member_in(event):
            self._named.append((member, None))
        elif named := named_by(event):
            self._named.append(named)
        if self._fleet:
            self._fleet.see(record)
            if isinstance(event, TaskReported):
                self._tasks[event.key] = time, event
            elif isinstance(event, FleetEnded):
                summary.status, summary.error = event.status, event.error
                summary.signal_missing = any(run.signal_missing for run in event.runs)
        elif self.model:
            if isinstance(event, IterationEnded):
                summary.commits += event.iteration.commits
            elif isinstance(event, MessageReceived):
                summary.messages = merged(summary.messages, [event.message])
            elif isinstance(event, MessagesDelivered):
                summary.messages = with_delivered(summary.messages, event.ids)
            elif isinstance(event, RunEnded):
                outcome = event.outcome
                summary.status, summary.error = outcome.status, outcome.error
                summary.commits, summary.signal_missing = outcome.commits, outcome.signal_missing
        elif isinstance(event, RunStarted | FleetStarted):
            spec = self.spec = event.spec
            summary.started = time.astimezone(UTC)
            summary.name, summary.started_by = spec.name, spec.started_by
            if isinstance(spec, RunSpec):
                self._open(spec)
            else:
                summary.run_id, summary.kind, summary.branch = spec.fleet_id, "fleet", spec.branch
                self._fleet, summary.has_task_file = FleetTally(spec), bool(spec.origin.table)

    def summary(self) -> Summary:
        summary = replace(self._summary, named=tuple(self._named))
        if self._fleet:
            summary.usage, summary.tasks = self._fleet.usage, tuple(self._tasks.values())
            summary.unended = tuple(call for call in self._fleet.runs if not call.hash)
        elif model := self.model:
            summary.usage, summary.iterations = model.usage, model.iterations
            summary.tool_calls, summary.landings = model.tool_calls, tuple(model.work.landings)
            summary.files, summary.saved = tuple(model.work.files), tuple(model.work.saved)
            summary.queued = model.queue.waiting
            summary.spends = tuple(map(_spend_of, self._turns))
            if self._turns and not summary.model:
                summary.model = self._turns[0].model
        return summary

    def _open(self, spec: RunSpec) -> None:
        summary, progress = self._summary, spec.progress
        summary.run_id, summary.owner, summary.borrowed = spec.run_id, spec.owner, spec.borrowed
        summary.sandbox, summary.image = spec.sandbox.name, spec.sandbox.image
        summary.branch, summary.interactive = spec.git.branch, spec.mode == "interactive"
        summary.task, summary.messages = spec.task.key if spec.task else None, progress.messages
        summary.rerun_of = spec.rerun.run_id if spec.rerun else None
        if spec.mode == "hold":
            summary.kind, summary.for_shell = "sandbox", spec.for_shell
        else:
            summary.agent, summary.model = spec.agents[0].name, model_of(spec.agents[0])
            if spec.only_lands:
                summary.agent = "none"
            summary.prompt, summary.prompt_file = brief(spec.prompt.text), spec.prompt.file
        summary.carried, summary.commits = progress.usage if spec.parent else None, progress.commits
        self.model = RunModel(self._log, spec, self._depth)


def _spend_of(turn: AgentTurn) -> Spend:
    return Spend(turn.began.time, turn.usage_seq, turn.name, turn.model, turn.usage, turn.unpriced)
