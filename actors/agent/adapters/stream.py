"""What the parsers share: forgiving JSON, and the state of a stream.

A stream is not a stable interface, so no field is trusted to be there or to have its usual type.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from sandreel.actors.agent.adapters.failures import MAX_MESSAGE, failure, kind_in
from sandreel.actors.agent.protocol import (
    Conversation,
    Finished,
    Item,
    Notice,
    Retrying,
    Spent,
    ToolCall,
    Turn,
    Words,
)
from sandreel.events.secrets import MASK
from sandreel.events.values import Usage

MAX_NOTICES = 20
_MAX_SUMMARY = 200
_MAIN_ARGUMENTS = (
    *("command", "cmd", "file_path", "filePath", "pattern", "path"),
    *("dir_path", "url", "query", "description", "prompt"),
)
# It goes into an argv and a file name, and the agent can write to the stream.
SAFE_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")

UNREADABLE = (ValueError, RecursionError)


# A secret that is all digits also turns up in numbers, where its mask is not JSON.
_MASKED_NUMBER = re.compile(rf'(?<=":)[ \d.-]*(?:{MASK}[\d.]*)+(?=[,}}])')


def mend(line: bytes) -> bytes:
    """The line without what msgspec refuses: bad UTF-8, lone surrogates, NaN. Else empty."""
    try:
        value = json.loads(_MASKED_NUMBER.sub("null", line.decode(errors="replace")), strict=False)
        text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        return msgspec.json.encode(json.loads(text))
    except UNREADABLE:
        return b""


def decode(line: bytes) -> Any:
    """The line's JSON value, or None."""
    try:
        return msgspec.json.decode(line)
    except UNREADABLE:
        try:
            return msgspec.json.decode(mend(line))
        except UNREADABLE:
            return None


def at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text(value: Any, *keys: str) -> str:
    found = at(value, *keys)
    return found if isinstance(found, str) else ""


def each(value: Any, *keys: str) -> list[Any]:
    found = at(value, *keys)
    return found if isinstance(found, list) else []


def amount(value: Any, *keys: str) -> float | None:
    found = at(value, *keys)
    return float(found) if type(found) in (int, float) and 0 <= found < 2**53 else None


def count(value: Any, *keys: str) -> int | None:
    found = amount(value, *keys)
    return None if found is None else int(found)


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


def tool_call(id: str, name: str, arguments: Any) -> ToolCall:
    main = next(filter(None, (text(arguments, key) for key in _MAIN_ARGUMENTS)), "")
    return ToolCall(id, name, main[:_MAX_SUMMARY])


class Stream:
    """A parser of JSON lines. A subclass says what one event means."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.usage = Usage()
        self.model: str | None = None
        self._conversation = ""
        self._notices = 0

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

    def words(self, said: str) -> list[Item]:
        return [Words(said)] if said else []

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
