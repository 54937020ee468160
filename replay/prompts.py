"""The prompts of a run, exactly as its agent got them but for masked secrets."""

from collections.abc import Iterator

import msgspec

from sandreel.events.agent import PromptExpanded
from sandreel.events.life import IterationStarted
from sandreel.events.reader import LogReader
from sandreel.replay.lookup import Logs, logs_of


class Prompt(msgspec.Struct, frozen=True):
    """`attempt` counts the iteration's prompts: a restart, a resume or a retry makes another."""

    iteration: int
    attempt: int
    log: str
    seq: int
    text: str


def prompts_of(run: Logs) -> Iterator[Prompt]:
    iteration = attempt = 0
    for log in logs_of(run):
        for record in LogReader(log):
            event = record.event
            if isinstance(event, IterationStarted) and event.iteration != iteration:
                iteration, attempt = event.iteration, 0
            elif isinstance(event, PromptExpanded):
                attempt += 1
                yield Prompt(iteration, attempt, str(log), record.seq, event.text)
