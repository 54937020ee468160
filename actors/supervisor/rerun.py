"""The middle of a re-run's life: each recorded start of the agent again, and its check.

Nothing is decided anew. The prompts, restarts and iterations are the original's, and each attempt
begins from the commit and files that it began from then. Nothing lands.
"""

from contextlib import suppress

from msgspec.structs import replace

from sandreel.actors.script import Failed, ask
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.rerun_judge import Judge
from sandreel.actors.supervisor.work import Work
from sandreel.events.agent import AgentFinished, AgentRequested, ExpansionFailed, ExpansionRequested
from sandreel.events.landing import LandingRequested
from sandreel.events.life import IterationEnded, IterationStarted
from sandreel.events.outcome import ConversationState, Iteration
from sandreel.events.rerun import Ending, PauseRequested, RecordedStart, RerunJudged, RerunSpec
from sandreel.events.values import Checkpoint, Failure, Past, SavedWork


class Rerun:
    def __init__(self, context: Context, work: Work, done: list[Iteration]) -> None:
        assert context.spec.rerun
        self._context, self._work, self._done = context, work, done
        self._spec: RerunSpec = context.spec.rerun
        self.judge = Judge(self._spec)
        self._conversations: dict[int, ConversationState | None] = {}
        if continues := context.spec.continues:
            self._conversations[-1] = continues.conversation
        self._set_up: SavedWork | None = None

    def repeat(self) -> Script[None]:
        """Raises the failure of the last start that it came to."""
        starts, judge, began = self._spec.starts, self.judge, None
        self._set_up = self._work.latest
        for number, start in enumerate(starts):
            self._context.raise_if_halted()
            if began != (began := IterationStarted(start.iteration, start.attempt)):
                yield began
            judge.begin(number)
            yield from self._restore(start)
            finished = yield from self._run_agent(number, start)
            ending = yield from self._conclude(number, start, finished)
            judge.end(ending)
            last = start is starts[-1] or judge.stopped_at or judge.entered or self._context.halt
            if last or starts[number + 1].iteration != start.iteration:
                yield self._end_iteration(start, finished, ending)
            if last:
                if failure := self._context.halt or ending.failure:
                    raise Failed(failure)
                return

    def finish(self) -> Script[None]:
        yield RerunJudged(self.judge.verdict())
        if self._spec.shell and not self._context.halt:
            with suppress(Failed):
                yield from ask(PauseRequested())

    def _restore(self, start: RecordedStart) -> Script[None]:
        work, state, set_up = self._work, start.state, self._set_up
        now = work.latest
        if not state or (now and (now.head, now.files) == (state.head, start.files)):
            return
        then = self._spec.set_up
        if set_up and set_up.files != then.files:
            # What today's hooks do otherwise is the point of the re-run, so it goes on top.
            changes = Checkpoint(then.snapshot or self._context.spec.git.base, set_up.snapshot)
            both = yield from work.restore(changes, state.snapshot or state.head)
            if both == changes and changes.head != (state.snapshot or state.head):
                yield self._context.warn(
                    f"What the hooks changed conflicts with the files of iteration "
                    f"{start.iteration}, which begins without it."
                )
            else:
                state = Checkpoint(state.head, both.snapshot)
        work.good = yield from work.restore(state, ignored=start.ignored)

    def _run_agent(self, number: int, start: RecordedStart) -> Script[AgentFinished]:
        self._context.raise_if_halted()
        self._work.may_change()
        expanded = yield from ask(ExpansionRequested(start.prompt, alone=True))
        if isinstance(expanded, ExpansionFailed):
            raise Failed(expanded.failure)
        self._context.raise_if_halted()
        conversation = None if start.continues is None else self._conversations.get(start.continues)
        finished = yield from ask(AgentRequested(start.agent, conversation))
        self._conversations[number] = finished.conversation
        if finished.failure and finished.failure.kind == "sandbox":
            self._work.lose()
            raise Failed(finished.failure)
        return finished

    def _conclude(
        self, number: int, start: RecordedStart, finished: AgentFinished
    ) -> Script[Ending]:
        label = f"iteration-{start.iteration}"
        if any(later.iteration == start.iteration for later in self._spec.starts[number + 1 :]):
            label += f"-start-{number + 1}"
        failure = finished.failure
        try:
            saved = yield from self._work.save(label)
        except Failed as failed:
            if failed.failure.kind != "unsaved" or not self._work.latest:
                raise
            saved = self._work.latest  # Such as in the middle of a rebase, which a stop may be.
            yield self._context.warn(failed.failure.message)
        self._work.mark_good(saved)
        if not (failure or self.judge.entered):
            failure = yield from self._check(start, saved)
        ending = Ending(signal=None if failure else finished.signal, failure=failure)
        if self.judge.entered:
            return ending
        return replace(ending, head=saved.head, files=saved.files, snapshot=saved.snapshot)

    def _check(self, start: RecordedStart, saved: SavedWork) -> Script[Failure | None]:
        """With the same files it is the recorded candidate, which has what was merged with it."""
        check, git = start.check, self._context.spec.git
        if not (check and self._context.rules.check):
            return None
        commit, tip = saved.snapshot if check.final else saved.head, git.base
        if check.commit and saved.files == start.ending.files:
            commit, tip = check.commit, check.tip or check.commit
        work, past = replace(saved, head=commit), Past(tip, (), tip)
        request = LandingRequested(git.source_branch, work, past, check.final, check_only=True)
        return (yield from ask(request)).failure

    def _end_iteration(
        self, start: RecordedStart, finished: AgentFinished, ending: Ending
    ) -> IterationEnded:
        iteration = Iteration(
            number=start.iteration,
            agent=self._context.spec.agents[start.agent].name,
            signal=ending.signal,
            usage=finished.usage,
            error=ending.failure,
        )
        self._done.append(iteration)
        return IterationEnded(iteration, self._work.good)
