"""What went wrong among an agent's tool calls: those that failed, repeated or never returned."""

from hashlib import sha256
from typing import TypeVar

import msgspec

from sandreel.actors.agent.tools import MOST_OPEN_TOOLS
from sandreel.actors.watch import brief
from sandreel.replay.model.activities import (
    AgentTurn,
    Attempt,
    Began,
    Ended,
    ToolCall,
    Update,
)

K = TypeVar("K")
V = TypeVar("V")

OFTEN = 3
"""So many calls with the same input and result, and no edit between them, are a loop."""
MOST_KEPT = 200
OUTPUT = 600


class ToldCall(msgspec.Struct, kw_only=True):
    """A call that was made `times` times, last at event `seq`.

    `output` has the start and the end of what it gave, and `output_size` counts all its characters.
    `within` is the call that started the subagent which made this one.
    """

    seq: int
    id: str
    name: str
    summary: str
    iteration: int = 0
    output: str = ""
    output_size: int = 0
    times: int = 1
    within: str | None = None
    edits: bool = False


class ToolHistory:
    """It reaches back to the last iteration that changed something, and keeps no whole output."""

    def __init__(self) -> None:
        self.largest: ToldCall | None = None
        """The call with the longest result, in the agent's own latest conversation."""
        self._iteration, self._changed = 0, False
        self._failed: dict[tuple[str, str], ToldCall] = {}
        self._alike: dict[bytes, ToldCall] = {}
        self._loops: dict[bytes, ToldCall] = {}
        self._open: dict[str, ToolCall] = {}
        self._stuck: list[ToolCall] = []
        self._callers: dict[str, str] = {}

    @property
    def failed(self) -> list[ToldCall]:
        """Newest last. A call that succeeded when it was made again is left out."""
        return list(self._failed.values())

    @property
    def repeated(self) -> list[ToldCall]:
        return list(self._loops.values())

    @property
    def stuck_in_subagents(self) -> list[ToldCall]:
        return [self.told(call) for call in (*self._stuck, *self._open.values())]

    def has_seen(self, id: str) -> bool:
        """Whether the stream has shown a call of the top-level agent's with this id."""
        return id in self._callers

    def refused(self, seq: int, name: str, message: str) -> None:
        """A CLI says on stderr that it did not carry a call out, and its stream shows nothing."""
        message = brief(message, OUTPUT)
        before = self._failed.get((name, message))
        told = ToldCall(seq=seq, id="", name=name, summary="", output=message, edits=True)
        told.iteration, told.times = self._iteration, before.times + 1 if before else 1
        _keep(self._failed, (name, message), told, MOST_KEPT)

    def see(self, update: Update, killed: bool) -> None:
        """Once the agent is `killed`, the results that it prints only say so."""
        match update:
            case Began(Attempt(iteration=self._iteration)):
                pass
            case Began(Attempt() as attempt):
                self._iteration = attempt.iteration
                if self._changed:
                    self._failed, self._alike, self._loops = {}, {}, {}
            case Ended(Attempt(result=result)):
                self._changed = bool(result and result.changed)
            case Began(AgentTurn()):
                self._open, self._stuck, self.largest = {}, [], None
            case Began(ToolCall() as call) if call.subagent:
                _keep(self._open, call.id, call, MOST_OPEN_TOOLS)
            case Began(ToolCall() as call):
                _keep(self._callers, call.id, f"{call.name}: {brief(call.text, 80)}", MOST_KEPT)
            case Ended(ToolCall() as call) if call.ended and not killed:
                self._open.pop(call.id, None)
                self._returned(call)
            case Ended(ToolCall() as call) if self._open.pop(call.id, None):
                self._stuck = [*self._stuck[-MOST_OPEN_TOOLS:], call]

    def _returned(self, call: ToolCall) -> None:
        told, target = self.told(call), (call.name, brief(call.text, OUTPUT))
        if not call.subagent and told.output_size > (
            self.largest.output_size if self.largest else 0
        ):
            self.largest = told
        before = self._failed.pop(target, None)
        if call.failed:
            told.times += before.times if before else 0
            _keep(self._failed, target, told, MOST_KEPT)
        elif told.edits:
            self._alike = {}
            # Such a message names no file that could be compared, so any later edit may mend it.
            self._failed = {key: one for key, one in self._failed.items() if one.id}
        elif call.output is not None:
            # Not all of the arguments, since a model words a command's description anew each time.
            what = call.input.arguments if call.input and not call.input.shell else call.text
            same = sha256(ascii((call.name, call.subagent, what, call.output)).encode()).digest()
            before = self._alike.pop(same, None)
            told.times += before.times if before else 0
            _keep(self._alike, same, told, MOST_KEPT)
            if told.times >= OFTEN:
                _keep(self._loops, same, told, MOST_KEPT)

    def told(self, call: ToolCall) -> ToldCall:
        output, subagent = (call.output or "").strip(), call.subagent
        if len(output) > OUTPUT:
            output = f"{output[: OUTPUT // 2]}\n…\n{output[-OUTPUT // 2 :]}"
        return ToldCall(
            seq=call.began.seq,
            id=call.id,
            iteration=self._iteration,
            name=call.name,
            summary=brief(call.text, OUTPUT),
            output=output,
            output_size=len(call.output or ""),
            within=subagent and self._callers.get(subagent, "a subagent"),
            edits=bool(call.input and call.input.edits),
        )


def _keep(kept: dict[K, V], key: K, value: V, most: int) -> None:
    kept.pop(key, None)
    kept[key] = value
    if len(kept) > most:
        del kept[next(iter(kept))]
