"""What a run gives back, and the errors that carry it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar, Unpack, cast, overload

import msgspec

from sandreel.actors.errors import SandreelError, UsageError
from sandreel.api.launch.asyncio_bridge import also_under_asyncio
from sandreel.api.settings.choices import Output
from sandreel.api.settings.options import RunOptions
from sandreel.events.outcome import Iteration, Outcome
from sandreel.events.values import Failure, OpenedPullRequest, Status, Usage

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

GoOn: TypeAlias = Callable[[dict[str, Any], Output[Any] | None, bool], Awaitable["Result[Any]"]]
"""Starts a run that goes on with a conversation, given options, output, and whether to fork."""


@dataclass(frozen=True, kw_only=True)
class Result(Generic[T_co]):
    run_id: str
    name: str | None
    status: Status
    completion_signal: str | None
    signal_missing: bool
    iterations: list[Iteration]
    commits: list[str]
    branch: str | None
    pull_request: OpenedPullRequest | None
    saved_ref: str | None
    workspace: Path | None
    text: str
    output: T_co
    collected: list[Path]
    changed_tests: list[str]
    deleted_tests: list[str]
    usage: Usage
    warnings: list[str]
    log: Path
    error: Failure | None
    _go_on: GoOn | None = field(default=None, repr=False, compare=False)

    @staticmethod
    def of(
        outcome: Outcome, log: Path, output: Output[Any] | None = None, go_on: GoOn | None = None
    ) -> "Result[Any]":
        tests = [iteration.tests for iteration in outcome.iterations]
        return Result(
            run_id=outcome.run_id,
            name=outcome.name,
            status=outcome.status,
            completion_signal=outcome.completion_signal,
            signal_missing=outcome.signal_missing,
            iterations=list(outcome.iterations),
            commits=list(outcome.commits),
            branch=outcome.branch,
            pull_request=outcome.pull_request,
            saved_ref=outcome.saved_ref,
            workspace=Path(outcome.workspace) if outcome.workspace else None,
            text=outcome.text,
            output=output.load(outcome.output) if output and not outcome.error else outcome.output,
            collected=[Path(path) for path in outcome.collected],
            changed_tests=sorted({path for one in tests for path in one.changed}),
            deleted_tests=sorted({path for one in tests for path in one.deleted}),
            usage=outcome.usage,
            warnings=list(outcome.warnings),
            log=log,
            error=outcome.error,
            _go_on=go_on,
        )

    @property
    def ok(self) -> bool:
        return self.status in ("completed", "finished") and not self.signal_missing

    def as_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        public = {f.name: getattr(self, f.name) for f in fields(self) if f.name[0] != "_"}
        return cast(dict[str, Any], msgspec.to_builtins(public, enc_hook=str))

    @overload
    async def resume(
        self, text: str | None = None, /, *, output: Output[T], **options: Unpack[RunOptions]
    ) -> "Result[T]": ...
    @overload
    async def resume(
        self, text: str | None = None, /, **options: Unpack[RunOptions]
    ) -> "Result[None]": ...
    async def resume(
        self, text: str | None = None, /, *, output: Output[Any] | None = None, **options: Any
    ) -> "Result[Any]":
        """Go on with the agent's conversation, in a new run with the same settings."""
        return await self._continue(text, output, options, fork=False)

    @overload
    async def fork(
        self, text: str | None = None, /, *, output: Output[T], **options: Unpack[RunOptions]
    ) -> "Result[T]": ...
    @overload
    async def fork(
        self, text: str | None = None, /, **options: Unpack[RunOptions]
    ) -> "Result[None]": ...
    async def fork(
        self, text: str | None = None, /, *, output: Output[Any] | None = None, **options: Any
    ) -> "Result[Any]":
        """Like `resume`, but as a side line: on a new branch, unless `strategy` says otherwise."""
        return await self._continue(text, output, options, fork=True)

    @also_under_asyncio
    async def _continue(
        self, text: str | None, output: Output[Any] | None, options: dict[str, Any], fork: bool
    ) -> "Result[Any]":
        if self._go_on is None:
            raise UsageError(f"Run {self.run_id} has no conversation to resume.")
        prompt = {} if text is None else {"prompt": text}
        return checked(await self._go_on(prompt | options, output, fork))


class RunError(SandreelError):
    """A run did not end well. `result` is its whole result."""

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(result.error.message if result.error else result.status)
        self.result = result


class PromptError(RunError):
    """An expression failed or timed out."""


class AgentError(RunError):
    """The agent crashed, reported an error, gave its failure signal or made no progress."""


class AuthError(AgentError):
    """The provider refused the agent's credentials."""


class RateLimitError(AgentError):
    """The provider was overloaded or the quota spent, past all restarts."""


class IdleTimeoutError(AgentError):
    """The agent was killed for its silence."""


class SetupError(RunError):
    """The workspace, the sandbox or a hook failed."""


class OutputError(RunError):
    """The agent gave no valid structured output."""


class LandingError(RunError):
    """The work is saved but did not land: a conflict, a protected path, a secret, unsaved parts."""


class CheckError(LandingError):
    """The iterations ran out with the check still failing."""


class ForgeError(LandingError):
    """The forge was down, or refused the push or the pull request. A resume tries again."""


class BudgetError(RunError):
    """A budget or a limit was used up."""


class RunCancelled(RunError):
    """The run was stopped from outside."""


class InternalError(RunError):
    """The log could not be written, or there is a bug."""


_ERRORS: dict[type[RunError], tuple[str, ...]] = {
    PromptError: ("prompt", "expansion_timeout"),
    AgentError: ("agent", "context", "failure_signal", "question", "no_progress"),
    AuthError: ("auth",),
    RateLimitError: ("rate_limit", "overloaded"),
    IdleTimeoutError: ("idle_timeout",),
    SetupError: ("sandbox", "workspace", "hook", "usage", "halted"),
    OutputError: ("output",),
    LandingError: (
        *("conflict", "reversal", "protected_path", "too_large", "secret", "unsaved"),
        "commit_hook",
    ),
    CheckError: ("check",),
    ForgeError: ("forge",),
    BudgetError: ("budget", "limit"),
    RunCancelled: ("cancelled",),
    InternalError: ("log", "internal"),
}


def checked(result: Result[T]) -> Result[T]:
    if result.error is None:
        return result
    # A user's own adapter may report a kind of its own.
    kind = result.error.kind
    raise next((error for error, kinds in _ERRORS.items() if kind in kinds), AgentError)(result)
