"""Read one agent process's logged stdout again, with its adapter's parser."""

from collections import deque
from collections.abc import Callable

from sandreel.actors.agent.lines import LineSplitter
from sandreel.actors.agent.protocol import (
    ModelCall,
    ModelNamed,
    Parser,
    Spent,
    SubagentWords,
    Thinking,
    ToolInput,
    ToolOutput,
    Words,
)
from sandreel.actors.agent.tools import MOST_OPEN_TOOLS
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandOutput
from sandreel.replay.model.activities import (
    Began,
    Ended,
    InputPrinted,
    LineDropped,
    OutputPrinted,
    ToolCall,
    Update,
)

_OPENING = 1 << 17
"""Bytes of a stream in which to look for the model's name."""


class ModelFinder:
    """Parses only the early lines that have the adapter's `marker`, since `ls` needs no more."""

    def __init__(self, make_parser: Callable[[], Parser], marker: bytes) -> None:
        self._make_parser, self._marker = make_parser, marker
        self._lines, self._left = LineSplitter(_OPENING), _OPENING

    def feed(self, output: CommandOutput) -> str | None:
        if self._left <= 0:
            return None
        data = output.data
        self._left -= len(data)
        for line in self._lines.feed(data):
            for item in self._make_parser().parse(line) if self._marker in line else ():
                if isinstance(item, ModelNamed):
                    return item.name
        return None


class StreamReader:
    """A call is in the stream before its `ToolCalled` event, so it waits here to be claimed."""

    def __init__(self, parser: Parser, longest_line: int) -> None:
        self.model: str | None = None
        self._parser, self._lines = parser, LineSplitter(longest_line)
        self._unclaimed: dict[str, deque[ToolCall]] = {}
        self._running: dict[str, ToolCall] = {}

    def feed(self, record: Record[Event], data: bytes) -> list[Update]:
        return self._read(record, self._lines.feed(data))

    def feed_end(self, record: Record[Event]) -> list[Update]:
        return self._read(record, self._lines.close())

    def claim(self, id: str) -> ToolCall | None:
        if not (queue := self._unclaimed.get(id)):
            return None
        if len(queue) == 1:
            del self._unclaimed[id]
        return queue.popleft()

    def close(self) -> list[Update]:
        """The calls that got no event, and those of subagents that never returned."""
        updates: list[Update] = [Ended(call) for call in self._running.values() if call.subagent]
        for queue in self._unclaimed.values():
            for call in queue:
                updates += Began(call), Ended(call)
        return updates

    def _read(self, record: Record[Event], lines: list[bytes]) -> list[Update]:
        updates: list[Update] = [LineDropped()] if self._lines.dropped else []
        self._lines.dropped = 0
        for line in lines:
            for item in self._parser.parse(line):
                if isinstance(item, (Words, SubagentWords, Thinking, ModelCall, Spent)):
                    updates.append(item)
                elif isinstance(item, ToolInput):
                    updates += self._called(record, item)
                elif isinstance(item, ToolOutput) and item.id in self._running:
                    updates += self._printed(record, item)
                elif isinstance(item, ModelNamed):
                    self.model = self.model or item.name
        return updates

    def _called(self, record: Record[Event], given: ToolInput) -> list[Update]:
        call = ToolCall(began=record, id=given.id, name=given.name, input=given)
        updates: list[Update] = [InputPrinted(call)]
        if given.subagent:
            updates.append(Began(call))
        else:
            self._unclaimed.setdefault(given.id, deque()).append(call)
        crowded = len(self._running) >= MOST_OPEN_TOOLS
        earlier = self._running.pop(next(iter(self._running)) if crowded else given.id, None)
        if earlier and earlier.subagent:
            updates.append(Ended(earlier))
        self._running[given.id] = call
        return updates

    def _printed(self, record: Record[Event], output: ToolOutput) -> list[Update]:
        call = self._running[output.id]
        call.output = output.text
        if output.failed is not None:
            call.failed = output.failed
            del self._running[output.id]
            if call.subagent:
                call.ended = record
                return [OutputPrinted(call, output), Ended(call)]
        return [OutputPrinted(call, output)]
