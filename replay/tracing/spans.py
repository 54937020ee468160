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

from sandreel.events.agent import AgentFinished, AgentRequested, ToolCalled, ToolFinished
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandExited, CommandStarted
from sandreel.events.fleet import FleetSpec
from sandreel.events.landing import BranchMoved
from sandreel.events.life import IterationEnded, IterationStarted, RestartScheduled, WarningRaised
from sandreel.events.spec import RunSpec, chain_of
from sandreel.events.values import Failure, Usage
from sandreel.events.writer import has_writer
from sandreel.replay.index.summariser import Summariser
from sandreel.replay.logs.agents import model_of, stream_format
from sandreel.replay.logs.verify import CheckedLog

_PROVIDERS = {"claude-code": "anthropic", "codex": "openai", "gemini": "gcp.gemini"}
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
        self._iteration: Span | None = None
        self._agent: Span | None = None
        self._tools: dict[str, Span] = {}
        self._commands: dict[str, Span] = {}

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
        self._summariser.see(record)
        # The wall clock may step back, and no span may end before it starts.
        self._now = max(self._now, record.time)
        event, around = record.event, self._iteration or self._root

        def begin(name: str, parent: Span, attributes: dict[str, Any]) -> Span:
            attributes["sandreel.seq"] = record.seq
            return Span(span_id(self._id, record.seq), parent.id, name, self._now, attributes)

        match event:
            case IterationStarted(number, attempt):
                yield from self._end_iteration(None)
                counts = {"sandreel.iteration": number, "sandreel.attempt": attempt}
                self._iteration = begin("iteration", self._root, counts)
            case RestartScheduled(failure):
                yield from self._end_iteration(failure)
            case IterationEnded(iteration):
                around.attributes["sandreel.commits"] = iteration.commits or None
                yield from self._end_iteration(iteration.error)
            case AgentRequested() if isinstance(self._spec, RunSpec):
                agent = _agent_attributes(self._spec, event.agent)
                self._agent = begin(f"invoke_agent {agent['gen_ai.agent.name']}", around, agent)
            case AgentFinished() if self._agent:
                conversation = event.conversation and event.conversation.id
                self._agent.attributes["gen_ai.conversation.id"] = conversation
                yield from self._end_agent(event.failure)
            case ToolCalled(id, name):
                if earlier := self._tools.pop(id, None):
                    yield self._cut(earlier)
                call = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": id}
                call["gen_ai.operation.name"] = "execute_tool"
                self._tools[id] = begin(f"execute_tool {name}", self._agent or around, call)
            case ToolFinished(id, failed) if id in self._tools:
                yield self._end(self._tools.pop(id), Failure("tool_error", "") if failed else None)
            case CommandStarted(name, invocation) if invocation.agent is None:
                self._commands[name] = begin(name.partition("-")[0], around, {})
            case CommandExited(name, code) if name in self._commands:
                self._commands[name].attributes["process.exit.code"] = code
                error = None if code == 0 else Failure("command", "")
                yield self._end(self._commands.pop(name), error)
            case BranchMoved(branch, commit):
                moved = {"vcs.ref.head.name": branch, "vcs.ref.head.revision": commit}
                around.events.append((self._now, "sandreel.landed", moved))
            case WarningRaised(message):
                around.events.append((self._now, "sandreel.warning", {"sandreel.message": message}))

    def finish(self, running: bool) -> Iterator[Span]:
        summary = self._summariser.summary()
        status, error = summary.status, summary.error
        if status == "crashed" and running:
            status = "running"
        elif status == "crashed":
            error = Failure("crashed", "The log has no end.")
        yield from self._end_iteration(error)
        yield from map(self._cut, self._commands.values())
        self._root.attributes["sandreel.status"] = status
        self._root.attributes["sandreel.total.cost_usd"] = summary.usage.cost_usd
        self._root.attributes["sandreel.total.partial"] = summary.usage.partial or None
        self._root.attributes["sandreel.total.estimated"] = summary.usage.estimated or None
        self._root.attributes["sandreel.total.tokens"] = summary.usage.tokens or None
        yield self._end(self._root, error)

    def _end_iteration(self, error: Failure | None) -> Iterator[Span]:
        yield from self._end_agent(error)
        if iteration := self._iteration:
            self._iteration = None
            yield self._end(iteration, error)

    def _end_agent(self, error: Failure | None) -> Iterator[Span]:
        yield from map(self._cut, self._tools.values())
        self._tools = {}
        if agent := self._agent:
            self._agent, spend = None, self._summariser.last_spend
            if not agent.attributes["gen_ai.request.model"]:
                agent.attributes["gen_ai.request.model"] = spend.model
            agent.attributes |= _usage_attributes(spend.usage)
            yield self._end(agent, error)

    def _cut(self, span: Span) -> Span:
        span.attributes["sandreel.unfinished"] = True
        return self._end(span, None)

    def _end(self, span: Span, error: Failure | None) -> Span:
        span.end, span.error = self._now, error
        return span


def _agent_attributes(spec: RunSpec, number: int) -> dict[str, Any]:
    agent = spec.agents[number]
    model, provider = model_of(agent), _PROVIDERS.get(agent.name)
    if model and "/" in model and stream_format(agent) in ("opencode", "pi"):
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
