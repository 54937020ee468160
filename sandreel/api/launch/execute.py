"""Carry out a request. Every way of starting a run ends up in `execute`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import log_path, new_id
from sandreel.actors.runner import Runner
from sandreel.actors.sandbox.site import Site
from sandreel.actors.store import open_store
from sandreel.api.launch.asyncio_bridge import on_callers_loop
from sandreel.api.launch.interrupts import on_interrupt
from sandreel.api.launch.last_hash import add_last_hash
from sandreel.api.launch.prepare import Place, prepared
from sandreel.api.launch.watchers import current_watchers
from sandreel.api.result import Result
from sandreel.api.settings.choices import Output
from sandreel.api.settings.request import Options, Request, make_request
from sandreel.api.settings.strategies import Branch, PullRequest
from sandreel.events.outcome import Outcome
from sandreel.events.spec import Continuation, GitSpec


@dataclass(frozen=True)
class Ended:
    """How a run ended. It is masked, but for the names of places."""

    outcome: Outcome
    log: Path
    hash: str | None
    nonce: str | None
    interrupted: bool = False


Start: TypeAlias = Callable[[Request], Awaitable[Ended]]
"""How a run is started: by itself, in a warm sandbox, or in a fleet."""


def ended_of(runner: Runner) -> Ended:
    outcome, secrets = runner.outcome, runner.job.secrets
    places = ("branch", "saved_ref", "workspace", "collected", "pull_request")
    real = {name: secrets.unmask_value(getattr(outcome, name)) for name in places}
    outcome = msgspec.structs.replace(outcome, **real)
    return Ended(outcome, runner.bus.path, runner.bus.hash, secrets.nonce)


async def with_last_hash(ended: Ended, git: GitSpec | None = None) -> Ended:
    """Once the run's pull request, if it has one, names that."""
    outcome = ended.outcome
    if not outcome.pull_request:
        return ended
    warnings = (*outcome.warnings, *await add_last_hash(outcome, ended.log, ended.hash, git))
    return replace(ended, outcome=msgspec.structs.replace(outcome, warnings=warnings))


def observers_of(request: Request, place: Place) -> list[Any]:
    log = log_path(request.repository.root, place.run_id)
    watching = [watcher(log) for watcher in current_watchers()]
    callers = [on_callers_loop(request.on_event)] if request.on_event else []
    return [*place.observers, *watching, *callers]


async def execute(
    request: Request,
    place: Place,
    site: Site | None = None,
    started: Callable[[Runner], None] = lambda _: None,
) -> Ended:
    """Raises only before the run has a log."""
    async with prepared(request, place) as job:
        runner = Runner(job, observers_of(request, place), site)
        started(runner)
        with on_interrupt(runner.bus.stop) as interruption:
            await runner.run()
        ended = await with_last_hash(ended_of(runner), job.spec.git)
    open_store(request.repository.root)  # `git clean` may have taken the link to the log.
    return replace(ended, interrupted=interruption.happened)


async def start_alone(request: Request) -> Ended:
    ended = await execute(request, Place())
    if ended.interrupted:
        raise KeyboardInterrupt
    return ended


async def start_for_result(start: Start, request: Request, options: Options) -> Result[Any]:
    """`options` made the request, and are the defaults of a run that goes on from it."""
    ended = await start(request)
    outcome = ended.outcome

    async def go_on(given: dict[str, Any], output: Output[Any] | None, fork: bool) -> Result[Any]:
        conversation = outcome.conversation
        if conversation is None:
            traits = request.agents[0].traits
            why = (
                "kept none" if traits.load_conversation else f"used {traits.name}, which keeps none"
            )
            raise UsageError(
                f"There is no conversation to resume: run {outcome.run_id} {why}. "
                "Start a new run, with what the agent needs to know in its prompt."
            )
        own = ("name", "prompt", "prompt_file", "prompt_args", "max_iterations")
        agent = request.agents[conversation.agent]
        merged = {key: value for key, value in options.items() if key not in own}
        merged |= {"agent": agent, "max_iterations": 1} | given
        next_request = make_request(request.repository, merged, output)
        if next_request.agents[0].traits.name != agent.traits.name:
            raise UsageError(f"That conversation is {agent.traits.name}'s; resume with that agent.")
        if fork and "strategy" not in given:
            # Its branch may have been merged and deleted since.
            base = outcome.commits[-1] if outcome.commits else None
            base = (outcome.branch and await request.repository.tip(outcome.branch)) or base
            next_request = replace(next_request, strategy=Branch(f"sandreel/fork-{new_id()}", base))
        elif isinstance(strategy := next_request.strategy, PullRequest) and "strategy" not in given:
            if outcome.pull_request or not (outcome.error or strategy.push):
                strategy = replace(strategy, branch=strategy.branch or outcome.branch)
            next_request = replace(next_request, strategy=strategy)
        continues = Continuation(
            run_id=outcome.run_id,
            conversation=msgspec.structs.replace(conversation, agent=0),
            fork=fork,
        )
        # The agent remembers its unlanded work, so it gets that back.
        unlanded = None if next_request.strategy.in_place else outcome.unlanded
        next_request = replace(next_request, continues=continues, start=unlanded, nonce=ended.nonce)
        return await start_for_result(
            start, next_request, merged | {"strategy": next_request.strategy}
        )

    return Result.of(outcome, ended.log, request.output, go_on)
