"""Start a new run from where an iteration of a recorded one began."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload

import msgspec
import trio

from sandreel.actors.catalog import builtin_agent
from sandreel.actors.errors import UsageError
from sandreel.actors.expander.template import keys_needed
from sandreel.actors.git.repository import Repository
from sandreel.api.forks.beginnings import Beginning, find_beginning
from sandreel.api.forks.inheriting import config_of, confinement, distrusted
from sandreel.api.launch.asyncio_bridge import also_under_asyncio
from sandreel.api.launch.execute import Ended, execute
from sandreel.api.launch.prepare import Place
from sandreel.api.maintenance.bundles import find_commits, read_bundle
from sandreel.api.result import Result, checked
from sandreel.api.settings import validation
from sandreel.api.settings.choices import Output, Shell
from sandreel.api.settings.config import Config, read_config
from sandreel.api.settings.copied_secrets import copied_secrets
from sandreel.api.settings.environment import read_secrets_again, secrets_gone
from sandreel.api.settings.forge_tokens import descends_from_pull_request
from sandreel.api.settings.options import RunOptions
from sandreel.api.settings.request import (
    Options,
    Request,
    find_repository,
    make_request,
    read_prompt,
    with_arguments,
)
from sandreel.api.settings.specs import settings_of
from sandreel.api.settings.strategies import Branch, Merge
from sandreel.events.secrets import Secrets
from sandreel.events.spec import PromptSpec, RunSpec
from sandreel.events.values import Checkpoint
from sandreel.replay.logs.archive import bundle_beside
from sandreel.replay.logs.finding import is_own, or_its_original, with_earlier
from sandreel.replay.lookup import resolve

T = TypeVar("T")
Run = str | PathLike[str]


@overload
async def fork(
    run: Run,
    /,
    *,
    iteration: int | None = None,
    trust: bool = False,
    output: Output[T],
    **options: Unpack[RunOptions],
) -> Result[T]: ...
@overload
async def fork(
    run: Run, /, *, iteration: int | None = None, trust: bool = False, **options: Unpack[RunOptions]
) -> Result[Any]: ...
@also_under_asyncio
async def fork(
    run: Run,
    /,
    *,
    iteration: int | None = None,
    trust: bool = False,
    output: Output[Any] | None = None,
    **options: Any,
) -> Result[Any]:
    """Run again from the commits and files with which an iteration began, by default the last.

    `options` change the recorded ones. Someone else's log gets none of your secrets, files or
    hooks, unless you `trust` it. Raises as `run` does.
    """
    if iteration is not None:
        validation.typed(iteration, int, "`iteration`")
    ended = await start_fork(fspath(run), iteration, trust, options, output)
    if ended.interrupted:
        raise KeyboardInterrupt
    return checked(Result.of(ended.outcome, ended.log, output))


async def start_fork(
    run: str,
    iteration: int | None,
    trust: bool,
    changes: Options,
    output: Output[Any] | None = None,
    with_flags: Callable[[Config], Config] = lambda config: config,
) -> Ended:
    changes = {key: value for key, value in changes.items() if value is not None}
    repository = await find_repository(changes)
    logs = with_earlier(resolve(run, Path(changes.get("cwd", ".")).absolute()))
    found = await trio.to_thread.run_sync(find_beginning, or_its_original(logs), iteration)
    inherited = inherit(repository, found, trust, changes, with_flags)
    spec, own, warnings = inherited.spec, inherited.own, list(inherited.warnings)
    request = _request(repository, spec, changes, output, inherited.config)
    if trust or own:
        _require_secrets(request, spec.nonce)
    if spec.output and spec.output.type_name and not output and request.output:
        warnings.append(f"The output is only checked to be JSON, not a {spec.output.type_name}.")
    if found.only_set_up and ("hooks" in changes or request.hooks != spec.hooks):
        # New hooks start from where the old ones did.
        point = msgspec.structs.replace(found.point, baselines=())
        found = replace(found, state=Checkpoint(spec.git.base), point=point)

    place = Place()
    branch = await _branch(repository, request, changes, place.run_id)
    baselines = await fetch_state(repository, found, f"Iteration {found.point.iteration} began at")
    ignored = found.point.ignored
    if ignored and not await find_commits(repository, [ignored.commit]):
        ignored = None
    point = msgspec.structs.replace(
        found.point,
        baselines=baselines,
        trusted=trust or own,
        ignored=ignored,
        no_forge_token=descends_from_pull_request(spec.git, spec.forked_from),
    )
    request = replace(
        request,
        strategy=Branch(branch, found.state.head),
        start=found.state if found.state.snapshot else None,
        forked_from=point,
        warnings=tuple(warnings),
        configured=spec.configured,  # So that a retry takes a check that is mended in config.toml.
    )
    same_agent = request.agents[0].traits.name == spec.agents[0].name
    if spec.continues and own and same_agent and found.point.iteration == 1:
        continues = msgspec.structs.replace(spec.continues, fork=True)
        request = replace(request, continues=continues, nonce=spec.nonce)
    target = spec.git.target_branch
    if f"refs/heads/{target}" in await repository.refs("refs/heads"):
        place = replace(place, target=target)
    return await execute(request, place)


@dataclass(frozen=True)
class Inherited:
    """A recorded run's settings: unmasked if its log is `trusted`, and else confined."""

    spec: RunSpec
    config: Config
    own: bool
    trusted: bool
    warnings: tuple[str, ...] = ()


