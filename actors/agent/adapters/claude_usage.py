"""Claude Code's usage: request by request as it comes, then its own totals with each result."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from sandreel.actors.agent.adapters.json_values import amount, at, count, decode, text
from sandreel.actors.agent.adapters.stream import less, tokens
from sandreel.actors.agent.protocol import Awaiting, Item, ModelCall, Spent
from sandreel.events.values import Usage

_OPEN_MESSAGES = 256
_TOKENS = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)
_MODEL_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
_FOR_AN_HOUR = "ephemeral_1h_input_tokens"


def _call(id: str, model: str, usage: Any, for_an_hour: int | None) -> ModelCall:
    return ModelCall(id, model[:200] or None, tokens(usage, _TOKENS), for_an_hour or 0)


def _of_all(models: dict[str, Any]) -> Usage:
    each = (tokens(model, _MODEL_TOKENS, amount(model, "costUSD")) for model in models.values())
    return sum(each, Usage())


class ClaudeUsage:
    def __init__(self, spent_before: Usage) -> None:
        self._before = spent_before
        self._settled = Usage()
        self._unnamed = 0
        self._answer: list[ModelCall] = []
        self.first_open: str | None = None
        """The first message that no result has covered."""
        self._model: str | None = None
        self._since_result = Usage()
        # Each block of a message repeats its usage, and subagents' messages interleave.
        self._counted: dict[str, None] = {}

    def message(self, id: str, model: str, usage: Any) -> list[ModelCall]:
        """A message's count of output tokens dates from its start, and is far too low."""
        if id in self._counted:
            return []
        if not id:
            self._unnamed += 1
            id = f"#{self._unnamed}"
        self._counted[id] = None
        if len(self._counted) > _OPEN_MESSAGES:
            del self._counted[next(iter(self._counted))]
        call = _call(id, model, usage, count(usage, "cache_creation", _FOR_AN_HOUR))
        self._model, self.first_open = self._model or call.model, self.first_open or id
        self._since_result += call.usage
        return [call]

    def partial_message(self, event: Any) -> list[Item]:
        """Only the top-level agent's messages come in parts. The last part has the true count."""
        match text(event, "type"):
            case "message_start":
                message = at(event, "message")
                self._answer = self.message(
                    text(message, "id"), text(message, "model"), at(message, "usage")
                )
                return [*self._answer]
            case "message_delta":
                output = count(event, "usage", "output_tokens")
                calls = (
                    replace(call, usage=replace(call.usage, output_tokens=output))
                    for call in self._answer
                )
                return [*calls, Awaiting(text(event, "delta", "stop_reason") == "end_turn")]
        return []

    def from_files(self, lines: Sequence[bytes]) -> list[ModelCall]:
        """They have true counts, a subagent's last message, and also what a result has covered."""
        records = list(map(decode, lines))
        times = [text(one, "timestamp") for one in records if text(one, "id") == self.first_open]
        return [
            _call(text(one, "id"), text(one, "model"), one, count(one, _FOR_AN_HOUR))
            for one in records
            if times and text(one, "timestamp") >= times[0]
        ]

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
                used = self._since_result
            self._settled = replace(self._settled, cost_usd=None) + used
            self._settled = replace(self._settled, cost_usd=cost)
        self._since_result, self.first_open, self._answer = Usage(), None, []
        return [Spent(self._settled, self._model)]
