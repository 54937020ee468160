"""One attempt at an iteration: expand the prompt, run the agent, and get valid output from it."""

from typing import NamedTuple

from msgspec.structs import replace

from sandreel.actors.agent.tags import unfence
from sandreel.actors.script import Failed, ask
from sandreel.actors.supervisor import messages, questions
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.restarts import Restarts
from sandreel.actors.supervisor.work import Work
from sandreel.events.agent import (
    AgentFinished,
    AgentRequested,
    ExpansionFailed,
    ExpansionRequested,
)
from sandreel.events.life import ValidationRequested
from sandreel.events.outcome import (
    TEXT_TAIL,
    ConversationState,
    KeptConversation,
    Message,
    NearMiss,
    with_delivered,
)
from sandreel.events.spec import CUT_SHORT, OutputSpec
from sandreel.events.tasks import MessagesDelivered
from sandreel.events.values import INTERRUPTED, Failure, Usage
from sandreel.events.workspace import (
    ConversationLoadRequested,
    RefreshRequested,
)

GO_ON = (
    "You were interrupted by a fault of the model's provider, which is now over. Your commits and "
    "files are as you left them. Go on with the task from where you stopped, and end as it says."
)
TAKE_OVER = (
    "An earlier attempt at this task was cut short. Its commits and uncommitted changes are in the "
    "workspace: look at them first, and go on from there."
)


class _Interrupted(NamedTuple):
    """A conversation that was cut short. A remote sandbox that is replaced loses it."""

    conversation: ConversationState
    replacements: int


class _NotFound(Exception):
    """The CLI failed before it had opened the conversation."""


