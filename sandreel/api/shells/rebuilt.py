"""Make a run's sandbox again, for a shell.

As in a resume, the hooks run on the commit that the run began from, and its saved work is then put
over that. It is a warm sandbox with a log of its own, and nothing lands from it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.git.pins import saved_ref
from sandreel.actors.git.repository import Repository
from sandreel.actors.sandbox.rescue import RESCUED
from sandreel.actors.sandbox.shell_edits import differs
from sandreel.api.forks.beginnings import Beginning
from sandreel.api.forks.fork import fetch_state, inherit
from sandreel.api.launch.prepare import Place
from sandreel.api.maintenance.bundles import find_commits
from sandreel.api.maintenance.gc import rescue_crashed
from sandreel.api.settings.config import Config
from sandreel.api.settings.forge_tokens import descends_from_pull_request
from sandreel.api.settings.request import Request, make_request
from sandreel.api.shells.live import enter
from sandreel.api.shells.saved_state import find_saved
from sandreel.api.warm import Keeper, hold
from sandreel.events.base import Event, Record
from sandreel.events.spec import RunSpec, chain_of
from sandreel.events.values import Checkpoint, SavedWork
from sandreel.events.workspace import WorkSaved
from sandreel.events.writer import has_writer
from sandreel.replay.logs.finding import is_own, name_of


@dataclass(frozen=True, kw_only=True)
class Rebuilding:
    iteration: int | None = None
    hooks: bool = True
    trust: bool = False
    with_flags: Callable[[Config], Config] = lambda config: config


async def enter_rebuilt(
    repository: Repository,
    logs: list[Path],
    spec: RunSpec,
    how: Rebuilding,
    command: Sequence[str],
    tell: Callable[[str], object],
) -> int | None:
    """`logs` are the run's, and `spec` is its last. Returns as `enter` does."""
    found = await _state(repository, logs, spec, how.iteration, tell)
    request, place = await _request(repository, found, how)
    saves: list[SavedWork] = []

    def see(record: Record[Event]) -> None:
        if isinstance(record.event, WorkSaved):
            saves.append(record.event.work)

    options = {"agent": request.agents[0]} if request.agents else {}
    error: Exception | None = None
    try:
        async with hold(replace(request, on_event=see), options, place, Keeper()) as box:
            saves.clear()
            try:
                status = await enter(box.log, command, tell)
            except Exception as caught:  # Raised later: the sandbox's own error says more.
                error = caught
    finally:
        with trio.CancelScope(shield=True):
            if saves and await differs(repository, saves[-1], found.state):
                tell(
                    f"Your changes have not landed. They are saved under {saves[-1].ref}:\n"
                    f"  git diff {(found.state.snapshot or found.state.head)[:10]} {saves[-1].ref}"
                    f"\n  sandreel shell {place.run_id}"
                )
    if error:
        raise error
    return status


async def _state(
    repository: Repository,
    logs: list[Path],
    spec: RunSpec,
    iteration: int | None,
    tell: Callable[[str], object],
) -> Beginning:
    saved = await trio.to_thread.run_sync(find_saved, logs, spec, iteration)
    found, log, name = saved.found, logs[-1], name_of(logs[-1])
    number = found.point.iteration
    when = f"as iteration {number} saved them" if number else "as they were before any iteration"
    when = "as it saved them" if spec.mode == "hold" else when
    if saved.ended and saved.ended.outcome.workspace:
        tell(f"What {name} could not save is only in {saved.ended.outcome.workspace}.")
    crashed = not saved.ended and not has_writer(log)
    if crashed and iteration is None and is_own(log, repository.root):
        if problem := await rescue_crashed(repository, log):
            tell(f"What {name} had made when it crashed could not be saved. {problem}")
        ref = saved_ref(spec.run_id, RESCUED)
        if head := await repository.resolve(f"{ref}^"):
            found = replace(found, state=Checkpoint(head, await repository.resolve(ref)))
            when = "as they were when it crashed"
    tell(f"Rebuilding the sandbox of {name}, with its files {when}.")
    return found


async def _request(
    repository: Repository, found: Beginning, how: Rebuilding
) -> tuple[Request, Place]:
    inherited = inherit(repository, found, how.trust, {}, how.with_flags, noun="shell")
    spec, config = inherited.spec, inherited.config
    if spec.sandbox.settings is None and not config.sandbox:
        raise UsageError("A log cannot restore a sandbox of your own; give one with --sandbox.")
    request = make_request(repository, {}, mode="hold", config=config)
    # A hook that fails may be the very thing that the user has come to look at.
    hooks = (msgspec.structs.replace(hook, optional=True) for hook in request.hooks if how.hooks)
    point = msgspec.structs.replace(
        found.point,
        baselines=await fetch_state(repository, found, "The work was saved at"),
        trusted=inherited.trusted,
        ignored=found.point.ignored if inherited.trusted else None,
        no_forge_token=descends_from_pull_request(spec.git, spec.forked_from),
    )
    git = spec.git
    base = (await find_commits(repository, [git.base])).get(git.base, found.state.head)
    await repository.check_branch_name(git.source_branch)
    heads = await repository.refs("refs/heads")
    target = git.target_branch if f"refs/heads/{git.target_branch}" in heads else None
    git = msgspec.structs.replace(
        git,
        strategy="branch",
        base=base,
        branch=git.source_branch,
        base_branch=None,
        target_branch=target,
    )
    request = replace(
        request,
        name=f"shell in {chain_of(spec.run_id)}",
        agents=request.agents if config.agent or config.agent_command else (),
        hooks=tuple(hooks),
        copy=tuple(path for path in request.copy if (repository.root / path).exists()),
        start=None if found.state == Checkpoint(git.base) else found.state,
        forked_from=point,
        warnings=inherited.warnings,
    )
    return request, Place(git=git)
