"""What Claude Code's stream means. Parsing it is the hot path of a run."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import msgspec

from sandreel.actors.agent.adapters.failures import failure, kind_in
from sandreel.actors.agent.adapters.stream import (
    UNREADABLE,
    Stream,
    amount,
    at,
    count,
    decode,
    each,
    less,
    mend,
    text,
    tokens,
    tool_call,
)
from sandreel.actors.agent.protocol import Finished, Item, ToolResult, Turn, Words
from sandreel.events.values import Failure, Usage

# Messages are nearly all of a stream, so they are decoded into structs, which skips tool output.
# Each field takes every JSON type: an odd one must not cost the line.
_Scalar: TypeAlias = str | float | bool | None


class _Block(msgspec.Struct, gc=False):
    type: Any = None
    text: Any = None
    id: Any = None
    name: Any = None
    input: Any = None
    tool_use_id: Any = None
    is_error: Any = None


class _Message(msgspec.Struct, gc=False):
    content: list[_Block | list[Any] | _Scalar] | dict[str, Any] | _Scalar = None
    id: Any = None
    usage: Any = None


class _Line(msgspec.Struct, gc=False):
    type: Any = None
    message: _Message | list[Any] | _Scalar = None
    parent_tool_use_id: Any = None
    error: Any = None
    is_api_error_message: Any = None


_decode = msgspec.json.Decoder(_Line).decode
_OPEN_MESSAGES = 256
_TOKENS = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)
_MODEL_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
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
        self._settled = Usage()
        # Each block of a message repeats its usage, and subagents' messages interleave.
        self._counted: dict[str, None] = {}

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
        items = [] if message.usage is None else self._count(message)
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
            elif block.type == "tool_result":
                call = block.tool_use_id
                items.append(ToolResult(call if type(call) is str else "", block.is_error is True))
            elif block.type == "tool_use":
                self._last_words, self._api_error = "", None
                items.append(tool_call(text(block.id), text(block.name), block.input))
        return items

    def read(self, kind: str, event: Any) -> Sequence[Item]:
        if kind == "result":
            items, self._api_error = self._result(event), None
            return items
        if kind == "rate_limit_event":
            limit = at(event, "rate_limit_info")
            spent = text(limit, "status") == "rejected"
            self._resets_at = amount(limit, "resetsAt") if spent else None
        elif kind == "system":
            match text(event, "subtype"):
                case "init":
                    return self.conversation(text(event, "session_id"))
                case "api_retry":
                    cause = count(event, "error_status") or text(event, "error")
                    return self.notice(f"Claude Code retries a request that failed ({cause}).")
                case "permission_denied":
                    return self.notice(f"Claude Code denied the tool {text(event, 'tool_name')}.")
        return ()

    def close(self, exit_code: int | None, stderr: str) -> Sequence[Item]:
        if self._api_error is None:
            return ()
        blocks = each(self._api_error, "message", "content")
        reason = " ".join(text(block, "text") for block in blocks)
        return [Finished(self._failure(self._api_error, reason))]

    def _count(self, message: _Message) -> list[Item]:
        if id := text(message.id):
            if id in self._counted:
                return []
            self._counted[id] = None
            if len(self._counted) > _OPEN_MESSAGES:
                del self._counted[next(iter(self._counted))]
        return self.spent(self.usage + tokens(message.usage, _TOKENS))

    def _result(self, event: Any) -> Sequence[Item]:
        items = self._settle(event)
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

    def _settle(self, result: Any) -> list[Item]:
        """Replace the estimate from messages, whose output counts are stale, by the CLI's own."""
        models = at(result, "model_usage_since_last_result")
        if isinstance(models, dict) and models:
            for model in models.values():
                self._settled += tokens(model, _MODEL_TOKENS, amount(model, "costUSD"))
        else:
            total = Usage(cost_usd=amount(result, "total_cost_usd"))
            cost = less(total, self.turn.spent_before).cost_usd
            used = tokens(at(result, "usage"), _TOKENS)
            known = self._settled + used if used.tokens else self.usage + used
            self._settled = known if cost is None else msgspec.structs.replace(known, cost_usd=cost)
        return self.spent(self._settled)

    def _failure(self, event: Any, reason: str) -> Failure:
        status = count(event, "api_error_status")
        kind = kind_in(reason, status)
        if status == 429 and self._resets_at:
            kind = "rate_limit"  # Whatever it says of credits, the plan's own quota comes back.
        elif kind == "agent":
            kind = _KINDS.get(text(self._api_error, "error"), kind)
        return failure(kind, reason, status, self._resets_at if kind == "rate_limit" else None)
