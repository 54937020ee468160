"""What one agent process has said so far: its words, tool calls, signal, usage and own verdict."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone
from typing import assert_never

from msgspec.structs import replace

from sandreel.actors.agent.lines import LineSplitter
from sandreel.actors.agent.meter import Meter
from sandreel.actors.agent.protocol import (
    Awaiting,
    Conversation,
    Finished,
    Heartbeat,
    Item,
    ModelCall,
    Notice,
    Parser,
    Retrying,
    Spent,
    StderrParser,
    TaskEnded,
    TaskStarted,
    TimeZone,
    ToolCall,
    ToolResult,
    UsageParser,
    View,
    Words,
)
from sandreel.actors.agent.resets import with_reset_time
from sandreel.actors.agent.signals import Change, Ignored, Seen, SignalWatcher, Withdrawn
from sandreel.actors.agent.tags import TagWatcher
from sandreel.actors.agent.tools import OpenTools
from sandreel.actors.watch import brief
from sandreel.events.agent import (
    AgentSpoke,
    SignalIgnored,
    SignalSeen,
    SignalWithdrawn,
    ToolCalled,
    ToolFinished,
)
from sandreel.events.base import Event
from sandreel.events.commands import CommandOutput
from sandreel.events.life import WarningRaised
from sandreel.events.outcome import TEXT_TAIL, NearMiss
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure

# These keep memory and the log bounded when an agent repeats itself for ever.
MOST_MENTIONS = 100
MOST_WARNINGS = 20
LAST_WORDS = 4000
_NO_PROGRESS = {Retrying, Heartbeat}
_TOOL_ENDS = (ToolResult, TaskEnded)
LONGEST_STDERR_LINE = 1 << 16


class Stream:
    def __init__(self, spec: RunSpec, parser: Parser | None, meter: Meter) -> None:
        rules = spec.rules
        self.signals = SignalWatcher(
            rules.completion_signals + rules.failure_signals,
            anywhere=rules.signal_match == "anywhere",
            failures=rules.failure_signals,
        )
        self.tag = TagWatcher(spec.output.tag) if spec.output else None
        self.tools = OpenTools()
        self.progressed = False
        """Whether the latest output was more than heartbeats and retries."""
        self.retry: Retrying | None = None
        """The retry that the CLI has announced, until the stream moves on."""
        self._said: list[str] = []
        self._said_size = self._since_tool = 0
        self.meter = meter
        self.awaits_report = False
        self._calls_at_result = 0
        self.conversation: str | None = None
        self.finished: Finished | None = None
        self.last_notice: str | None = None
        self.is_parsed = parser is not None
        self._parser = parser
        self._line_limit = rules.limits.stream_line
        self._lines = LineSplitter(self._line_limit)
        self._stderr_parser = parser if isinstance(parser, StderrParser) else None
        self._stderr_lines = LineSplitter(LONGEST_STDERR_LINE)
        self._now, self._zone = datetime.min, UTC
        self._mentions = 0
        self._warned: set[str] = set()
        self._found: list[Event] = []

    @property
    def text(self) -> str:
        """A bounded tail of the words. They are joined only now, so that a word costs no copy."""
        self._trim()
        return "".join(self._said)

    @property
    def last_words(self) -> str:
        """The end of what it has said since its last tool call."""
        return self.text[-min(self._since_tool, LAST_WORDS) :] if self._since_tool else ""

    @property
    def near_miss(self) -> NearMiss | None:
        missed = None if self.signals.current else self.signals.near_miss
        return NearMiss(missed.signal, missed.reason) if missed else None

    def _trim(self) -> None:
        tail = "".join(self._said)[-TEXT_TAIL:]
        self._said, self._said_size = [tail] if tail else [], len(tail)

    def _end_line(self) -> None:
        if self._said and self._said[-1][-1] != "\n":
            self._speak("\n")

    def read(self, output: CommandOutput, now: datetime) -> list[Event]:
        """The decisions that this output leads to, with the agent's words in between."""
        self._now, self.progressed = now, self._parser is None
        if output.stream == "stderr":
            self._read_stderr(output)
        elif self._parser is None:
            self._speak(output.readable)
        else:
            self._parse(self._parser, self._lines.feed(output.data))
            if self._lines.dropped:
                self._warn(f"A line of over {self._line_limit} bytes was logged but not read.")
        found, self._found = self._found, []
        return found

    def close(self, exit_code: int | None, stderr: str, now: datetime) -> list[Event]:
        self._now = now
        if self._parser:
            self._parse(self._parser, self._lines.close())
            self._take(self._parser.close(exit_code, stderr))
        self._end_line()
        return self._found

    @property
    def at_result(self) -> bool:
        """Whether the CLI has given a result, and asked nothing of the model since."""
        return self.finished is not None and self.meter.calls == self._calls_at_result

    def usage_key(self) -> str | None:
        return self._parser.usage_key() if isinstance(self._parser, UsageParser) else None

    def read_usage(self, lines: str) -> None:
        assert isinstance(self._parser, UsageParser)
        self._take(self._parser.parse_usage(lines.encode().splitlines()))

    def _parse(self, parser: Parser, lines: list[bytes]) -> None:
        # No list is kept for each line: in a flood, those would set off full garbage collections.
        items: list[Item] = []
        endings: list[Item | None] = []
        for found in map(parser.parse, lines):
            items += found
            endings.append(found[-1] if found else None)
        # Lines that all show progress say no more than the last, which spares a flood this loop.
        for last in endings[-1:] if _NO_PROGRESS.isdisjoint(map(type, endings)) else endings:
            self._follow(last)
        self._take(items)

    def _read_stderr(self, output: CommandOutput) -> None:
        parser = self._stderr_parser
        if parser is None or not (lines := self._stderr_lines.feed(output.data)):
            self.progressed = True
            return
        for line in lines:
            if found := parser.parse_stderr(line.decode(errors="replace")):
                self._follow(found[-1])
                self._take(found)
            else:  # It may be the trace of a retry's error, so the retry stands.
                self.progressed = True

    def _follow(self, last: Item | None) -> None:
        """Note what a line that ends with this item says of progress."""
        if type(last) is Retrying:
            self.retry = replace(last, failure=self._dated(last.failure))
        elif type(last) is not Heartbeat:
            self.progressed, self.retry = True, None

    def _dated(self, failure: Failure) -> Failure:
        return with_reset_time(failure, self._now.astimezone(self._zone))

    def _go_on(self) -> None:
        """A result that more work follows was not the final one."""
        if self.finished and not self.finished.failure:
            self.finished = None

    def _take(self, items: Iterable[Item]) -> None:
        # Words are nearly all of a flood, so they are gathered and watched in one piece.
        words: list[str] = []
        for item in items:
            # `isinstance` is slow to say no of a struct, and results may be a flood too.
            if type(item) is not ToolResult and isinstance(item, Words):
                if self.finished and item.text:
                    self._go_on()
                words.append(item.text)
                if item.ends and item.text[-1:] != "\n":
                    words.append("\n")
                continue
            if words:
                self._speak("".join(words))
                words = []
            if not isinstance(item, _TOOL_ENDS):
                self._note(item)
            elif result := self.tools.end(item):
                self._found.append(ToolFinished(result.id, result.is_error))
        self._speak("".join(words))

    def _note(self, item: Item) -> None:
        match item:
            case TaskStarted():
                self.tools.start(item)
            case Heartbeat() | Retrying() | Words() | ToolResult() | TaskEnded():
                pass  # `_follow` and `_take` have dealt with them.
            case TimeZone():
                self._zone = timezone(timedelta(minutes=item.minutes))
            case ToolCall():
                self._end_line()
                self._since_tool = 0
                self._found.append(ToolCalled(item.id, item.name, brief(item.summary)))
                self._report(self.signals.tool_called())
                self.tools.start(item)
                self._go_on()
            case Conversation():
                self.conversation = item.id
            case Spent() | ModelCall():
                self.meter.take(item)
            case Awaiting():
                self.awaits_report = item.report
            case Notice():
                self.last_notice = brief(item.message, 500)
                self._warn(self.last_notice)
            case Finished():
                self.finished = Finished(item.failure and self._dated(item.failure))
                self._calls_at_result = self.meter.calls
            case View():
                pass  # Only a reader of the log has a use for it.
            case _:
                assert_never(item)

    def _speak(self, text: str) -> None:
        if not text:
            return
        self._found.append(AgentSpoke(text))
        self._said.append(text[-TEXT_TAIL:])
        self._said_size += len(self._said[-1])
        self._since_tool += len(text)
        if self._said_size > 2 * TEXT_TAIL:
            self._trim()
        if self.tag:
            self.tag.words(text)
        if changes := self.signals.words(text):
            self._report(changes)

    def _report(self, changes: Iterable[Change]) -> None:
        for change in changes:
            match change:
                case Seen():
                    self._found.append(SignalSeen(change.signal))
                case Withdrawn():
                    self._found.append(SignalWithdrawn(change.signal, change.reason))
                case Ignored() if self._mentions < MOST_MENTIONS:
                    self._mentions += 1
                    self._found.append(SignalIgnored(change.signal, change.reason))

    def _warn(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < MOST_WARNINGS:
            self._warned.add(message)
            self._found.append(WarningRaised(message))
