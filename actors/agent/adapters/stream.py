"""What the parsers share: the state of a stream, and the items that any of them gives."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from sandreel.actors.agent.adapters.failures import MAX_MESSAGE, failure, kind_in
from sandreel.actors.agent.adapters.json_values import count, decode, text
from sandreel.actors.agent.adapters.tool_calls import main_argument, output_in, script_in
from sandreel.actors.agent.protocol import (
    LONGEST_SUMMARY,
    Conversation,
    Edit,
    Finished,
    Item,
    ModelNamed,
    Notice,
    Retrying,
    Spent,
    SubagentWords,
    Thinking,
    ToolCall,
    ToolInput,
    ToolOutput,
    ToolResult,
    Turn,
    Words,
)
from sandreel.events.values import Usage

MAX_NOTICES = 20
# It goes into an argv and a file name, and the agent can write to the stream.
SAFE_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")

_MODEL = re.compile(r'[A-Za-z0-9][^"\\\s]{0,99}')


def less(total: Usage, before: Usage) -> Usage:
    """Take earlier usage off a running total. One that is smaller has started again from zero."""
    pairs = list(zip(total.amounts, before.amounts, strict=True))
    if any(now is not None and now + 1e-6 < (then or 0) for now, then in pairs):
        return total
    return Usage.of(
        None if now is None else max(round(now - (then or 0), 9), 0) for now, then in pairs
    )


def without_cached(usage: Usage) -> Usage:
    """Usage from a CLI whose count of input tokens includes the cached ones."""
    if usage.input_tokens is None:
        return usage
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return msgspec.structs.replace(usage, input_tokens=max(usage.input_tokens - cached, 0))


def tokens(value: Any, keys: tuple[str, str, str, str], cost: float | None = None) -> Usage:
    """Usage from the keys for input, cache reads, cache writes and output."""
    fresh, read, written, output = (count(value, *key.split(".")) for key in keys)
    return Usage(fresh, read, written, output, cost)


class Stream:
    """A parser of JSON lines. A subclass says what one event means."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.views = turn.views
        self.usage = Usage()
        self.model: str | None = None
        self._conversation = ""
        self._notices = 0
        self._named_model = ""

    def parse(self, line: bytes) -> Sequence[Item]:
        event = decode(line)
        return self.read(text(event, "type"), event)

    def read(self, kind: str, event: Any) -> Sequence[Item]:
        raise NotImplementedError

    def close(self, exit_code: int | None, stderr: str) -> Sequence[Item]:
        return ()

    def conversation(self, id: str) -> list[Item]:
        if id == self._conversation or not SAFE_ID.fullmatch(id):
            return []
        self._conversation = id
        return [Conversation(id)]

    def words(self, said: str, subagent: str | None = None) -> list[Item]:
        if subagent:
            return [SubagentWords(said, subagent)] if said and self.views else []
        return [Words(said)] if said else []

    def thinking(self, thought: str, subagent: str | None = None) -> list[Item]:
        return [Thinking(thought, subagent)] if thought and self.views else []

    def model_named(self, name: str) -> list[Item]:
        if not self.views or name == self._named_model or not _MODEL.fullmatch(name):
            return []
        self._named_model = name
        return [ModelNamed(name)]

    def called(self, id: str, name: str, arguments: Any, subagent: str | None = None) -> list[Item]:
        items: list[Item] = [self.tool_input(id, name, arguments, subagent)] if self.views else []
        if not subagent:
            items.append(ToolCall(id, name, main_argument(arguments)[:LONGEST_SUMMARY]))
        return items

    def returned(
        self, id: str, failed: bool, content: Any, subagent: str | None = None
    ) -> list[Item]:
        items: list[Item] = [ToolOutput(id, output_in(content), failed)] if self.views else []
        if not subagent:
            items.append(ToolResult(id, failed))
        return items

    def output_so_far(self, id: str, content: Any) -> list[Item]:
        return [ToolOutput(id, output_in(content))] if self.views else []

    def tool_input(
        self, id: str, name: str, arguments: Any, subagent: str | None = None
    ) -> ToolInput:
        script, edits = self.script(name, arguments), self.edits(name, arguments)
        main = script or main_argument(arguments)
        main = main or " ".join(dict.fromkeys(edit.path for edit in edits))
        return ToolInput(id, name, main, arguments, bool(script), edits, subagent)

    def script(self, name: str, arguments: Any) -> str:
        """What a call of that tool gives to a shell, if anything."""
        return script_in(arguments)

    def edits(self, name: str, arguments: Any) -> tuple[Edit, ...]:
        """How a call of that tool changes files."""
        return ()

    def refusal(self, stderr: str, *openings: str) -> Sequence[Item]:
        """A CLI with no log-in may say so on stderr only, before its stream starts."""
        lines = (line for line in stderr.splitlines() if line.startswith(openings))
        return [Finished(failure("auth", line)) for line in lines][:1]

    def spent(self, total: Usage) -> list[Item]:
        if total == self.usage:
            return []
        self.usage = total
        return [Spent(total, self.model)]

    def retrying(
        self, cli: str, error: str, status: int | None = None, milliseconds: float | None = None
    ) -> list[Item]:
        kind = kind_in(error, status)
        # What a CLI tries again is a passing fault, whatever its words.
        cause = failure("overloaded" if kind == "agent" else kind, error, status)
        seconds = None if milliseconds is None else milliseconds / 1000
        said = self.notice(f"{cli} retries a request that failed: {cause.message}")
        return [*said, Retrying(cause, seconds)]

    def mcp_failed(self, name: str, reason: str = "") -> list[Item]:
        why = f": {reason}" if reason else "."
        return self.notice(f"The MCP server {name} did not start, so its tools are missing{why}")

    def notice(self, message: str) -> list[Item]:
        self._notices += 1
        if self._notices < MAX_NOTICES:
            return [Notice(message[:MAX_MESSAGE])]
        if self._notices == MAX_NOTICES:
            return [Notice("The agent's further notices are only in its logged output.")]
        return []