class Attempts:
    def __init__(self, context: Context, work: Work, restarts: Restarts) -> None:
        self._context, self._work, self._restarts = context, work, restarts
        progress = context.spec.progress
        self.text, self.output = progress.text, progress.output
        self.last_words = progress.last_words
        self.usage = Usage()
        """Of all attempts at the current iteration."""
        self.agent_asked = False
        """Whether the current attempt got as far as its agent."""
        self.signal_asked = False
        """Whether the user's prompt, as it was last expanded, names a completion signal."""
        self.conversation: ConversationState | None = None
        self.missed: NearMiss | None = None
        self._continued: ConversationState | None = None
        self._fork = False
        self._loaded_in = 0
        self._interrupted: _Interrupted | None = None
        self._before_resume = progress.conversation
        self._after_context = False

    @property
    def left_off(self) -> KeptConversation | None:
        """The conversation that has just been cut short, as a resume would find it."""
        interrupted = self._interrupted
        if interrupted and interrupted.conversation == self.conversation:
            return KeptConversation(
                self._context.spec.run_id, interrupted.conversation, self.signal_asked
            )
        return self._before_resume

    def begin_iteration(self, *, after_context: bool) -> None:
        self.usage, self._after_context = Usage(), after_context

    def load_conversation(self) -> Script[None]:
        """Put the conversation that the run goes on with into the sandbox, as it was then."""
        continues = self._context.spec.continues
        assert continues
        yield from self._work.ask(ConversationLoadRequested())
        self._continued, self._fork = continues.conversation, continues.fork
        self._loaded_in = self._work.replacements

    def attempt(self, number: int, feedback: str | None) -> Script[str | None]:
        """Return the completion signal, if one came. A fault is raised."""
        context, work, restarts = self._context, self._work, self._restarts
        self.agent_asked = False
        yield from work.replace_if_lost()
        if work.remote and number == 1 and self._continued and self._loaded_in < work.replacements:
            yield from self.load_conversation()
        yield from work.ask(RefreshRequested())
        restarts.raise_if_quota_spent()
        yield from self._load_interrupted()
        continued = self._continued if number == 1 and restarts.agent == 0 else None
        finished = yield from self._go_on()
        if not finished:
            if work.interrupted or self._after_context:
                feedback = f"{feedback}\n\n{TAKE_OVER}" if feedback else TAKE_OVER
            finished = yield from self._turn(ExpansionRequested(feedback), continued)
        self.missed = finished.near_miss
        wanted = context.spec.output
        self._raise_if_it_asks(finished)
        if wanted and (finished.signal or number == context.rules.max_iterations):
            yield from self._get_output(wanted, finished)
        return finished.signal

    def _raise_if_it_asks(self, finished: AgentFinished) -> None:
        if self._context.spec.task and not finished.signal and finished.tagged is None:
            words = finished.last_words
            if questions.asks(words, signal_asked=self.signal_asked):
                raise Failed(questions.question(words))

    def _load_interrupted(self) -> Script[None]:
        """Bring back the conversation that was cut short before the run was resumed."""
        kept, restarts = self._before_resume, self._restarts
        if kept and kept.state.agent == restarts.agent and restarts.agent_spec.resumes:
            try:
                yield from self._work.ask(ConversationLoadRequested(kept))
                self._interrupted = _Interrupted(kept.state, self._work.replacements)
                self.signal_asked = kept.signal_asked
            except Failed as failed:
                if failed.failure.kind != "workspace":
                    raise
                yield self._context.warn(failed.failure.message)
        self._before_resume = None

    def _go_on(self) -> Script[AgentFinished | None]:
        """Take up the interrupted conversation, or return None if it is not to be had."""
        interrupted, self._interrupted = self._interrupted, None
        if not interrupted or interrupted.conversation.agent != self._restarts.agent:
            return None
        if self._work.remote and interrupted.replacements != self._work.replacements:
            return None
        try:
            words = messages.GO_ON if self._context.undelivered else GO_ON
            prompt = ExpansionRequested(words, alone=True)
            return (yield from self._turn(prompt, interrupted.conversation, resumed=True))
        except _NotFound as refused:
            yield self._context.warn(f"The conversation could not be resumed. {refused}")
            return None

    def _turn(
        self,
        prompt: ExpansionRequested,
        conversation: ConversationState | None,
        *,
        resumed: bool = False,
    ) -> Script[AgentFinished]:
        context = self._context
        context.raise_if_halted()
        self._work.may_change()
        told = yield from self._expand(prompt)

        # The CLI counts in its own prices, so it can only help where the user gave none.
        left = None if context.rules.prices else context.usd_left
        budget = context.rules.budget
        budgeted = bool(budget.usd or budget.tokens or context.fleet_budget)
        fork = self._fork and conversation is not None and conversation is self._continued
        self.agent_asked = True
        request = AgentRequested(self._restarts.agent, conversation, fork, left, budgeted)
        finished = yield from ask(request)

        self.text = (self.text + finished.text)[-TEXT_TAIL:]
        self.last_words = finished.last_words
        self.usage += finished.usage
        self.conversation = finished.conversation or self.conversation
        if conversation is self._continued and conversation and finished.conversation:
            # A restart goes on from here, so that running totals are not counted twice.
            self._continued, self._fork = finished.conversation, False
        finished = yield from self._note_messages(finished, told)
        if finished.failure and finished.failure.kind in CUT_SHORT:
            # A conversation that the model never answered may not be on disk, and holds nothing.
            answered = finished.conversation if finished.usage.tokens else None
            left_off = answered or (conversation if resumed else None)
            if left_off and self._restarts.agent_spec.resumes:
                self._interrupted = _Interrupted(left_off, self._work.replacements)
        if finished.failure:
            unopened = conversation if resumed and not finished.conversation else None
            if unopened and finished.failure.kind == "agent":
                raise _NotFound(finished.failure.message)
            if unopened and finished.failure.kind == "sandbox":
                self._interrupted = _Interrupted(unopened, self._work.replacements)
            if finished.failure.question:
                signals = context.rules.failure_signals
                raise Failed(questions.with_words(finished.failure, finished.last_words, signals))
            raise Failed(context.with_its_budget(finished.failure))
        return finished

    def _expand(self, prompt: ExpansionRequested) -> Script[list[Message]]:
        """Return the undelivered messages, all of which the prompt holds."""
        context, told = self._context, None
        while told != context.undelivered:  # One may come while the prompt's expressions run.
            told = context.undelivered
            if prompt.alone:
                parts = messages.in_conversation(told), prompt.feedback
            else:
                parts = prompt.feedback, messages.after_the_prompt(context.messages)
            feedback = "\n\n".join(filter(None, parts)) or None
            expanded = yield from ask(replace(prompt, feedback=feedback))
            if isinstance(expanded, ExpansionFailed):
                raise Failed(expanded.failure)
            if not prompt.alone:
                own, signals = (
                    expanded.text.removesuffix(feedback or ""),
                    context.rules.completion_signals,
                )
                self.signal_asked = any(signal in own for signal in signals)
            context.raise_if_halted()
        return context.undelivered

    def _note_messages(self, finished: AgentFinished, told: list[Message]) -> Script[AgentFinished]:
        """An agent that ends by itself just as a message comes has not had the last word."""
        context = self._context
        ended_by_itself = not finished.failure or finished.failure.question
        if told and (ended_by_itself or finished.usage.tokens):
            ids = tuple(message.id for message in told)
            context.messages = with_delivered(context.messages, ids)
            yield MessagesDelivered(ids)
        if ended_by_itself and context.undelivered and not context.halt:
            return replace(finished, signal=None, failure=INTERRUPTED)
        return finished

    def _get_output(self, wanted: OutputSpec, finished: AgentFinished) -> Script[None]:
        tags = f"<{wanted.tag}>...</{wanted.tag}>"
        for retries_left in range(wanted.max_retries, -1, -1):
            problem = f"There was no {tags} in the answer."
            if finished.tagged is not None:
                text = unfence(finished.tagged) if wanted.type_name else finished.tagged.strip()
                checked = yield from ask(ValidationRequested(text))
                if checked.error is None:
                    self.output = checked.value
                    return
                problem = (
                    f"The content of {tags} is not a valid {wanted.type_name}: {checked.error}"
                )
            if not retries_left:
                data = {"tag": wanted.tag, "found": finished.tagged is not None}
                raise Failed(Failure("output", problem, data=data))
            yield self._context.warn(f"The agent was asked again. {problem}")
            conversation = finished.conversation if self._restarts.agent_spec.resumes else None
            feedback = (
                f"Your last answer could not be used. {problem}\n"
                f"Keep the work that you have done, and give the answer again inside {tags}."
            )
            prompt = ExpansionRequested(feedback, alone=conversation is not None)
            finished = yield from self._turn(prompt, conversation)
            self._raise_if_it_asks(finished)
