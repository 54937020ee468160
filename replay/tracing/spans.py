"""A log as spans: fleet > warm sandbox > run > iteration > agent > tool.

Ids are hashes of the runs' ids, so a second export gives the same, and a run that is exported by
itself still names its fleet's span as its parent. A span is given when it ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

from sandreel.actors.agent.adapters.catalog import CLIS
from sandreel.events.base import Event, Record
from sandreel.events.fleet import FleetSpec
from sandreel.events.landing import BranchMoved
from sandreel.events.life import WarningRaised
from sandreel.events.spec import RunSpec, chain_of
from sandreel.events.values import Failure, Usage
from sandreel.events.writer import has_writer
from sandreel.replay.index.summariser import Summariser
from sandreel.replay.logs.verify import CheckedLog
from sandreel.replay.model.activities import (
    Activity,
    AgentTurn,
    Attempt,
    Began,
    Command,
    Ended,
    ToolCall,
)
from sandreel.replay.model.agents import model_of
from sandreel.replay.model.fold import RunModel, Updates

_RENAMED = {"google": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}


@dataclass
class Span:
    """An attribute that is None is left out. `links` are the logs that this one goes on from."""

    id: str
    parent: str | None
    name: str
    start: datetime
    attributes: dict[str, Any]
    end: datetime | None = None
    error: Failure | None = None
    events: list[tuple[datetime, str, dict[str, Any]]] = field(default_factory=list)
    links: list[str] = field(default_factory=list)


def span_id(run_id: str, seq: int = 1) -> str:
    return sha256(f"sandreel span {run_id} {seq}".encode()).hexdigest()[:16]


def trace_id(outermost: str) -> str:
    return sha256(f"sandreel trace {chain_of(outermost)}".encode()).hexdigest()[:32]


def spans_of(log: Path) -> Iterator[Span]:
    """Raises `LogError` for a log that is damaged, or that its seal does not fit."""
    running, tracer = has_writer(log), None
    for record in CheckedLog(log):
        if tracer:
            yield from tracer.see(record)
        else:
            tracer = _Tracer(log, record)
    assert tracer
    yield from tracer.finish(running)


class _Tracer:
    def __init__(self, log: Path, first: Record[Event]) -> None:
        self._summariser = Summariser(log)
        self._summariser.see(first)
        assert self._summariser.spec
        self._spec, self._now = self._summariser.spec, first.time
        self._id = self._summariser.summary().run_id
        self._root = self._root_span()
        self._open: dict[Activity | None, Span] = {}

    def _root_span(self) -> Span:
        spec, summary = self._spec, self._summariser.summary()
        attributes: dict[str, Any] = {"sandreel.id": self._id, "sandreel.name": spec.name}
        root = Span(span_id(self._id), None, summary.kind, self._now, attributes)
        if isinstance(spec, FleetSpec):
            root.name = f"invoke_workflow {spec.name}"
            attributes["gen_ai.operation.name"] = "invoke_workflow"
            attributes["gen_ai.workflow.name"] = spec.name
            root.links = [spec.parent.fleet_id] if spec.parent else []
        else:
            root.parent = spec.owner and span_id(spec.owner)
            root.links = [one.run_id for one in (spec.parent, spec.forked_from) if one]
            attributes["sandreel.sandbox"] = spec.sandbox.name
            attributes["container.image.name"] = spec.sandbox.image
            attributes["vcs.ref.base.revision"] = spec.git.base
        attributes["vcs.ref.head.name"] = summary.branch
        attributes["user.name"] = spec.started_by and spec.started_by.login
        return root

    def see(self, record: Record[Event]) -> Iterator[Span]:
        updates = self._summariser.see(record)
        # The wall clock may step back, and no span may end before it starts.
        self._now = max(self._now, record.time)
        if model := self._summariser.model:
            yield from self._take(model, updates)
            around = self._open.get(model.attempt, self._root)
            match record.event:
                case BranchMoved(branch, commit):
                    moved = {"vcs.ref.head.name": branch, "vcs.ref.head.revision": commit}
                    around.events.append((self._now, "sandreel.landed", moved))
                case WarningRaised(message):
                    warned = {"sandreel.message": message}
                    around.events.append((self._now, "sandreel.warning", warned))

    def _take(self, model: RunModel, updates: Updates) -> Iterator[Span]:
        for update in updates:
            if isinstance(update, Began):
                self._begin(model, update.activity)
            elif isinstance(update, Ended) and (span := self._open.pop(update.activity, None)):
                attributes, error = _ending(model, update.activity)
                span.attributes |= attributes
                yield self._end(span, error)

    def _begin(self, model: RunModel, activity: Activity) -> None:
        parent = self._open.get(model.attempt, self._root)
        attributes: dict[str, Any]
        match activity:
            case Attempt(iteration=iteration, number=number):
                name = "iteration"
                attributes = {"sandreel.iteration": iteration, "sandreel.attempt": number}
            case AgentTurn():
                attributes = _agent_attributes(model.spec, activity)
                name = f"invoke_agent {attributes['gen_ai.agent.name']}"
            case ToolCall():
                name, parent = f"execute_tool {activity.name}", self._open.get(model.turn, parent)
                attributes = {
                    "gen_ai.tool.name": activity.name,
                    "gen_ai.tool.call.id": activity.id,
                    "gen_ai.operation.name": "execute_tool",
                }
            case Command(invocation=invocation) if invocation.agent is None:
                name, attributes = invocation.role, {}
            case _:
                return
        attributes["sandreel.seq"] = seq = activity.began.seq
        self._open[activity] = Span(span_id(self._id, seq), parent.id, name, self._now, attributes)

    def finish(self, running: bool) -> Iterator[Span]:
        summary = self._summariser.summary()
        status, error = summary.status, summary.error
        if status == "crashed" and running:
            status = "running"
        elif status == "crashed":
            error = Failure("crashed", "The log has no end.")
        if model := self._summariser.model:
            yield from self._take(model, model.close(error))
        self._root.attributes["sandreel.status"] = status
        self._root.attributes["sandreel.total.cost_usd"] = summary.usage.cost_usd
        self._root.attributes["sandreel.total.partial"] = summary.usage.partial or None
        self._root.attributes["sandreel.total.estimated"] = summary.usage.estimated or None
        self._root.attributes["sandreel.total.tokens"] = summary.usage.tokens or None
        yield self._end(self._root, error)

    def _end(self, span: Span, error: Failure | None) -> Span:
        span.end, span.error = self._now, error
        return span


def _ending(model: RunModel, activity: Activity) -> tuple[dict[str, Any], Failure | None]:
    """What a span gains when it ends, and its error."""
    match activity:
        case Attempt():
            landed = [one for one in model.work.landings if one.seq > activity.began.seq]
            commits = tuple(commit for one in landed for commit in one.commits)
            return {"sandreel.commits": commits or None}, activity.failure
        case AgentTurn():
            attributes = _agent_attributes(model.spec, activity) | _usage_attributes(activity.usage)
            return attributes | {"gen_ai.conversation.id": activity.conversation}, activity.failure
        case ToolCall(failed=failed) if activity.ended:
            return {}, Failure("tool_error", "") if failed else None
        case Command(exit_code=code) if activity.ended:
            return {"process.exit.code": code}, None if code == 0 else Failure("command", "")
    return {"sandreel.unfinished": True}, None


def _agent_attributes(spec: RunSpec, turn: AgentTurn) -> dict[str, Any]:
    agent = spec.agents[turn.agent]
    cli = CLIS.get(agent.name)
    model, provider = turn.model, cli.model_provider if cli else None
    if model and "/" in (model_of(agent) or "") and cli and cli.provider_in_model:
        provider, _, model = model.partition("/")
    return {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": agent.name,
        "gen_ai.provider.name": _RENAMED.get(provider or "", provider or agent.name),
        "gen_ai.request.model": model,
    }


def _usage_attributes(usage: Usage) -> dict[str, Any]:
    """The conventions count cached tokens as input too, where a `Usage` keeps them apart."""
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    fresh = usage.input_tokens
    return {
        "gen_ai.usage.input_tokens": (cached or None) if fresh is None else fresh + cached,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "sandreel.cost_usd": usage.cost_usd,
        "sandreel.usage.partial": usage.partial or None,
        "sandreel.usage.estimated": usage.estimated or None,
    }
