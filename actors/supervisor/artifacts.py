"""What a run keeps besides its commits: the agent's conversation, and the `collect` files."""

from sandreel.actors.script import Failed
from sandreel.actors.supervisor.attempt import Attempts
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.work import Work
from sandreel.events.outcome import ConversationState
from sandreel.events.workspace import (
    CollectRequested,
    ConversationKeepRequested,
    FilesCollected,
)


class Artifacts:
    """A fault here is only a warning, since the work itself is safe."""

    def __init__(self, context: Context, work: Work, attempts: Attempts) -> None:
        self._context, self._work, self._attempts = context, work, attempts
        self.conversation: ConversationState | None = None
        self.collected: tuple[str, ...] = ()

    def keep_conversation(self) -> Script[None]:
        context = self._context
        conversation, self._attempts.conversation = self._attempts.conversation, None
        if conversation and context.spec.agents[conversation.agent].resumes and not self._work.gone:
            try:
                request = ConversationKeepRequested(conversation)
                yield from self._work.ask(request)
                self.conversation = conversation
            except Failed as failed:
                self.conversation = None  # An earlier copy may have been overwritten.
                yield context.warn(failed.failure.message)

    def collect(self, *, insist: bool) -> Script[None]:
        context, work = self._context, self._work
        if not context.spec.collect:
            return
        try:
            collected = yield from work.insist(self._collect) if insist else self._collect()
        except Failed as failed:
            yield context.warn(failed.failure.message)
            return
        self.collected = collected.paths
        for skipped in collected.skipped:
            yield context.warn(f"Not collected: {skipped}.")

    def _collect(self) -> Script[FilesCollected]:
        return (yield from self._work.ask(CollectRequested()))
