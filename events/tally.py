"""Add up a run's events into how far it has come."""

from msgspec.structs import replace

from sandreel.events.agent import AgentFinished, AgentRequested, UsageReported
from sandreel.events.base import Event, Record
from sandreel.events.gateway import ConnectionAllowed, ConnectionRefused
from sandreel.events.landing import AncestryFound, WorkCarried, WorkKept
from sandreel.events.life import (
    AttemptSucceeded,
    IterationEnded,
    IterationStarted,
    OutputValidated,
    RunEnded,
    RunStarted,
    WarningRaised,
    WorkAccepted,
    WorkInterrupted,
)
from sandreel.events.outcome import (
    TEXT_TAIL,
    KeptConversation,
    Outcome,
    Progress,
    merged,
    with_delivered,
)
from sandreel.events.queue import Order, OrderReceived
from sandreel.events.reader import LogError, LogReader
from sandreel.events.shells import ShellWorkSaved
from sandreel.events.spec import RunSpec
from sandreel.events.tasks import MessageReceived, MessagesDelivered
from sandreel.events.values import Failure
from sandreel.events.workspace import (
    SandboxRequested,
    SandboxStarted,
    TeardownRequested,
    WorkRescued,
    WorkSaved,
    WorkspaceRefreshed,
)


class Tally:
    def __init__(self, spec: RunSpec) -> None:
        self.spec = spec
        self._progress = replace(spec.progress, former=tuple(dict.fromkeys(spec.former)))
        self._clock = 0.0
        self._warnings = dict.fromkeys(spec.progress.warnings + spec.warnings)
        self.outcome: Outcome | None = None
        self._before_last_end: Progress | None = None
        self._paid_for = spec.progress if spec.progress.unsaved or spec.progress.pending else None
        self.refusals: dict[str, None] = {}
        """The Gateway's words on the first hosts that it refused in this log."""
        self.workspace_matters = False
        """Whether the workspace may hold work that is nowhere else."""

    @classmethod
    def read(cls, reader: LogReader) -> "Tally":
        records = iter(reader)
        first = next(records).event
        if not isinstance(first, RunStarted):
            raise LogError(reader.path, 1, "this is not the log of a run")
        tally = cls(first.spec)
        for record in records:
            tally.see(record)
        return tally

    def see(self, record: Record[Event]) -> None:
        event, so_far = record.event, self._progress
        self._clock = record.clock
        match event:
            case UsageReported():
                so_far = replace(so_far, usage=event.total)
            case AgentRequested():
                so_far = replace(so_far, agent_has_started=True, conversation=None)
            case ConnectionAllowed(ground="expression"):
                reached = (*so_far.expression_hosts, f"{event.host}:{event.port}")
                so_far = replace(so_far, expression_hosts=tuple(dict.fromkeys(reached)))
            case ConnectionRefused(routine=False) if len(self.refusals) < 20:
                self.refusals[event.message] = None
            case AgentFinished():
                so_far = replace(so_far, text=(so_far.text + event.text)[-TEXT_TAIL:])
                so_far = replace(so_far, last_words=event.last_words)
            case OutputValidated(error=None):
                so_far = replace(so_far, output=event.value)
            case WorkSaved() if event.work.commits or event.work.dirty or event.work.extra:
                so_far = replace(so_far, saved_ref=event.work.ref)
            case WorkRescued(ref=str(ref)):
                so_far = replace(so_far, saved_ref=ref)
            case MessageReceived():
                so_far = replace(so_far, messages=merged(so_far.messages, [event.message]))
            case MessagesDelivered(ids):
                so_far = replace(so_far, messages=with_delivered(so_far.messages, ids))
            case WarningRaised(message):
                self._warnings[message] = None
            case WorkAccepted(accepted):
                so_far = replace(so_far, unsaved=None, pending=accepted, last=accepted.work)
                so_far = replace(so_far, interrupted=None)
            case WorkInterrupted():
                so_far = replace(so_far, interrupted=event.checkpoint)
                so_far = replace(so_far, conversation=event.conversation)
            case AttemptSucceeded():
                so_far = replace(so_far, unsaved=event.unsaved)
            case IterationStarted():
                so_far = replace(so_far, unsaved=None)
            case (
                WorkspaceRefreshed(str(tip))
                | AncestryFound(str(tip), speculative=False)
                | OrderReceived(Order("landed", str(tip)))
            ) if tip not in so_far.former:
                so_far = replace(so_far, former=(*so_far.former, tip))
            case WorkCarried(carried):
                so_far = replace(so_far, carried=carried)
            case WorkKept():
                so_far = replace(so_far, kept_branch=event.branch)
            case IterationEnded():
                self._before_last_end = so_far
                error = event.iteration.error
                self._paid_for = self._paid_for if error and not error.question else None
                done = (*so_far.iterations, event.iteration)
                so_far = replace(so_far, interrupted=None, conversation=None)
                so_far = replace(
                    so_far, iterations=done, checkpoint=event.checkpoint, unsaved=None, pending=None
                )
            case SandboxRequested() if self.spec.mode == "hold":
                # Its runs sync their own logs only, so a power cut may take the next line.
                self.workspace_matters = not self.spec.sandbox.remote
            case SandboxStarted():
                self.workspace_matters = not self.spec.sandbox.remote
            case TeardownRequested():
                self.workspace_matters = event.keep_workspace and not self.spec.sandbox.remote
            case ShellWorkSaved(None):
                self.workspace_matters = not self.spec.sandbox.remote
            case RunEnded():
                self.outcome = event.outcome
        self._progress = so_far
        if isinstance(event, AttemptSucceeded | WorkAccepted):
            self._paid_for = so_far

    @property
    def progress(self) -> Progress:
        seconds = self.spec.progress.seconds + self._clock
        return replace(self._progress, seconds=seconds, warnings=tuple(self._warnings))

    @property
    def before_last_end(self) -> Progress:
        """The progress, had the last iteration to end in this log been left open."""
        return self._back_to(self._before_last_end or self._progress)

    @property
    def paid_for(self) -> Progress | None:
        """The progress when an agent last ended well, if that work has not landed."""
        return self._paid_for and self._back_to(self._paid_for)

    @property
    def kept_conversation(self) -> KeptConversation | None:
        """The one that the run left beside its log, if an agent can go on in it."""
        outcome, spec = self.outcome, self.spec
        if not (outcome and outcome.conversation):
            return self._progress.conversation
        if outcome.error and outcome.error.kind == "context":
            return None
        named = any(signal in spec.prompt.text for signal in spec.rules.completion_signals)
        asked = named or any(one.signal_asked for one in outcome.iterations)
        return KeptConversation(spec.run_id, outcome.conversation, asked)

    def _back_to(self, then: Progress) -> Progress:
        """What was spent since, and what was learnt of the branch, still holds."""
        undone = ("iterations", "checkpoint", "unsaved", "pending", "last", "output", "kept_branch")
        fields = {name: getattr(then, name) for name in (*undone, "interrupted", "conversation")}
        return replace(self.progress, **fields)

    def outcome_so_far(self, failure: Failure | None) -> Outcome:
        """For a run whose Supervisor gave none."""
        so_far = self._progress
        return Outcome(
            run_id=self.spec.run_id,
            name=self.spec.name,
            status="failed",
            iterations=so_far.iterations,
            commits=so_far.commits,
            branch=so_far.kept_branch or self.spec.git.branch,
            saved_ref=so_far.saved_ref,
            text=so_far.text,
            usage=so_far.usage,
            warnings=tuple(self._warnings),
            error=failure,
            messages=so_far.messages,
        )
