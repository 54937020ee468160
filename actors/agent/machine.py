"""The Agent machine: start the CLI, time its silence and its grace, and give the verdict.

    idle ──AgentRequested──▶ working ◀──withdrawn── grace
                               │  └────signal──────▶  │
                    idle kill, message, abort        expired or abort
                               └──────▶ killed ◀──────┘

`CommandExited` leads from any state back to idle, with exactly one `AgentFinished`. That comes
once the usage is settled: the CLI's files are read, and its models' prices are known.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, TypeAlias, assert_never

from sandreel.actors.agent import retries
from sandreel.actors.agent.accounts import Accounts
from sandreel.actors.agent.adapters.settings import Cli
from sandreel.actors.agent.protocol import Agent, Retrying, Turn
from sandreel.actors.agent.stream import Stream
from sandreel.actors.machine import MOST_NAMES, Machine, Snapshot, UnexpectedEvent, usage_snapshot
from sandreel.actors.watch import Watch, describe_exit
from sandreel.events.agent import (
    AgentFinished,
    AgentRequested,
    GraceExpired,
    GraceStarted,
    IdleKilled,
    PriceFound,
    UsageRead,
)
from sandreel.events.base import Event, PauseNoticed, Record, TimerFired
from sandreel.events.commands import (
    CommandExited,
    CommandOutput,
    CommandRequested,
    CommandStarted,
    Invocation,
    KillRequested,
)
from sandreel.events.gateway import (
    AnswerArriving,
    ExchangeEnded,
    ExchangeRefused,
    ExchangeRequested,
)
from sandreel.events.life import AbortRequested, WarningRaised
from sandreel.events.outcome import ConversationState
from sandreel.events.rerun import NO_ANSWER, STOPPED, AnswerMissing, AnswerWithheld
from sandreel.events.spec import RunSpec
from sandreel.events.tasks import InterruptRequested
from sandreel.events.values import INTERRUPTED, Failure, Usage

ExchangeEvent: TypeAlias = ExchangeRequested | ExchangeRefused | AnswerArriving | ExchangeEnded
AgentInput: TypeAlias = (
    AgentRequested
    | CommandStarted
    | CommandOutput
    | CommandExited
    | AbortRequested
    | InterruptRequested
    | PauseNoticed
    | TimerFired
    | PriceFound
    | UsageRead
    | ExchangeEvent
    | AnswerMissing
    | AnswerWithheld
)
GRACE_CAP = 5
LAST_WORDS = 200
LAST_REPORT = 5.0
"""How long a spent budget waits for the usage of the request that is under way."""


class _Stopping(NamedTuple):
    """A budget is spent. The process is killed by `deadline`, or at a call past `last_call`."""

    failure: Failure
    deadline: float
    last_call: int


class _Process:
    def __init__(self, command: str, request: AgentRequested, stream: Stream) -> None:
        self.command, self.request, self.stream = command, request, stream
        self.stderr = Watch(command, stdout=False)
        self.stdout = Watch(command, keep=500)
        self.progress_at = 0.0
        self.heard = 0.0
        """Like `progress_at`, but counting a line that has begun and may yet be a heartbeat."""
        self.grace_since: float | None = None
        self.out_of_budget = False
        self.killed = False
        self.killed_for: Failure | None = None
        self.refused_for: Failure | None = None
        self.stopping: _Stopping | None = None
        self.exited: CommandExited | None = None
        self.told_all = False


class AgentMachine(Machine[AgentInput]):
    actor = "agent"

    def __init__(self, spec: RunSpec, agents: Sequence[Agent]) -> None:
        self._spec, self._rules, self._agents = spec, spec.rules, agents
        self._interactive = spec.mode == "interactive"
        self._process: _Process | None = None
        self._starts = 0
        self._accounts = Accounts(spec)

    def step(self, record: Record[AgentInput]) -> Sequence[Event]:
        event, process, now = record.event, self._process, record.clock
        if isinstance(event, CommandOutput):  # Asked first, as it is nearly all of a log.
            if process and event.command == process.command:
                return self._hear(process, event, now, record.time)
            return []
        if isinstance(event, AgentRequested):
            return [self._start(event), *self._accounts.report()]
        if isinstance(event, PriceFound):
            return self._accounts.learn(event) + self._conclude()
        if isinstance(event, UsageRead):
            assert process
            return self._accounts.take_files(event, process.stream) + self._conclude()
        if isinstance(event, ExchangeEvent):
            return self._follow_exchange(process, event, now, record.time) if process else []
        if process is None or process.exited:
            return []
        if getattr(event, "command", process.command) != process.command:
            return []
        found: list[Event] = []
        match event:
            case CommandStarted():
                process.heard = process.progress_at = now
            case PauseNoticed():
                process.heard = min(process.heard + event.seconds, now)
                process.progress_at = min(process.progress_at + event.seconds, now)
                if process.grace_since is not None:
                    process.grace_since = min(process.grace_since + event.seconds, now)
            case TimerFired() if process.stopping and event.deadline == process.stopping.deadline:
                found = self._kill(process, "budget", process.stopping.failure)
            case TimerFired():
                found = self._time_out(process, now, record.time)
            case AbortRequested() if event.gentle and self._accounts.is_gated:
                pass  # It may use the answers that are paid for. Its next request is refused.
            case AbortRequested() if event.gentle:
                last_call = process.stream.meter.calls + (not process.stream.at_result)
                process.stopping = _Stopping(event.failure, now + LAST_REPORT, last_call)
            case AbortRequested():
                found = self._kill(process, event.failure.kind, event.failure)
            case InterruptRequested():
                found = self._kill(process, INTERRUPTED.kind, INTERRUPTED)
            case AnswerWithheld():
                stopped = Failure(STOPPED, f"The re-run was stopped before turn {event.at.turn}.")
                found = self._kill(process, STOPPED, stopped)
            case AnswerMissing():
                found = [] if event.side else self._go_without_answer(process, event)
            case CommandExited():
                self.deadline = None
                return self._close(process, event, record.time) + self._conclude()
            case _:
                assert_never(event)
        return found + self._arm(process, now)

    def snapshot(self) -> Snapshot:
        process = self._process
        if process is None:
            return {"phase": "idle", "waits_for": ["AgentRequested"], "starts": self._starts}
        stream = process.stream
        phase = "working" if process.grace_since is None else "in grace"
        waits_for = ["CommandOutput", "CommandExited"]
        if process.exited:
            phase, waits_for = "counting its usage", ["UsageRead", "PriceFound"]
        elif process.killed:
            phase, waits_for = "killed", ["CommandExited"]
        return {
            "phase": phase,
            "waits_for": waits_for,
            "starts": self._starts,
            "last_heard": process.heard,
            "open_tools": stream.tools.names[:MOST_NAMES],
            "signal": stream.signals.current,
            "gave_result": stream.finished is not None,
            "usage": usage_snapshot(self._accounts.usage),
            "last_words": stream.text[-LAST_WORDS:],
        }

    def silent_since(self, event: Event) -> float | None:
        """When the running agent last made progress, unless this event is another command's."""
        process = self._process
        if process and getattr(event, "command", process.command) == process.command:
            return process.heard
        return None

    def _hear(
        self, process: _Process, output: CommandOutput, now: float, time: datetime
    ) -> list[Event]:
        stream = process.stream
        (process.stderr if output.stream == "stderr" else process.stdout).add(output)
        if self._interactive:
            return self._arm(process, now)
        changes, retry = stream.meter.changes, stream.retry
        found = stream.read(output, time)
        if stream.progressed:
            process.progress_at = now
        whole_lines = output.readable.endswith("\n")
        process.heard = process.progress_at if whole_lines else now
        if stream.meter.changes != changes:
            found += self._accounts.report()
        if stream.retry and stream.retry is not retry and process.grace_since is None:
            failure = retries.too_long(stream.retry, self._rules.idle_timeout, time.timestamp())
            found += self._kill(process, failure.kind, failure) if failure else []
        return found + self._arm(process, now)

    def _follow_exchange(
        self, process: _Process, event: ExchangeEvent, now: float, time: datetime
    ) -> list[Event]:
        accounts, failure, found = self._accounts, None, list[Event]()
        if isinstance(event, ExchangeRequested):
            return [] if process.exited else accounts.expect(event)
        if event.exchange not in accounts.seen.open:
            return []
        if isinstance(event, ExchangeRefused):
            del accounts.seen.open[event.exchange]
            # After its last words, a CLI may still ask for a title, and does without.
            if not (process.stream.at_result or process.stream.signals.current):
                failure = process.refused_for = event.failure or process.refused_for
        elif isinstance(event, ExchangeEnded):
            accounts.seen.end(event, time.timestamp())
            found = accounts.report()
            if accounts.seen.quota and process.grace_since is None:
                retry = Retrying(accounts.seen.quota, event.retry_after)
                failure = retries.too_long(retry, self._rules.idle_timeout, time.timestamp())
        if process.exited:
            return found + self._conclude()
        if isinstance(event, AnswerArriving):
            process.heard = process.progress_at = now
        found += self._kill(process, failure.kind, failure) if failure else []
        return found + self._arm(process, now)

    def _go_without_answer(self, process: _Process, missing: AnswerMissing) -> list[Event]:
        """After its signal, a CLI may still tell the model of a background task that has ended."""
        message = f"The record has no answer to the request after turn {missing.after.turn}."
        is_done = process.stream.signals.current in self._rules.completion_signals
        return self._kill(process, NO_ANSWER, None if is_done else Failure(NO_ANSWER, message))

    def _start(self, request: AgentRequested) -> CommandRequested:
        if self._process:
            raise UnexpectedEvent("the agent got AgentRequested while it waits for CommandExited")
        agent, conversation = self._agents[request.agent], request.conversation
        turn = Turn(
            conversation=conversation.id if conversation else None,
            fork=request.fork,
            spent_before=conversation.usage if conversation else Usage(),
            budget_usd=request.budget_usd,
            budgeted=request.budgeted,
            interactive=self._interactive,
            base_urls=self._spec.gateway.base_urls(request.agent),
            confined=self._spec.gateway.confined,
        )
        self._starts += 1
        command, launch = f"agent-{self._starts}", agent.launch(turn)
        parser = None if self._interactive else agent.parser(turn)
        model = agent.model if isinstance(agent, Cli) else None
        meter = self._accounts.open(model, measured=bool(parser and agent.traits.measures))
        self._process = _Process(command, request, Stream(self._spec, parser, meter))
        invocation = Invocation(
            argv=tuple(launch.argv),
            env=dict(launch.env),
            agent=request.agent,
            terminal=self._interactive,
        )
        return CommandRequested(command, invocation)

    def _stop_spending(self, process: _Process) -> list[Event]:
        stream, stopping = process.stream, process.stopping
        if not stopping:
            return []
        if stream.meter.calls <= stopping.last_call:
            # With its result it is paid for, and about to exit.
            process.out_of_budget = stream.at_result
            if stream.at_result:
                process.stopping = stopping._replace(last_call=stream.meter.calls)
            if stream.at_result or stream.awaits_report:
                return []
        return self._kill(process, stopping.failure.kind, stopping.failure)

    def _arm(self, process: _Process, now: float) -> list[Event]:
        rules, found = self._rules, self._stop_spending(process)
        if process.killed or self._interactive:
            self.deadline = None
        elif process.stream.signals.current or process.out_of_budget:
            if process.grace_since is None:
                process.grace_since = process.heard = process.progress_at = now
                found.append(GraceStarted(rules.grace))
            self.deadline = min(
                process.heard + rules.grace, process.grace_since + GRACE_CAP * rules.grace
            )
        else:
            process.grace_since = None
            self.deadline = process.heard + self._patience(process)
        if process.stopping and self.deadline is not None and not process.out_of_budget:
            self.deadline = min(self.deadline, process.stopping.deadline)
        return found

    def _patience(self, process: _Process) -> float:
        stream = process.stream
        seconds = self._rules.tool_timeout if stream.tools else self._rules.idle_timeout
        return min(seconds, stream.retry.longest or seconds) if stream.retry else seconds

    def _time_out(self, process: _Process, now: float, time: datetime) -> list[Event]:
        if process.grace_since is not None:
            waited = round(now - process.grace_since, 3)
            warning = f"The agent still ran {waited:.1f} s after it was done, and was killed."
            return [GraceExpired(waited), WarningRaised(warning), *self._kill(process, "grace")]
        seconds, stream = self._patience(process), process.stream
        if stream.retry and not stream.finished:
            failure = retries.no_further(stream.retry, seconds, time.timestamp())
            return self._kill(process, failure.kind, failure)
        tool = next(iter(stream.tools.names), None)
        during, setting = (f" while its {tool} call was open", "tool") if tool else ("", "idle")
        message = (
            f"The agent printed nothing for {seconds:g} s{during}, and was killed; "
            f"raise `{setting}_timeout` if it needs longer."
        )
        if stream.last_notice:
            message += f" Its last notice: {stream.last_notice}"
        idle = Failure("idle_timeout", message, data={"seconds": seconds, "tool": tool})
        # An agent that reports an error and then hangs has failed for that error.
        failure = (stream.finished and stream.finished.failure) or idle
        return [IdleKilled(seconds, tool), *self._kill(process, "idle_timeout", failure)]

    def _kill(self, process: _Process, reason: str, failure: Failure | None = None) -> list[Event]:
        if process.killed:
            return []
        process.killed, process.killed_for = True, failure
        return [KillRequested(process.command, reason)]

    def _close(self, process: _Process, exited: CommandExited, time: datetime) -> list[Event]:
        stream, agent = process.stream, process.request.agent
        found = stream.close(exited.exit_code, process.stderr.tail, time)
        process.exited, process.told_all = exited, stream.at_result
        found = found + self._accounts.report()
        if not exited.lost:
            found += self._accounts.ask_for_files(agent, self._agents[agent].traits, stream)
        return found

    def _conclude(self) -> list[Event]:
        process = self._process
        if not (process and process.exited and self._accounts.settled):
            return []
        self._process = None
        return self._finish(process, process.exited)

    def _finish(self, process: _Process, exited: CommandExited) -> list[Event]:
        stream, request = process.stream, process.request
        usage, found = self._accounts.close(process.told_all)
        failure = self._verdict(process, exited)
        conversation = None
        if stream.conversation:
            before = request.conversation.usage if request.conversation else Usage()
            conversation = ConversationState(
                stream.conversation, request.agent, before + stream.meter.reported
            )
        finished = AgentFinished(
            signal=None if failure else stream.signals.current,
            failure=failure,
            usage=usage,
            text=stream.text,
            tagged=stream.tag.last if stream.tag else None,
            conversation=conversation,
            near_miss=None if failure else stream.near_miss,
            last_words=stream.last_words,
        )
        return [*found, finished]

    def _verdict(self, process: _Process, exited: CommandExited) -> Failure | None:
        stream = process.stream
        if failure := process.killed_for or process.refused_for:
            return failure
        if exited.lost:
            return Failure("sandbox", exited.lost)
        if stream.finished and stream.finished.failure:
            return stream.finished.failure
        if (signal := stream.signals.current) in self._rules.failure_signals:
            message = f"The agent gave up, with {signal}."
            return Failure("failure_signal", message, data={"signal": signal})
        if exited.exit_code == 0 or process.killed:
            return None if process.killed else self._cut_short(process)
        last = process.stderr.tail.strip() or (stream.text or process.stdout.tail)[-500:].strip()
        message = f"The agent {describe_exit(exited)}" + (f":\n{last}" if last else ".")
        data = {"exit_code": exited.exit_code, "out_of_memory": exited.out_of_memory}
        return Failure("agent", message, data=data)

    def _cut_short(self, process: _Process) -> Failure | None:
        stream, traits = process.stream, self._agents[process.request.agent].traits
        if stream.finished or not (stream.is_parsed and traits.reports_result):
            return None
        message = "The agent exited without reporting a result, so its work may be unfinished."
        if not traits.program:
            message += " A command with a `format` must end its stream as that CLI does."
        last = process.stderr.tail.strip()[-500:]
        return Failure(
            "agent", f"{message}\n{last}" if last else message, data={"reason": "no_result"}
        )
