"""Small values that a caller passes to a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast, overload

import msgspec

from sandreel.actors.agent.protocol import Agent
from sandreel.events.spec import OutputSpec, RestartPolicy

T = TypeVar("T")


@dataclass(frozen=True)
class Shell:
    """A prompt argument that is shell code, where an expression uses it, and not data."""

    code: str


class Supervision(RestartPolicy, frozen=True, kw_only=True):
    """Which faults restart an iteration, and which agents take over when restarts run out."""

    fallback: Agent | Sequence[Agent] = ()


@dataclass(frozen=True)
class Output(Generic[T]):
    """What the agent is to answer with, inside `<tag>...</tag>`."""

    tag: str
    kind: Any
    """The type to decode, or None for a string."""
    max_retries: int

    @overload
    @staticmethod
    def object(tag: str, kind: type[T], *, max_retries: int = 0) -> "Output[T]": ...
    @overload
    @staticmethod
    def object(tag: str, kind: Any, *, max_retries: int = 0) -> "Output[Any]": ...
    @staticmethod
    def object(tag: str, kind: Any, *, max_retries: int = 0) -> "Output[Any]":
        """JSON, as anything that msgspec decodes."""
        return Output(tag, type(None) if kind is None else kind, max_retries)

    @staticmethod
    def string(tag: str, *, max_retries: int = 0) -> "Output[str]":
        return Output(tag, None, max_retries)

    @property
    def spec(self) -> OutputSpec:
        name = self.kind.__name__ if isinstance(self.kind, type) else self.kind and str(self.kind)
        return OutputSpec(tag=self.tag, type_name=name, max_retries=self.max_retries)

    def validate(self, text: str) -> Any:
        """The value as plain JSON, for the log. Raises if it is not of the type."""
        if self.kind is None:
            return text
        msgspec.json.decode(text, type=self.kind)
        return msgspec.json.decode(text)

    def load(self, value: Any) -> T:
        return cast(T, msgspec.json.decode(msgspec.json.encode(value), type=self.kind or str))
