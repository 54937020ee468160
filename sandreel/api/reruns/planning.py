"""Turn a run's logs into the request for its re-run. All that can be refused is refused here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from dataclasses import replace as replaced
from functools import partial
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace

from sandreel.actors.catalog import builtin_agent
from sandreel.actors.errors import UsageError
from sandreel.actors.folders import runs_folder
from sandreel.actors.gateway import hosts
from sandreel.actors.gateway.playback.commits import Commits
from sandreel.actors.gateway.playback.player import Script
from sandreel.actors.git.repository import Repository
from sandreel.actors.sandbox.protocol import WORKDIR
from sandreel.actors.sandbox.shell import CONVERSATION
from sandreel.api.forks.inheriting import config_of, confinement, distrusted
from sandreel.api.launch.gateway import network_of
from sandreel.api.launch.prepare import Place
from sandreel.api.maintenance.bundles import find_commits, read_bundle
from sandreel.api.reruns.confinement import Confinement
from sandreel.api.settings.config import Config, read_config
from sandreel.api.settings.request import Options, Request, make_request
from sandreel.api.settings.strategies import Merge
from sandreel.api.shells.live import enter
from sandreel.events.rerun import Ending, RecordedCheck, RecordedStart, RerunSpec, TurnAt
from sandreel.events.spec import Budget, Continuation, GitSpec, Prices, PromptSpec, RunSpec
from sandreel.events.writer import has_writer
from sandreel.replay.logs.archive import bundle_beside
from sandreel.replay.logs.finding import is_own, name_of, opening_of
from sandreel.replay.rerunning.original import Original, Start, read_original
from sandreel.replay.wording import count

FIXED = ("prompt", "prompt_file", "prompt_args", "strategy", "max_iterations", "supervision")
"""The recorded answers were given to these, so a re-run cannot change them."""


@dataclass(frozen=True, kw_only=True)
class Wanted:
    iteration: int | None = None
    until: int | None = None
    trust: bool = False
    shell: bool = False
    tell: Callable[[str], object] = id
    changes: Options = field(default_factory=dict)
    with_flags: Callable[[Config], Config] = lambda config: config


async def plan(repository: Repository, logs: list[Path], wanted: Wanted) -> tuple[Request, Place]:
    name, root = name_of(logs[-1]), repository.root
    _refuse_unfit(name, logs[-1])
    original = await trio.to_thread.run_sync(read_original, logs)
    spec, chosen = original.spec, _chosen(name, original, wanted.iteration)
    until = _until(name, chosen, wanted.until)
    own = is_own(logs[-1], root) and spec.trusted
    trusted = own or wanted.trust
    request = _request(repository, spec, wanted, trusted)
    there = await _fetch(repository, logs[-1], original, chosen)
    if _lacks_only_host_hooks(spec, request) and original.set_up.snapshot in there:
        # It begins from the files that they had made, and their absence today removes nothing.
        original.set_up, chosen[0].only_set_up = Ending(), False
    starts = _starts(original, chosen, there, new_check=request.rules.check != spec.rules.check)
    if own and starts[0].continues == -1:
        request = replaced(request, continues=_conversation(root, spec))
    rerun = RerunSpec(
        run_id=spec.run_id,
        hash=original.hash,
        starts=starts,
        source="stream" if any(start.from_stream for start in chosen) else "gateway",
        set_up=original.set_up if original.set_up.snapshot in there else Ending(),
        failure=original.failure,
        until=until,
        shell=wanted.shell,
        trusted=trusted,
        set_up_hosts=hosts.checked(read_config(root).allow_hosts or ())
        + ((*spec.gateway.allow_hosts, *spec.gateway.learned) if trusted else ()),
    )
    ends = there.intersection(one for s in starts for one in (s.ending.head, s.ending.snapshot))
    script = Script(
        exchanges=[start.exchanges for start in chosen],
        tips=[start.tip if start.tip in there else None for start in chosen],
        workspace=original.workspace or WORKDIR if spec.sandbox.name == "none" else WORKDIR,
        commits=await Commits.read(repository, ends, spec.git.base),
        enter=partial(_enter, wanted.tell),
    )
    git = await _nowhere(repository, spec.git)
    return replaced(request, rerun=rerun, script=script), Place(git=git)


def _lacks_only_host_hooks(spec: RunSpec, request: Request) -> bool:
    others = tuple(hook for hook in spec.hooks if hook.where != "host")
    return request.hooks == others != spec.hooks


async def _enter(tell: Callable[[str], object], log: Path) -> None:
    tell("All that the agent started is held as it is. The re-run ends when you leave the shell.")
    await enter(log)


async def _nowhere(repository: Repository, git: GitSpec) -> GitSpec:
    """The original's commit and branch names, and no branch to land on."""
    for name in filter(None, (git.source_branch, git.target_branch)):
        await repository.check_branch_name(name)
    return GitSpec(
        strategy="merge",
        base=git.base,
        branch=None,
        ahead=False,
        source_branch=git.source_branch,
        target_branch=git.target_branch,
    )


