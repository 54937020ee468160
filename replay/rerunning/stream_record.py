"""The exchanges of a Claude Code that did not go through the Gateway, from what it printed.

Its stream has each block of each answer, and each tool's result. It lacks requests that offer no
tools, and gives a subagent's last answer only as the summary of its task. The answers are served
as having used no tokens, so that the CLI never asks for the summary of a full context, which the
stream lacks too.
"""

from dataclasses import dataclass, field
from typing import Any

from sandreel.actors.agent.adapters.json_values import at, decode, each, text
from sandreel.actors.agent.lines import LineSplitter
from sandreel.actors.gateway.playback.messages import Tail, calls_in
from sandreel.actors.gateway.playback.record import Exchange
from sandreel.actors.gateway.playback.wire import anthropic_events
from sandreel.events.spec import Limits


@dataclass
class _Answer:
    id: str
    model: str
    before: "_Answer | None"
    opening: list[Any]
    asked_at: float
    answered_at: float
    blocks: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)

    @property
    def message(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": self.blocks,
            "stop_reason": "tool_use" if calls_in(self.blocks) else "end_turn",
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def tail(self) -> Tail:
        if self.before:
            return Tail([self.before.message], [{"role": "user", "content": self.before.results}])
        return Tail([], self.opening)

    def events(self) -> list[Any]:
        return list(anthropic_events(self.message))


class StreamRecord:
    def __init__(self, clock: float) -> None:
        self._lines, self._began = LineSplitter(Limits().stream_line), clock
        self._answers: list[_Answer] = []
        self._latest: dict[str, _Answer] = {}
        self._openings: dict[str, list[Any]] = {}
        self._heard: dict[str, float] = {}
        """All three are by the call that started a subagent, or by nothing for the agent."""

    def feed(self, data: bytes, clock: float) -> None:
        for line in self._lines.feed(data):
            self._read(decode(line), clock)

    @property
    def lost_a_line(self) -> bool:
        return bool(self._lines.dropped)

    def _read(self, event: Any, clock: float) -> None:
        kind, speaker = text(event, "type"), text(event, "parent_tool_use_id")
        blocks = [block for block in each(event, "message", "content") if isinstance(block, dict)]
        if kind == "assistant" and not (at(event, "error") or at(event, "is_api_error_message")):
            if text(event, "message", "model") != "<synthetic>":
                named = text(event, "message", "id"), text(event, "message", "model")
                self._add(speaker, *named, blocks, clock)
        elif kind == "user":
            self._heard[speaker] = clock
            if latest := self._latest.get(speaker):
                latest.results += blocks
        elif text(event, "subtype") == "task_started" and text(event, "prompt"):
            speaker = text(event, "tool_use_id")
            self._openings[speaker] = [{"role": "user", "content": text(event, "prompt")}]
            self._heard[speaker] = clock
        elif text(event, "subtype") == "task_notification" and text(event, "status") == "completed":
            speaker = text(event, "tool_use_id")
            latest = self._latest.get(speaker)
            if speaker in self._openings and (not latest or calls_in(latest.blocks)):
                last = [{"type": "text", "text": text(event, "summary") or "Done."}]
                self._add(speaker, f"msg_{speaker}", latest.model if latest else "", last, clock)

    def _add(self, speaker: str, id: str, model: str, blocks: list[Any], clock: float) -> None:
        answer = self._latest.get(speaker)
        if not (answer and answer.id == id):
            asked_at = self._heard.get(speaker, self._began)
            answer = _Answer(id, model, answer, self._openings.get(speaker, []), asked_at, clock)
            self._latest[speaker] = answer
            self._answers.append(answer)
        self._heard[speaker] = clock
        answer.blocks += blocks

    def exchanges(self) -> list[Exchange]:
        return [
            Exchange(
                key=answer.tail().key,
                tail=answer.tail,
                events=answer.events,
                calls=calls_in(answer.blocks),
                asked_at=answer.asked_at,
                answered_at=answer.answered_at,
            )
            for answer in self._answers
        ]
