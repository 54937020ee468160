"""Each start of a run's agent: where it began, what the model answered, and how it ended."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from sandreel.actors.errors import UsageError
from sandreel.actors.gateway.playback.record import Exchange
from sandreel.events import agent, checks, commands, gateway, landing, life, workspace
from sandreel.events.base import Event, Record
from sandreel.events.reader import LogReader
from sandreel.events.recording import RECORDING, Recording
from sandreel.events.rerun import Ending, RecordedCheck, RecordedStart, TurnAt
from sandreel.events.spec import OF_THE_PROVIDER, RunSpec
from sandreel.events.values import INTERRUPTED, Checkpoint, Failure, IgnoredFiles
from sandreel.replay.logs.finding import name_of
from sandreel.replay.rerunning.gateway_record import Logged, exchanges_of
from sandreel.replay.rerunning.stream_record import StreamRecord

_FROM_OUTSIDE = (
    *OF_THE_PROVIDER,
    INTERRUPTED.kind,
    "cancelled",
    "budget",
    "sandbox",
    "log",
    "internal",
)


@dataclass
class Start:
    recorded: RecordedStart
    tip: str | None
    """Where the target branch stood, if that is known."""
    only_set_up: bool
    """It began from what the hooks had made of the base, and nothing else."""
    exchanges: list[Exchange] = field(default_factory=list)
    from_stream: bool = False
    problem: str | None = None
    """Why it cannot be re-run."""


@dataclass
class Original:
    spec: RunSpec
    """That of its last log."""
    hash: str
    starts: list[Start]
    set_up: Ending
    workspace: str | None
    failure: Failure | None

    @cached_property
    def _turns(self) -> dict[str, TurnAt]:
        return {
            call.id: TurnAt(start.recorded.iteration, exchange.turn)
            for start in self.starts
            for exchange in start.exchanges
            for call in exchange.calls
            if exchange.turn and call.id
        }

    def turn_of(self, call_id: str) -> TurnAt | None:
        """The turn that made a tool call, by the id that the model gave it."""
        return self._turns.get(call_id)


def read_original(logs: list[Path]) -> Original:
    """`logs` are a run's, oldest first."""
    fold = _Fold()
    for log in logs:
        reader = LogReader(log)
        fold.open(log)
        for record in reader:
            fold.see(record)
        fold.end_start(None)
    return Original(fold.spec, reader.hash, fold.starts, fold.set_up, fold.workspace, fold.failure)