def inherit(
    repository: Repository,
    found: Beginning,
    trust: bool,
    changes: Options,
    with_flags: Callable[[Config], Config],
    noun: str = "fork",
) -> Inherited:
    spec, root = found.spec, repository.root
    # A fork of a stranger's run is in the user's own log, but still has the stranger's words.
    own = is_own(found.log, root) and spec.trusted
    if trust or own:
        flagged = with_flags(msgspec.structs.replace(config_of(spec), env=None))
        env = {**(flagged.env or {}), **changes.get("env", {})}
        values = read_secrets_again(root, _masked_in(spec, spec.nonce), env, required=False)
        values |= copied_secrets(root, spec.copy, spec.plain_env)
        spec = Secrets(values, spec.nonce).unmask_value(spec)
        return Inherited(spec, with_flags(config_of(spec)), own, trusted=True)
    spec, left_out = distrusted(spec)
    config = config_of(spec).under(confinement(read_config(root)))
    warning = (
        f"The run comes from outside this checkout, so the {noun} gets only the secrets that you "
        f"name, and not the log's {', '.join(left_out)}. With --trust it gets all."
    )
    return Inherited(spec, with_flags(config), own, trusted=False, warnings=(warning,))


def _request(
    repository: Repository,
    spec: RunSpec,
    changes: Options,
    output: Output[Any] | None,
    config: Config,
) -> Request:
    if not spec.agents or not (config.agent or config.agent_command or "agent" in changes):
        raise UsageError("A log cannot restore an agent of your own; give one, as with --agent.")
    if spec.sandbox.settings is None and not (config.sandbox or "sandbox" in changes):
        raise UsageError("A log cannot restore a sandbox of your own; give one.")
    prompt = _prompt(spec.prompt, changes, spec.rules.limits.prompt_file)
    texts = (prompt.text, *filter(None, prompt.args.values()))
    if not output and (wanted := spec.output) and any(f"<{wanted.tag}>" in text for text in texts):
        output = Output(wanted.tag, Any if wanted.type_name else None, wanted.max_retries)
    given = {"name": spec.name, **changes}
    request = make_request(repository, given, output, config=config, prompt=prompt)
    if spec.only_lands and request.agents[0] == builtin_agent(spec.agents[0]):
        request = replace(request, only_lands=True)
    if config.fallback or "supervision" in changes:
        return request
    try:
        fallback = filter(None, map(builtin_agent, spec.agents[1:]))
        return replace(request, agents=(request.agents[0], *fallback))
    except msgspec.ValidationError as error:
        raise UsageError(f"The log's fallback cannot be used ({error}); give another.") from None


def _prompt(recorded: PromptSpec, changes: Options, limit: int) -> PromptSpec:
    args = {
        key: Shell(value) if value is not None and key in recorded.shell_args else value
        for key, value in recorded.args.items()
    }
    if "prompt" in changes or "prompt_file" in changes:
        prompt = read_prompt({**changes, "prompt_args": None}, limit)
        needed = keys_needed(prompt.text) if prompt.file else ()
        args = {key: value for key, value in args.items() if key in needed}
    elif recorded.text.strip():
        prompt = PromptSpec(text=recorded.text, file=recorded.file)
    else:
        raise UsageError("That run had no prompt; give the fork one.")
    if changes.get("prompt_args") and not prompt.file:
        raise UsageError("A prompt given as text is sent as it is; for arguments, use a file.")
    return with_arguments(prompt, {**args, **changes.get("prompt_args", {})})


def _masked_in(value: object, nonce: str) -> list[str]:
    text = msgspec.json.encode(value).decode()
    return sorted(set(re.findall(rf"\[secret:(\w++)[\w.%-]*+:{re.escape(nonce)}[]:]", text)))


def _require_secrets(request: Request, nonce: str) -> None:
    """Only those that the fork still uses: another agent needs none of the old one's."""
    parts = [settings_of(part) for part in (*request.agents, request.sandbox)]
    used = (parts, request.env, request.prompt, request.hooks, request.rules)
    if missing := _masked_in(used, nonce):
        raise secrets_gone(missing)


async def _branch(repository: Repository, request: Request, changes: Options, run_id: str) -> str:
    strategy = request.strategy
    if isinstance(strategy, Branch) and strategy.base is None:
        await repository.check_branch_name(strategy.name)
        if await repository.tip(strategy.name):
            raise UsageError(f"The branch {strategy.name} exists; give the fork a new one.")
        return strategy.name
    if "strategy" in changes or strategy != Merge():
        raise UsageError("A fork works on a new branch of its own; give only its name, or nothing.")
    return f"sandreel/fork-{run_id}"


async def fetch_state(repository: Repository, found: Beginning, subject: str) -> tuple[str, ...]:
    """See that the repository has the state. Returns those of the baselines that it has too."""
    needed = [found.state.head, found.state.snapshot or found.state.head]

    async def lacking() -> list[str]:
        there = await find_commits(repository, needed)
        return [commit for commit in needed if there.get(commit) != commit]

    if await lacking() and (bundle := bundle_beside(found.log)):
        await read_bundle(repository, bundle)
    if gone := await lacking():
        remedy = (
            "it has been pruned, so try another iteration"
            if is_own(found.log, repository.root)
            else "ask for an archive made with `sandreel export --commits`"
        )
        raise UsageError(
            f"{subject} the commit {gone[0][:10]}, which is not in this repository; {remedy}."
        )
    return tuple((await find_commits(repository, found.point.baselines)).values())
