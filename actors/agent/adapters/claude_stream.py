"""What Claude Code's stream means. Parsing it is the hot path of a run."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import msgspec

from sandreel.actors.agent.adapters.claude_usage import ClaudeUsage
from sandreel.actors.agent.adapters.failures import failure, kind_in
from sandreel.actors.agent.adapters.json_values import (
    UNREADABLE,
    amount,
    at,
    count,
    decode,
    each,
    mend,
    text,
)
from sandreel.actors.agent.adapters.stream import Stream
from sandreel.actors.agent.adapters.tool_calls import edits_in
from sandreel.actors.agent.protocol import (
    Awaiting,
    Edit,
    Finished,
    Heartbeat,
    Item,
    TaskEnded,
    TaskStarted,
    ToolResult,
    Turn,
    Words,
)
from sandreel.events.values import Failure

# Messages are nearly all of a stream, so they are decoded into structs, which skips tool output.
# Each field takes every JSON type: an odd one must not cost the line.
_Scalar: TypeAlias = str | float | bool | None
_NULL = msgspec.Raw(b"null")


class _Block(msgspec.Struct, gc=False):
    type: Any = None
    text: Any = None
    id: Any = None
    name: Any = None
    input: Any = None
    tool_use_id: Any = None
    is_error: Any = None
    # Only views need these, so a live run leaves them undecoded.
    content: msgspec.Raw = _NULL
    thinking: msgspec.Raw = _NULL


class _Message(msgspec.Struct, gc=False):
    content: list[_Block | list[Any] | _Scalar] | dict[str, Any] | _Scalar = None
    id: Any = None
    model: Any = None
    usage: Any = None


class _Line(msgspec.Struct, gc=False):
    type: Any = None
    message: _Message | list[Any] | _Scalar = None
    parent_tool_use_id: Any = None
    error: Any = None
    is_api_error_message: Any = None


_decode = msgspec.json.Decoder(_Line).decode
_TASK_ENDS = ("completed", "failed", "killed")
_KINDS = {
    "authentication_failed": "auth",
    "oauth_org_not_allowed": "auth",
    "billing_error": "auth",
    "rate_limit": "rate_limit",
    "overloaded": "overloaded",
    "server_error": "overloaded",
}


class ClaudeStream(Stream):
    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._last_words = ""
        self._api_error: Any = None
        self._resets_at: float | None = None
        self._usage = ClaudeUsage(turn.spent_before)

    def parse(self, line: bytes) -> Sequence[Item]:
        try:
            event = _decode(line)
        except UNREADABLE:
            try:
                event = _decode(mend(line))
            except UNREADABLE:
                return ()
        kind, message = event.type, event.message
        if (kind != "assistant" and kind != "user") or type(message) is not _Message:
            return super().parse(line)
        if event.error or event.is_api_error_message:
            # An API error, dressed as a message.
            if not event.parent_tool_use_id:
                self._api_error = decode(line)
            return ()
        items: list[Item] = []
        if message.usage is not None:
            items += self._usage.message(text(message.id), text(message.model), message.usage)
        if self.views:
            items += self._views(event, message)
        if event.parent_tool_use_id or type(message.content) is not list:
            return items
        for block in message.content:
            if type(block) is not _Block:
                continue
            if block.type == "text":
                if kind == "assistant" and type(block.text) is str:
                    self._last_words = block.text
                    self._api_error = None
                    items.append(Words(block.text))
            elif block.type == "tool_result" and self.views:
                items += self._returned(block)
            elif block.type == "tool_result":
                call = block.tool_use_id
                items.append(ToolResult(call if type(call) is str else "", block.is_error is True))
            elif block.type == "tool_use":
                self._last_words, self._api_error = "", None
                items += self.called(text(block.id), text(block.name), block.input)
        return items

    def _returned(self, block: _Block, subagent: str | None = None) -> list[Item]:
        content = decode(bytes(block.content))
        return self.returned(text(block.tool_use_id), block.is_error is True, content, subagent)

    def _views(self, event: _Line, message: _Message) -> list[Item]:
        """What a live run passes over: the model, thinking, and all that a subagent does."""
        subagent = str(event.parent_tool_use_id) if event.parent_tool_use_id else None
        items = self.model_named(text(message.model)) if message.model and not subagent else []
        for block in message.content if type(message.content) is list else ():
            if type(block) is not _Block:
                continue
            if block.type == "thinking":
                items += self.thinking(text(decode(bytes(block.thinking))), subagent)
            elif subagent and block.type == "text" and event.type == "assistant":
                items += self.words(text(block.text), subagent)
            elif subagent and block.type == "tool_use":
                items += self.called(text(block.id), text(block.name), block.input, subagent)
            elif subagent and block.type == "tool_result":
                items += self._returned(block, subagent)
        return items

    def read(self, kind: str, event: Any) -> Sequence[Item]:
        if kind == "stream_event" and text(event, "event", "type") == "ping":
            return [Heartbeat()]
        if kind == "result":
            items, self._api_error = self._result(event), None
            return items
        if kind == "stream_event":
            return self._usage.partial_message(at(event, "event"))
        if kind == "rate_limit_event":
            limit = at(event, "rate_limit_info")
            spent = text(limit, "status") == "rejected"
            self._resets_at = amount(limit, "resetsAt") if spent else None
        elif kind in ("tool_progress", "keep_alive"):
            return [Heartbeat()]
        return self._system(event) if kind == "system" else ()

    def edits(self, name: str, arguments: Any) -> tuple[Edit, ...]:
        return edits_in(arguments, "file_path", "old_string", "new_string", "content")

    def _system(self, event: Any) -> Sequence[Item]:
        match text(event, "subtype"):
            case "init":
                items = self.conversation(text(event, "session_id"))
                items += self.model_named(text(event, "model"))
                for server in each(event, "mcp_servers"):
                    if text(server, "status") in ("failed", "needs-auth"):
                        items += self.mcp_failed(text(server, "name"), text(server, "error"))
                return items
            case "status" if text(event, "status") == "requesting":
                return [Awaiting(True)]
            case "status" if text(event, "status") == "compacting":
                return [Heartbeat()]
            case "task_started":
                call = text(event, "tool_use_id") or None
                task = TaskStarted(text(event, "task_id"), "background task", call)
                # For a command in the foreground, this says only that it has run for 3 s.
                return [task, Heartbeat()] if at(event, "is_backgrounded") is False else [task]
            case "task_notification":
                return [TaskEnded(text(event, "task_id"))]
            case "task_updated" if text(event, "patch", "status") in _TASK_ENDS:
                return [TaskEnded(text(event, "task_id"))]
            case "api_retry":
                error, status = text(event, "error"), count(event, "error_status")
                return self.retrying("Claude Code", error, status, amount(event, "retry_delay_ms"))
            case "permission_denied":
                return self.notice(f"Claude Code denied the tool {text(event, 'tool_name')}.")
        return ()

    def close(self, exit_code: int | None, stderr: str) -> Sequence[Item]:
        if self._api_error is None:
            return ()
        blocks = each(self._api_error, "message", "content")
        reason = " ".join(text(block, "text") for block in blocks)
        return [Finished(self._failure(self._api_error, reason))]

    def usage_key(self) -> str | None:
        return self._conversation if self._conversation and self._usage.first_open else None

    def parse_usage(self, lines: Sequence[bytes]) -> Sequence[Item]:
        return self._usage.from_files(lines)

    def _result(self, event: Any) -> Sequence[Item]:
        items = self._usage.result(event)
        said, subtype = text(event, "result"), text(event, "subtype")
        if at(event, "is_error") or subtype.startswith("error"):
            reason = said or "; ".join(map(text, each(event, "errors"))) or subtype
            if subtype == "error_max_budget_usd":
                return [*items, Finished(failure("budget", reason))]
            return [*items, Finished(self._failure(event, reason))]
        if said.strip() and said.strip() != self._last_words.strip():
            self._last_words = said
            items.append(Words(said))
        return [*items, Finished()]

    def _failure(self, event: Any, reason: str) -> Failure:
        status = count(event, "api_error_status")
        kind = kind_in(reason, status)
        if status == 429 and self._resets_at:
            kind = "rate_limit"  # Whatever it says of credits, the plan's own quota comes back.
        elif kind == "agent":
            kind = _KINDS.get(text(self._api_error, "error"), kind)
        return failure(kind, reason, status, self._resets_at if kind == "rate_limit" else None)
