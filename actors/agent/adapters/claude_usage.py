"""Claude Code's usage: request by request as it comes, then its own totals with each result."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from sandreel.actors.agent.adapters.stream import amount, at, count, decode, less, text, tokens
from sandreel.actors.agent.protocol import Awaiting, Item, ModelCall, Spent
from sandreel.events.values import Usage

_MOST_CALLS = 4096
_MOST_COVERED = 256
_TOKENS = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)
_MODEL_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")


def _of_all(models: dict[str, Any]) -> Usage:
    each = (tokens(model, _MODEL_TOKENS, amount(model, "costUSD")) for model in models.values())
    return sum(each, Usage())


class ClaudeUsage:
    def __init__(self, spent_before: Usage) -> None:
        self._before = spent_before
        self._settled = Usage()
        self._unnamed = 0
        self._answer = ""
        # Each block of a message repeats its usage, and subagents' messages interleave.
        self._calls: dict[str, ModelCall | None] = {}
        """By id. Those that a result has covered are None."""

    @property
    def has_open_calls(self) -> bool:
        return any(self._calls.values())

    def message(self, id: str, model: str, usage: Any) -> list[Item]:
        """A message's count of output tokens dates from its start, and is far too low."""
        if id in self._calls:
            return self._raise_output(id, count(usage, "output_tokens"))
        if not id:
            self._unnamed += 1
            id = f"#{self._unnamed}"
        for_an_hour = count(usage, "cache_creation", "ephemeral_1h_input_tokens") or 0
        call = ModelCall(id, model[:200] or None, tokens(usage, _TOKENS), for_an_hour)
        self._calls[id] = call
        if len(self._calls) > _MOST_CALLS:
            self._calls = dict(list(self._calls.items())[_MOST_CALLS // 2 :])
        return [call]

    def _raise_output(self, id: str, output: int | None) -> list[Item]:
        call = self._calls.get(id)
        if not call or not output or output <= (call.usage.output_tokens or 0):
            return []
        self._calls[id] = call = replace(call, usage=replace(call.usage, output_tokens=output))
        return [call]

    def partial_message(self, event: Any) -> list[Item]:
        """Only the top-level agent's messages come in parts. The last part has the true count."""
        match text(event, "type"):
            case "message_start":
                self._answer, message = text(event, "message", "id"), at(event, "message")
                return self.message(self._answer, text(message, "model"), at(message, "usage"))
            case "message_delta":
                items = self._raise_output(self._answer, count(event, "usage", "output_tokens"))
                return [*items, Awaiting(text(event, "delta", "stop_reason") == "end_turn")]
        return []

    def from_files(self, lines: Sequence[bytes]) -> list[Item]:
        items: list[Item] = []
        for record in map(decode, lines):
            items += self._raise_output(text(record, "id"), count(record, "output_tokens"))
        return items

    def result(self, result: Any) -> list[Item]:
        """With background subagents there are several results, and their `usage` overlap."""
        added, total = at(result, "model_usage_since_last_result"), at(result, "modelUsage")
        if isinstance(added, dict):
            self._settled += _of_all(added)
        elif isinstance(total, dict) and total:
            self._settled = less(_of_all(total), self._before)
        else:
            used = tokens(at(result, "usage"), _TOKENS)
            cost = less(Usage(cost_usd=amount(result, "total_cost_usd")), self._before).cost_usd
            if not used.tokens:
                if cost is None:
                    return []
                used = sum((call.usage for call in self._calls.values() if call), used)
            self._settled = replace(self._settled, cost_usd=None) + used
            self._settled = replace(self._settled, cost_usd=cost)
        model = next((call.model for call in self._calls.values() if call), None)
        self._calls = dict.fromkeys(list(self._calls)[-_MOST_COVERED:])
        return [Spent(self._settled, model)]
