"""A log as a person reads it: the timeline, at once or in time, and the actors' states."""

import time
from typing import Any

from sandreel.cli.narration import Narrator, narrate
from sandreel.cli.terminal import out
from sandreel.events import agent, fleet, landing, life
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandExited, CommandOutput
from sandreel.replay.debugging.settings import as_typed
from sandreel.replay.debugging.states import State, States
from sandreel.replay.sentences import sentence
from sandreel.replay.wording import duration, gist, labelled

LONGEST_PAUSE = 3.0
_BATCH = 1 << 16
# A live run leaves these out, but they are what one looks for afterwards.
_ALSO = (
    agent.PromptExpanded,
    agent.ExpansionFailed,
    agent.GraceStarted,
    agent.AgentFinished,
    life.StepFailed,
    life.OutputValidated,
    life.RunJoined,
    life.RunLeft,
    landing.WorkKept,
    fleet.CallAdmitted,
    fleet.CallEnded,
)


def _tell(event: Event) -> str | None:
    if isinstance(event, life.RunEnded):
        return sentence(event, whole=True)
    if told := narrate(event):
        return told
    failed = isinstance(event, CommandExited) and event.exit_code != 0
    return sentence(event) if failed or isinstance(event, _ALSO) else None


class Timeline:
    """Prints one log. With a `speed`, each line comes when it did, that many times as fast."""

    def __init__(self, speed: float | None) -> None:
        self._narrator, self._speed = Narrator(tell=_tell), speed
        self._lines: list[str] = []
        self._size = 0
        self._clock, self._due = 0.0, time.monotonic()

    def see(self, record: Record[Event]) -> None:
        if type(record.event) in (CommandOutput, agent.ToolFinished):
            return
        text = self._narrator.lines(record.event, record.clock, f"{record.seq:>5}  ")
        if text is None:
            return
        if self._speed:
            self._wait(record.clock, self._speed)
        self._lines.append(text)
        self._size += len(text)
        if self._speed or self._size > _BATCH:
            self._flush()

    def close(self) -> None:
        self._lines += filter(None, [self._narrator.rest()])
        self._flush()

    def _flush(self) -> None:
        if self._lines:
            out("\n".join(self._lines))
        self._lines, self._size = [], 0

    def _wait(self, clock: float, speed: float) -> None:
        gap = max(0.0, clock - self._clock)
        self._clock += gap
        if gap / speed > LONGEST_PAUSE:
            out(f"     (a pause of {duration(gap)}, cut short)")
        self._due += min(gap / speed, LONGEST_PAUSE)
        time.sleep(max(0.0, self._due - time.monotonic()))


def event_line(record: Record[Event]) -> str:
    cause = f" <- {record.cause}" if record.cause else ""
    kind = type(record.event).__name__
    return f"Event {record.seq} at {record.clock:.3f} s, {kind}{cause}: {sentence(record.event)}"


def _value(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {as_typed(one)}" for name, one in value.items()) or "none"
    if key in ("deadline", "last_heard") and value is not None:
        return f"{value:.3f} s"
    return gist(as_typed(value), 200) or "none"


def _fields(state: State, keys: list[str]) -> list[str]:
    return [f"{key.replace('_', ' ')}: {_value(key, state[key])}" for key in keys]


def state_lines(states: States, before: States | None = None) -> list[str]:
    """Each actor's state, or only what is not as it was `before`."""
    fields: list[tuple[str, object]] = []
    for actor, state in states.items():
        keys = [key for key, value in state.items() if value and key != "phase"]
        if before is not None:
            old = before[actor]
            keys = [k for k in state if k != "phase" and (state[k] or None) != (old.get(k) or None)]
            keys = [key for key in keys if key != "about_to_post" or state[key]]
            if not keys and state["phase"] == old["phase"]:
                continue
        fields.append((actor, "\n  ".join([state["phase"], *_fields(state, keys)])))
    return labelled(fields, 12)
