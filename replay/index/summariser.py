"""Add up a log's records into its summary."""

import errno
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sandreel.actors.errors import describe_os_error
from sandreel.actors.folders import LOG
from sandreel.actors.watch import brief
from sandreel.events.agent import AgentFinished, AgentRequested, ToolCalled, UsageReported
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandOutput
from sandreel.events.fleet import FleetEnded, FleetSpec, FleetStarted
from sandreel.events.landing import BranchMoved, WorkCarried
from sandreel.events.life import IterationEnded, RunEnded, RunStarted
from sandreel.events.reader import LogError
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure, SavedWork, Usage
from sandreel.events.workspace import SaveRequested, WorkSaved
from sandreel.replay.index.summary import Landed, Spend, Summary
from sandreel.replay.logs.agents import model_of, stream_format
from sandreel.replay.logs.fleet_tally import FleetTally
from sandreel.replay.logs.ids import member_in
from sandreel.replay.logs.verify import Verification, named_by, verify_alone
from sandreel.replay.wording import as_text

# These streams name their model early on, which tells what the CLI's default was.
_NAME_THEIR_MODEL = ("claude-code", "gemini", "copilot", "pi")
_MODEL = re.compile(r'"model":"([A-Za-z0-9][^"\\\s]{0,99})"')
_OPENING = 1 << 17
_REFUSALS = ("auth", "rate_limit", "overloaded")


def difference(total: Usage, before: Usage) -> Usage:
    """What was added. A count that stands still may not have been reported, so it is unknown."""
    added = Usage.of(amount or None for amount in (total - before).amounts)
    return added.marked(total.partial, total.estimated) if any(added.amounts) else added


def summarise(
    log: Path, see: Callable[[Record[Event], "Summariser"], None] = lambda *_: None
) -> Summary:
    """Read and verify a log. `see` gets each record once the summary has taken it in."""
    summariser = Summariser(log)

    def take(record: Record[Event]) -> None:
        summariser.see(record)
        see(record, summariser)

    try:
        if not stat.S_ISREG(log.stat().st_mode):  # Opening a pipe would wait for ever.
            raise OSError(errno.EINVAL, "This is no regular file", str(log))
        found = verify_alone(log, {}, take)
    except OSError as error:
        found = Verification(log=str(log), state="altered", problem=describe_os_error(error))
    summary = summariser.summary()
    summary.events, summary.hash, summary.key = found.events, found.hash, found.key
    if not found.intact:
        summary.status, summary.line = "damaged", found.line
        summary.flaw = "altered" if found.line else "unreadable"
        summary.problem = as_text(found.problem or "")
        summary.error = Failure("log", summary.problem)
    elif found.state == "running":
        summary.status = "running"
    return summary


