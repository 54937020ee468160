"""Add up a log's records into its summary."""

import re
from datetime import UTC, datetime

import msgspec

from sandreel.actors.watch import brief
from sandreel.events.agent import AgentFinished, AgentRequested, ToolCalled, UsageReported
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandOutput
from sandreel.events.fleet import FleetEnded, FleetSpec, FleetStarted
from sandreel.events.landing import BranchMoved
from sandreel.events.life import IterationEnded, RunEnded, RunStarted
from sandreel.events.spec import AgentSpec, RunSpec
from sandreel.events.values import SavedWork, Usage
from sandreel.events.workspace import SaveRequested, WorkSaved
from sandreel.replay.fleets import FleetTally
from sandreel.replay.summary import Landed, Spend, Summary

# These streams name their model early on, which tells what the CLI's default was.
_NAME_THEIR_MODEL = ("claude-code", "gemini", "copilot", "pi")
_MODEL = re.compile(r'"model":"([A-Za-z0-9][^"\\\s]{0,99})"')
_OPENING = 1 << 17


def stream_format(agent: AgentSpec) -> str | None:
    """A built-in agent's name, `text`, or None for an agent of the user's own."""
    if agent.settings is None:
        return None
    return str(agent.settings.get("format", "text")) if agent.name == "command" else agent.name


def difference(total: Usage, before: Usage) -> Usage:
    """What was added. A count that stands still may not have been reported, so it is unknown."""
    return Usage(*(value or None for value in msgspec.structs.astuple(total - before)))


def _model(agent: AgentSpec) -> str | None:
    model = (agent.settings or {}).get("model")
    return model if isinstance(model, str) else None


class Summing:
    """Give it each record in turn. One that makes no sense raises `LookupError` or `ValueError`."""

    def __init__(self, run_id: str, modified: datetime) -> None:
        self._summary = Summary(run_id=run_id, started=modified, updated=modified)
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
        self._work: SavedWork | None = None
        self._baseline = False
        self._edited_before: set[str] = set()

    def see(self, record: Record[Event]) -> None:
        event, summary, time = record.event, self._summary, record.time
        if time.tzinfo is None or not 1970 < time.year < 9999:
            raise ValueError("no such time")
        summary.updated = time
        if self._fleet:
            self._fleet.see(record)
            if isinstance(event, FleetEnded):
                summary.status, summary.error = event.status, event.error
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

    def summary(self) -> Summary:
        return msgspec.structs.replace(
            self._summary,
            usage=self._fleet.usage if self._fleet else self._summary.usage,
            spends=tuple(map(msgspec.structs.replace, self._spends)),
            landings=tuple(self._landings),
            files=tuple(self._files),
            saved=tuple(self._saved),
        )

    def _open(self, spec: RunSpec) -> None:
        summary, progress = self._summary, spec.progress
        summary.run_id, summary.owner, summary.borrowed = spec.run_id, spec.owner, spec.borrowed
        summary.sandbox, summary.image = spec.sandbox.name, spec.sandbox.image
        summary.branch = spec.git.branch
        if spec.mode == "hold":
            summary.kind = "sandbox"
        else:
            summary.agent, summary.model = spec.agents[0].name, _model(spec.agents[0])
            summary.prompt, summary.prompt_file = brief(spec.prompt.text), spec.prompt.file
        summary.usage, summary.carried = progress.usage, progress.usage if spec.parent else None
        summary.iterations, summary.commits = len(progress.iterations), progress.commits
        self._work = progress.pending.work if progress.pending else None

    def _follow(self, record: Record[Event], spec: RunSpec) -> None:
        event, summary = record.event, self._summary
        match event:
            case CommandOutput():
                if self._unread > 0 and event.command.startswith("agent-"):
                    self._look_for_model(event.text)
            case ToolCalled():
                summary.tool_calls += 1
                self._spends[-1].unpriced = self._spends[-1].usage.cost_usd is None
            case AgentRequested():
                agent = spec.agents[event.agent]
                self._spends.append(
                    Spend(record.time, record.seq, agent.name, _model(agent), Usage())
                )
                self._before = summary.usage
                named = not _model(agent) and stream_format(agent) in _NAME_THEIR_MODEL
                self._unread = _OPENING if named else 0
            case UsageReported():
                summary.usage = event.total
                self._spend(record.seq, difference(event.total, self._before), worked=False)
            case AgentFinished():
                self._spend(record.seq, event.usage, worked=not event.failure)
            case SaveRequested():
                self._baseline = event.baseline
            case WorkSaved(work):
                # What set-up or the user had changed before any agent ran is not the run's doing.
                if self._baseline:
                    self._edited_before = set(work.edited)
                edited = (path for path in work.edited if path not in self._edited_before)
                self._work, self.changed = work, list(dict.fromkeys((*work.paths, *edited)))
                self._files |= dict.fromkeys(self.changed)
                self._saved |= dict.fromkeys(work.commits)
            case BranchMoved(branch, tip):
                commits = self._work.commits if self._work else ()
                self._landings.append(Landed(record.seq, record.time, branch, tip, commits))
            case IterationEnded(iteration):
                summary.iterations += 1
                summary.commits += iteration.commits
            case RunEnded(outcome):
                summary.status, summary.error = outcome.status, outcome.error
                summary.commits = outcome.commits

    def _spend(self, seq: int, usage: Usage, worked: bool) -> None:
        spend = self._spends[-1]
        spend.seq, spend.usage = seq, usage
        spend.unpriced = usage.cost_usd is None and (spend.unpriced or worked or usage.tokens > 0)

    def _look_for_model(self, text: str) -> None:
        self._unread -= len(text)
        if found := _MODEL.search(text):
            self._unread, self._spends[-1].model = 0, found[1]
            if len(self._spends) == 1:
                self._summary.model = found[1]