class _Fold:
    spec: RunSpec

    def __init__(self) -> None:
        self.starts: list[Start] = []
        self.set_up = Ending()
        self.workspace: str | None = None
        self.failure: Failure | None = None
        self._state, self._trees = Checkpoint(""), dict[str | None, str]()
        self._ignored: IgnoredFiles | None = None
        self._iteration, self._attempt, self._prompt = 0, 0, ""
        self._tip: str | None = None
        self._signal: str | None = None
        self._only_set_up = self._new_attempt = self._baseline = self._running = False
        self._conversations: dict[str, int] = {}
        self._check = RecordedCheck()
        self._asked: dict[int, tuple[gateway.ExchangeRequested, float]] = {}
        self._logged: list[Logged] = []
        self._stream: StreamRecord | None = None

    def open(self, log: Path) -> None:
        self._log, self._awaits_save = log, False
        self._recording: Recording | None = None

    def _amend(self, **changes: object) -> None:
        self.starts[-1].recorded = replace(self.starts[-1].recorded, **changes)

    def see(self, record: Record[Event]) -> None:
        match event := record.event:
            case commands.CommandOutput():
                if self._stream and event.role == "agent" and event.stream == "stdout":
                    self._stream.feed(event.data, record.clock)
            case life.RunStarted(spec=spec):
                self._begin_log(spec)
            case _ if record.seq == 1:
                raise UsageError(f"{name_of(self._log)} is not the log of a run.")
            case agent.AgentRequested():
                self._begin_start(event, record.clock)
            case agent.AgentFinished() if self._running:
                if event.conversation:
                    self._conversations[event.conversation.id] = len(self.starts) - 1
                self.end_start(event)
            case gateway.ExchangeRequested():
                self._asked[event.exchange] = event, record.clock
            case gateway.ExchangeEnded() if event.exchange in self._asked:
                self._logged.append(Logged(*self._asked.pop(event.exchange), event, record.clock))
            case life.RunEnded(outcome):
                self.failure = outcome.error
            case _:
                self._see_work(event)

    def _begin_log(self, spec: RunSpec) -> None:
        git = spec.git
        if self.starts and (
            git.base != self.spec.git.base
            or len(spec.progress.iterations) + 1 < self.starts[-1].recorded.iteration
        ):  # A retry has started over, and nothing of the earlier logs is in its work.
            self.starts, self.set_up, self._conversations, self._iteration = [], Ending(), {}, 0
        self.spec, self.failure, self._state = spec, None, Checkpoint(git.base)
        # A log of 0.1.0 does not say. A branch that was there before had gone its own way.
        self._tip = None if git.for_review and not git.ahead else git.base
        self._only_set_up = not (spec.borrowed or git.in_place)

    def _see_work(self, event: Event) -> None:
        match event:
            case workspace.WorkspaceCreated():
                self.workspace = self.workspace or event.path
            case workspace.WorkspaceRefreshed():
                self._tip = event.target or event.tip or self._tip
            case workspace.SaveRequested():
                self._baseline = event.baseline
            case workspace.WorkSaved(work):
                self._state = Checkpoint(work.head, work.snapshot)
                self._trees[work.snapshot] = work.files
                self._ignored = self._ignored if self._baseline else work.ignored
                saved = {"head": work.head, "files": work.files, "snapshot": work.snapshot}
                if self._awaits_save and not self._baseline:
                    self._amend(ending=replace(self.starts[-1].recorded.ending, **saved))
                elif self._baseline and self._only_set_up and not self.starts:
                    self.set_up = replace(self.set_up, **saved)
                self._awaits_save = False
            case workspace.WorkspaceRestored(state) | life.IterationEnded(checkpoint=state):
                self._state, self._only_set_up = state, False
            case life.IterationStarted(iteration):
                self._attempt = self._attempt if iteration == self._iteration else 0
                self._iteration, self._new_attempt, self._awaits_save = iteration, True, False
            case agent.PromptExpanded():
                self._prompt = event.text
            case landing.LandingRequested():
                self._check = RecordedCheck(final=event.final)
            case checks.DefinitionRequested():
                self._check = replace(self._check, tip=event.tip)
            case landing.CheckFinished(commit, failure) if self.starts:
                self._checked(commit, failure)

    def _checked(self, commit: str, failure: Failure | None) -> None:
        """The last counts: the branch may have moved, or a resume may have mended the check."""
        start = self.starts[-1].recorded
        if start.check or not start.ending.failure:
            signal = None if failure else self._signal
            ending = replace(start.ending, signal=signal, failure=failure)
            self._amend(check=replace(self._check, commit=commit), ending=ending)

    def _begin_start(self, request: agent.AgentRequested, clock: float) -> None:
        self.end_start(None)
        last, state = self.starts[-1].recorded if self.starts else None, self._state
        same_iteration = last and last.iteration == self._iteration
        self._attempt += self._new_attempt
        conversation = request.conversation
        recorded = RecordedStart(
            iteration=self._iteration,
            attempt=self._attempt,
            agent=request.agent,
            prompt=self._prompt,
            turns_before=last.turns_before + last.turns if last and same_iteration else 0,
            state=state if self._new_attempt else None,
            files=self._trees.get(state.snapshot),
            ignored=self._ignored,
            continues=self._conversations.get(conversation.id, -1) if conversation else None,
        )
        self.starts.append(Start(recorded, self._tip, self._only_set_up and not self.starts))
        self._running, self._new_attempt, self._asked, self._logged = True, False, {}, []
        names = [one.name for one in self.spec.agents]
        is_claude = names[request.agent : request.agent + 1] == ["claude-code"]
        self._stream = StreamRecord(clock) if is_claude else None

    def end_start(self, finished: agent.AgentFinished | None) -> None:
        if not self._running:
            return
        start, stream = self.starts[-1], self._stream
        self._running, self._awaits_save, self._stream = False, True, None
        start.problem = self._read_record(start)
        if start.problem and stream and not stream.lost_a_line:
            start.exchanges, start.from_stream, start.problem = stream.exchanges(), True, None
        turns = [
            one
            for one in start.exchanges
            if one.status < 300 and not (one.side or one.counts_tokens)
        ]
        for number, exchange in enumerate(turns, start.recorded.turns_before + 1):
            exchange.turn = number
        failure = finished.failure if finished else None
        if not finished:
            failure = Failure("cancelled", "The log ends while the agent runs.")
        self._signal = finished.signal if finished else None
        ending = Ending(signal=self._signal, failure=failure)
        cut_off = failure is not None and self._came_from_outside(failure, start)
        self._amend(turns=len(turns), ending=ending, cut_off=cut_off)

    def _came_from_outside(self, failure: Failure, start: Start) -> bool:
        """So does silence while no tool ran, if it was the model's."""
        if failure.kind in _FROM_OUTSIDE or (start.from_stream and failure.kind == "context"):
            return True
        if failure.kind not in ("idle_timeout", "agent") or failure.data.get("tool"):
            return False
        if start.from_stream:
            return failure.kind == "idle_timeout" or "status" in failure.data
        asked = [one.asked_at for one in self._logged if one.asked.own_tools]
        return bool(asked) and max(asked) not in (one.asked_at for one in start.exchanges)

    def _read_record(self, start: Start) -> str | None:
        spec, number = self.spec, start.recorded.agent
        if not 0 <= number < len(spec.agents):
            return "its log names an agent that it does not have"
        if all(route.agent != number for route in spec.gateway.routes):
            name = spec.agents[number].name
            return (
                f"{name} did not reach its model through the Gateway, so its answers were not "
                "recorded, and only the built-in Claude Code prints them whole"
            )
        if cause := next(filter(None, (one.ended.unrecorded for one in self._logged)), None):
            return f"not all of the model's answers were recorded ({cause})"
        if not any(one.ended.answer for one in self._logged):
            return None
        try:
            self._recording = self._recording or Recording(self._log)
            start.exchanges = exchanges_of(self._recording, self._logged)
        except (OSError, LookupError, TypeError, AttributeError):
            return f"{RECORDING}, the record beside its log, is missing or was changed"
        return None