def _conversation(root: Path, spec: RunSpec) -> Continuation | None:
    """That of an earlier run, with which the original began."""
    found, kept = spec.continues, spec.task.conversation if spec.task else None
    if kept and not found:
        found = Continuation(run_id=kept.run_id, conversation=kept.state, fork=False)
    return found if found and (runs_folder(root) / found.run_id / CONVERSATION).exists() else None


def _refuse_unfit(name: str, log: Path) -> None:
    spec = opening_of(log).spec
    assert isinstance(spec, RunSpec)
    if has_writer(log):
        raise UsageError(f"{name} is still running; wait for it, or run `sandreel stop {name}`.")
    if spec.rerun:
        raise UsageError(f"{name} is itself a re-run; give its original, {spec.rerun.run_id}.")
    if spec.mode == "interactive":
        raise UsageError(f"{name} was interactive, and what you typed is not in its record.")
    if spec.only_lands:
        raise UsageError(f"{name} only landed a branch, and had no agent to re-run.")


def _chosen(name: str, original: Original, iteration: int | None) -> list[Start]:
    starts = original.starts
    if not starts:
        raise UsageError(f"{name} ended before its agent started; `sandreel fork {name}` tries it.")
    numbers = [start.recorded.iteration for start in starts]
    if iteration is not None and iteration not in numbers:
        low, high = min(numbers), max(numbers)
        choice = f"from {low} to {high}" if high > low else str(low)
        raise UsageError(f"{name} has no iteration {iteration}; give --iteration {choice}.")
    chosen = starts[numbers.index(iteration) :] if iteration is not None else starts
    for start in chosen:
        if start.problem:
            raise UsageError(
                f"{name} cannot be re-run: in iteration {start.recorded.iteration}, "
                f"{start.problem}. `sandreel fork {name}` runs it again with the model."
            )
    return chosen


def _until(name: str, chosen: list[Start], turn: int | None) -> TurnAt | None:
    if turn is None:
        return None
    iteration = chosen[0].recorded.iteration
    turns = sum(one.recorded.turns for one in chosen if one.recorded.iteration == iteration)
    # One past the last is where an agent hung, or was stopped.
    if not 1 <= turn <= turns + 1:
        raise UsageError(
            f"Iteration {iteration} of {name} has {count(turns, 'turn')}, so there is no "
            f"turn {turn} to stop before."
        )
    return TurnAt(iteration, turn)


