"""The keyword arguments of `run` and its relatives, written out for users' type checkers.

A test holds this list to the options that events/spec.py declares.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Literal, TypeAlias, TypedDict

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.sandbox.protocol import Sandbox
from sandreel.api.settings.choices import Shell, Strategy, Supervision
from sandreel.events.base import Event, Record
from sandreel.events.spec import Budget, Hook, Limits, Prices

PromptValue: TypeAlias = str | int | float | bool | Shell | None


class SiteOptions(TypedDict, total=False):
    """What is fixed once a sandbox is open."""

    cwd: str | PathLike[str] | None
    sandbox: Sandbox | None
    strategy: Strategy | None
    hooks: Sequence[Hook | str] | None
    copy: Sequence[str] | None


class TaskOptions(TypedDict, total=False):
    """What may differ between the runs in one sandbox."""

    name: str | None
    agent: Agent | None
    prompt: str | None
    prompt_file: str | PathLike[str] | None
    prompt_args: Mapping[str, PromptValue] | None
    env: Mapping[str, str] | None
    plain_env: Sequence[str] | None
    max_iterations: int | None
    completion_signal: str | Sequence[str] | None
    failure_signal: str | Sequence[str] | None
    signal_match: Literal["line", "anywhere"] | None
    idle_timeout: float | None
    tool_timeout: float | None
    grace: float | None
    expansion_timeout: float | None
    check: str | None
    check_timeout: float | None
    max_stalled: int | None
    commit_leftovers: bool | None
    allow_protected: bool | str | Sequence[str] | None
    allow_secrets: bool | None
    supervision: Supervision | None
    budget: Budget | None
    prices: Prices | None
    limits: Limits | None
    collect: Sequence[str] | None
    on_event: Callable[[Record[Event]], object] | None


class RunOptions(SiteOptions, TaskOptions, total=False):
    """None, like leaving an option out, means its value in config.toml, or else its default."""