class Summariser:
    """Give it each record in turn."""

    def __init__(self, log: Path) -> None:
        # These stand only if the first line cannot be read.
        name, modified = log.parent.name if log.name == LOG else log.name, 86400.0
        with suppress(OSError):
            modified = min(max(log.stat().st_mtime, modified), 2**32)
        time = datetime.fromtimestamp(modified, UTC)
        self._log, self._summary = log, Summary(run_id=as_text(name), started=time, updated=time)
        self._named: list[tuple[str, str | None]] = []
        self.spec: RunSpec | FleetSpec | None = None
        self.changed: list[str] = []
        """The paths that the last saved work changes."""
        self._fleet: FleetTally | None = None
        self._spends: list[Spend] = []
        self._before = Usage()
        self._unread = 0
        self._landings: list[Landed] = []
        self._files: dict[str, None] = {}
        self._saved: dict[str, None] = {}
        self.work: SavedWork | None = None
        self._baseline = False
        self._edited_before: set[str] = set()

    def see(self, record: Record[Event]) -> None:
        try:
            self._see(record)
        except (LookupError, ValueError, OverflowError):
            raise LogError(self._log, record.seq, "this event does not fit its log") from None

    def _see(self, record: Record[Event]) -> None:
        event, summary, time = record.event, self._summary, record.time
        if time.tzinfo is None or not 1970 < time.year < 9999:
            raise ValueError("no such time")
        summary.updated = time
        if member := member_in(event):
            self._named.append((member, None))
        elif named := named_by(event):
            self._named.append(named)
        if self._fleet:
            self._fleet.see(record)
            if isinstance(event, FleetEnded):
                summary.status, summary.error = event.status, event.error
                summary.signal_missing = any(run.signal_missing for run in event.runs)
        elif isinstance(self.spec, RunSpec):
            self._follow(record, self.spec)
        elif isinstance(event, RunStarted | FleetStarted):
            spec = self.spec = event.spec
            summary.started = time.astimezone(UTC)
            summary.name, summary.started_by = spec.name, spec.started_by
            if isinstance(spec, RunSpec):
                self._open(spec)
            else:
                summary.run_id, summary.kind, summary.branch = spec.fleet_id, "fleet", spec.branch
                self._fleet = FleetTally(spec)

    @property
    def last_spend(self) -> Spend:
        return self._spends[-1]

    def summary(self) -> Summary:
        return msgspec.structs.replace(
            self._summary,
            usage=self._fleet.usage if self._fleet else self._summary.usage,
            spends=tuple(map(msgspec.structs.replace, self._spends)),
            landings=tuple(self._landings),
            files=tuple(self._files),
            saved=tuple(self._saved),
            named=tuple(self._named),
        )

    def _open(self, spec: RunSpec) -> None:
        summary, progress = self._summary, spec.progress
        summary.run_id, summary.owner, summary.borrowed = spec.run_id, spec.owner, spec.borrowed
        summary.sandbox, summary.image = spec.sandbox.name, spec.sandbox.image
        summary.branch = spec.git.branch
        if spec.mode == "hold":
            summary.kind = "sandbox"
        else:
            summary.agent, summary.model = spec.agents[0].name, model_of(spec.agents[0])
            if spec.only_lands:
                summary.agent = "none"
            summary.prompt, summary.prompt_file = brief(spec.prompt.text), spec.prompt.file
        summary.usage, summary.carried = progress.usage, progress.usage if spec.parent else None
        summary.iterations, summary.commits = len(progress.iterations), progress.commits
        self.work = progress.pending.work if progress.pending else None

    def _follow(self, record: Record[Event], spec: RunSpec) -> None:
        event, summary = record.event, self._summary
        match event:
            case CommandOutput():
                if self._unread > 0 and event.command.startswith("agent-"):
                    self._look_for_model(event.text)
            case ToolCalled():
                summary.tool_calls += 1
            case AgentRequested():
                agent = spec.agents[event.agent]
                name, unpriced = ("none", False) if spec.only_lands else (agent.name, True)
                self._spends.append(
                    Spend(record.time, record.seq, name, model_of(agent), Usage(), unpriced)
                )
                self._before = summary.usage
                named = not model_of(agent) and stream_format(agent) in _NAME_THEIR_MODEL
                self._unread = _OPENING if named else 0
            case UsageReported():
                summary.usage = event.total
                self._spend(record.seq, difference(event.total, self._before))
            case AgentFinished() if not spec.only_lands:
                self._spend(record.seq, event.usage)
                if event.failure and event.failure.kind in _REFUSALS and not event.usage.tokens:
                    self._spends[-1].unpriced = False
            case SaveRequested():
                self._baseline = event.baseline
            case WorkSaved(work):
                # What set-up or the user had changed before any agent ran is not the run's doing.
                if self._baseline:
                    self._edited_before = set(work.edited)
                edited = (path for path in work.edited if path not in self._edited_before)
                self.work, self.changed = work, list(dict.fromkeys((*work.paths, *edited)))
                self._files |= dict.fromkeys(self.changed)
                self._saved |= dict.fromkeys(filter(None, (*work.commits, work.leftovers)))
            case WorkCarried(carried):
                self._saved |= dict.fromkeys(carried.copies)
                self.work = self.work and replace(self.work, commits=tuple(carried.copies))
            case BranchMoved(branch, tip):
                commits = self.work.commits if self.work else ()
                self._landings.append(Landed(record.seq, record.time, branch, tip, commits))
            case IterationEnded(iteration):
                summary.iterations += 1
                summary.commits += iteration.commits
            case RunEnded(outcome):
                summary.status, summary.error = outcome.status, outcome.error
                summary.commits, summary.signal_missing = outcome.commits, outcome.signal_missing

    def _spend(self, seq: int, usage: Usage) -> None:
        spend = self._spends[-1]
        spend.seq, spend.usage, spend.unpriced = seq, usage, usage.cost_usd is None

    def _look_for_model(self, text: str) -> None:
        self._unread -= len(text)
        if found := _MODEL.search(text):
            self._unread, self._spends[-1].model = 0, found[1]
            if len(self._spends) == 1:
                self._summary.model = found[1]