def _request(repository: Repository, logged: RunSpec, wanted: Wanted, trusted: bool) -> Request:
    root, changes, warnings = repository.root, wanted.changes, []
    confined, spec = Confinement(root), logged
    if trusted:
        recorded = config_of(spec)
    else:
        spec, left_out = distrusted(spec)
        recorded = config_of(spec).under(confinement(read_config(root)))
        warnings.append(
            "The run comes from outside this checkout, so the re-run does not get the log's "
            f"{', '.join(left_out)}. With --trust it is re-run as your own would be."
        )
    base = confined.config(recorded, logged, trusted)
    base = base if wanted.trust else confined.without_host_hooks(base)
    config = wanted.with_flags(base)
    _refuse_changes(changes, base, config)
    try:
        agents = list(map(builtin_agent, spec.agents))
    except msgspec.ValidationError as error:
        raise UsageError(f"The log's agent cannot be used: {error}.") from None
    given = {
        "name": f"re-run of {spec.name or spec.run_id}",
        **changes,
        "agent": changes.get("agent") or agents[0],
    }
    if config.agent_options != base.agent_options:
        given["agent"] = config.make_agent()
    if given["agent"] is None:
        raise UsageError("Only a built-in agent can be re-run.")
    prompt = PromptSpec(text=spec.prompt.text)
    request = make_request(repository, given, config=config, prompt=prompt)
    if request.agents[0].traits.name != spec.agents[0].name:
        raise UsageError(f"The record holds answers for {spec.agents[0].name}, and no other agent.")
    if request.sandbox and not (request.sandbox.isolated and network_of(request.sandbox) != "own"):
        raise UsageError("A re-run needs one of the built-in, isolated sandboxes; give one.")
    each = enumerate((request.agents[0], *agents[1:]))
    agents_again = tuple(confined.agent(agent, number, logged) for number, agent in each)
    if withheld := [what for what in confined.left_out if what not in request.env]:
        warnings.append(f"Unless you give it again, the re-run goes without {'; '.join(withheld)}.")
    if logged.sandbox.name == "none" or logged.sandbox.settings is None:
        warnings.append("The original had no built-in sandbox, so the programs here may differ.")
    budget = Budget(seconds=request.rules.budget.seconds)
    return replaced(
        request,
        agents=agents_again,
        rules=replace(request.rules, budget=budget, prices=Prices(input=0, output=0)),
        nonce=spec.nonce if trusted else None,
        warnings=tuple(warnings),
    )


def _refuse_changes(changes: Options, base: Config, config: Config) -> None:
    keys = ("agent", "model", "agent_command", "max_iterations", "fallback")
    changed = [key for key in keys if config.given.get(key) != base.given.get(key)]
    changed += [key for key in FIXED if changes.get(key)]
    if config.make_strategy() not in (None, Merge()) or "strategy" in changed:
        raise UsageError("A re-run lands nothing, so it takes no branch or strategy.")
    if changed:
        raise UsageError(
            f"A re-run serves the answers as they were recorded, so it cannot change "
            f"`{changed[0]}`; `sandreel fork` can."
        )


async def _fetch(
    repository: Repository, log: Path, original: Original, chosen: list[Start]
) -> set[str]:
    """See that the repository has each starting point. Returns all named commits that it has."""
    needed, useful = [original.spec.git.base], [original.set_up.snapshot]
    for start in chosen:
        recorded, check = start.recorded, start.recorded.check or RecordedCheck()
        if recorded.state and not start.only_set_up:
            needed += filter(None, (recorded.state.head, recorded.state.snapshot))
        useful += (
            start.tip,
            recorded.ending.head,
            recorded.ending.snapshot,
            check.commit,
            check.tip,
        )
        useful.append(recorded.ignored.commit if recorded.ignored else None)
    named = [*needed, *filter(None, useful)]

    async def found() -> set[str]:
        commits = await find_commits(repository, named)
        return {name for name, commit in commits.items() if name == commit}

    there = await found()
    if not there.issuperset(named) and (bundle := bundle_beside(log)):
        await read_bundle(repository, bundle)
        there = await found()
    if gone := [commit for commit in needed if commit not in there]:
        remedy = (
            "it has been pruned"
            if is_own(log, repository.root)
            else "ask for an archive made with `sandreel export --commits`"
        )
        raise UsageError(
            f"{name_of(log)} worked from the commit {gone[0][:10]}, which is not in this "
            f"repository; {remedy}."
        )
    return there


def _starts(
    original: Original, chosen: list[Start], there: set[str], new_check: bool
) -> tuple[RecordedStart, ...]:
    skipped, starts = len(original.starts) - len(chosen), []
    for one in chosen:
        start, check = one.recorded, one.recorded.check
        if check and not there.issuperset(filter(None, (check.commit, check.tip))):
            check = RecordedCheck(final=check.final)
        if new_check and one is chosen[-1]:
            check = check or RecordedCheck(final=True)
        continues = start.continues
        if continues is not None and continues >= 0:
            continues = continues - skipped if continues >= skipped else None
        # The workspace keeps its ignored files from then on.
        ignored = start.ignored if one is chosen[0] else None
        changes = {
            "state": None if one.only_set_up else start.state,
            "ignored": ignored if ignored and ignored.commit in there else None,
        }
        starts.append(replace(start, check=check, continues=continues, **changes))
    return tuple(starts)
