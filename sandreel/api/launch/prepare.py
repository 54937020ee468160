"""Turn a request into a job. Whatever can be refused is refused here, before there is a log."""

import os
import secrets as random
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import msgspec
import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.expander.machine import template_of
from sandreel.actors.folders import RUNS, new_id, runs_folder
from sandreel.actors.forge.api import ForgeFault
from sandreel.actors.git.host_scripts import changed_by_agents
from sandreel.actors.git.locks import claim
from sandreel.actors.git.pins import saved_ref
from sandreel.actors.git.repository import Repository
from sandreel.actors.job import Job, programs_of
from sandreel.actors.queue.shell import QueueLink
from sandreel.actors.runtime import Observer
from sandreel.actors.sandbox.backends import catalog
from sandreel.actors.work_folders import usable_place
from sandreel.api.fleets.scripts import refuse_if_only_unheeded, refuse_if_replaying
from sandreel.api.launch.gateway import host_network, settle, to_the_record, with_learning
from sandreel.api.launch.identity import this_user
from sandreel.api.launch.queueing import queue_spec
from sandreel.api.launch.watchers import remember_secrets
from sandreel.api.settings.config import read_config
from sandreel.api.settings.copied_secrets import copied_secrets
from sandreel.api.settings.environment import gather, require_credentials
from sandreel.api.settings.forge_tokens import (
    TOKENS,
    descends_from_pull_request,
    host_tokens,
    without_tokens,
)
from sandreel.api.settings.request import Request
from sandreel.api.settings.specs import agent_spec, check_measurable, check_sandbox, sandbox_spec
from sandreel.api.settings.strategies import Start, commit_of
from sandreel.events.credentials import secret_variables
from sandreel.events.life import FleetBudgetNoticed
from sandreel.events.outcome import Handover
from sandreel.events.secrets import Secrets
from sandreel.events.spec import (
    Budget,
    GitSpec,
    Parent,
    RunSpec,
    chain_of,
)
from sandreel.replay.auditing.policy import load_policy

MOST_EXPRESSIONS = 200
MOST_COPIED = 1000
UNCOMMITTED = "Your uncommitted changes are not in the workspace; commit those the agent needs."


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where a run stands among others."""

    run_id: str = field(default_factory=new_id)
    owner: str | None = None
    target: str | None = None
    """The branch that was checked out when its fleet began."""
    fleet_budget: Budget = field(default_factory=Budget)
    fleet_allowance: Callable[[], FleetBudgetNoticed] = FleetBudgetNoticed
    lender: Job | None = None
    """The warm sandbox that it borrows."""
    landed: tuple[str, ...] = ()
    """The commits that earlier runs have landed from it."""
    landed_heads: tuple[str, ...] = ()
    handover: Handover | None = None
    """The state in which the last run left it, if it is remote."""
    afresh: bool = False
    """It starts where a new run would, and not where its parent did."""
    may_start_afresh: bool = False
    """It is a retry that first tries to land its parent's work."""
    parent: Parent | None = None
    earlier: RunSpec | None = None
    """The parent's spec, masked."""
    observers: tuple[Observer, ...] = ()
    git: GitSpec | None = None
    """For a re-run, or a sandbox rebuilt for a shell: it has no strategy, and claims no branch."""
    host_commands: tuple[str, ...] = ()
    """Those of its fleet's tracker."""
    adapt: Callable[[Request], Request] | None = None
    """Gives the run its task, with what that task's earlier runs have left for it."""
    queue: QueueLink | None = None


@asynccontextmanager
async def prepared(request: Request, place: Place) -> AsyncIterator[Job]:
    """The job, with its claim on a branch or on the checkout."""
    refuse_if_replaying()
    refuse_if_only_unheeded()
    request = place.adapt(request) if place.adapt else request
    if request.task and place.earlier and not place.afresh:
        request = replace(request, start=place.earlier.start)
    repository, strategy = request.repository, request.strategy
    with ExitStack() as claims:
        if (branch := strategy.own_branch) is not None and not place.lender:
            await check_branch(repository, branch)
            claims.enter_context(claim(repository, f"branch:{branch}", f"the branch {branch}"))
        elif strategy.in_place and not place.lender:
            claims.enter_context(claim(repository, f"in-place:{repository.root}", "this checkout"))
        yield await make_job(request, place)


async def check_branch(repository: Repository, name: str) -> None:
    await repository.check_branch_name(name)
    if checkout := await repository.checked_out_at(name):
        raise UsageError(
            f"The branch {name} is checked out in {checkout}; "
            "name another, or leave the branch out to land on the checked-out one."
        )


async def make_job(request: Request, place: Place) -> Job:
    repository, agents, lender = request.repository, request.agents, place.lender
    warnings = list(request.warnings)
    protected = load_policy(repository.root).protected_paths
    if lender:
        git, copied, person = lender.spec.git, lender.spec.copied, lender.spec.started_by
    else:
        if not os.access(repository.common_dir / "refs", os.W_OK):
            raise UsageError(
                f"You may not write to {repository.common_dir}; work in your own clone."
            )
        usable_place(repository.root)
        await repository.identity("COMMITTER")
        person = this_user(await repository.identity("AUTHOR"))
        git = place.git or await _git_spec(request, place)
        if request.only_lands and git.pull_request and git.ahead:
            raise UsageError(f"There is no branch {git.branch} to land; name one that exists.")
        copied = await _copied(repository, request.copy)
        is_new = not (place.parent or request.forked_from)
        if git.branch and is_new and not git.pull_request and await repository.has_uncommitted():
            warnings.append(UNCOMMITTED)
    if request.prompt.file:
        template = template_of(request.prompt, git)
        if len(template.expressions) > MOST_EXPRESSIONS:
            raise UsageError(
                f"The prompt has {len(template.expressions)} expressions, which would all run at "
                f"once; join them into at most {MOST_EXPRESSIONS}."
            )
        warnings += (f"The prompt does not use the argument {key}." for key in template.unused)
        warnings += template.warnings
    for budget in (request.rules.budget, place.fleet_budget):
        if request.mode == "run":
            await check_measurable(request, budget)
        elif request.mode == "interactive" and (budget.usd or budget.tokens):
            warnings.append("An interface reports no usage, so the budget does not apply to it.")

    sandbox = lender.sandbox if lender else request.sandbox
    programs = programs_of(agents)
    sandbox = sandbox or await catalog.choose_sandbox(repository.root, programs)
    await check_sandbox(request, sandbox, programs)
    gets_secrets = request.trusted and not request.rerun
    environment = gather(
        repository.root, agents, sandbox, request.env, request.plain_env, gets_secrets
    )
    if uses_forge := _uses_forge(request, git):
        given = [request.env, sandbox.env, *(agent.env for agent in agents)]
        environment, withheld = without_tokens(environment, given)
        warnings += withheld
    if sandbox.isolated and not place.git:
        require_credentials(agents, environment, request.trusted)
    gateway = settle(agents, sandbox, environment, request.allow_hosts)
    nonce = place.earlier.nonce if place.earlier else request.nonce or random.token_hex(4)
    secrets = Secrets(environment.secrets, nonce)
    secrets.learn(copied_secrets(repository.root, request.copy, request.plain_env))
    secrets.learn(secret_variables(host_network(sandbox), dotenv={}, credentials=(), plain=()))
    if uses_forge:
        secrets.learn(secret_variables(host_tokens(), dotenv={}, credentials=TOKENS, plain=()))
    if any(hook.where == "host" for hook in request.hooks):  # They have the host's variables.
        secrets.learn(
            secret_variables(os.environ, dotenv={}, credentials=(), plain=request.plain_env)
        )
    if lender:  # What one run in a warm sandbox was given may still be there for the next.
        lender.secrets.learn(secrets.values)
        secrets.learn(lender.secrets.values)
    remember_secrets(secrets.values)
    if place.earlier and not lender and not place.afresh:
        git = secrets.unmask_value(place.earlier.git)
    elif request.forked_from and not (place.parent or place.git):
        git = await _plant_fork(request, git, place.run_id)
    on_host = [hook.command for hook in request.hooks if hook.where == "host" and not lender]
    changed = await changed_by_agents(repository, git, on_host, is_fork=bool(request.forked_from))

    spec = RunSpec(
        run_id=place.run_id,
        name=request.name,
        owner=place.owner,
        mode=request.mode,
        borrowed=lender is not None,
        repository=str(repository.root),
        agents=tuple(
            agent_spec(agent, {**environment.common, **own})
            for agent, own in zip(agents, environment.per_agent, strict=True)
        ),
        sandbox=sandbox_spec(sandbox, repository.root),
        git=git,
        prompt=request.prompt,
        rules=msgspec.structs.replace(request.rules, protected_paths=protected),
        output=request.output.spec if request.output else None,
        hooks=request.hooks,
        copy=request.copy,
        copied=copied,
        collect=request.collect,
        env=request.env,
        plain_env=request.plain_env,
        secrets=tuple(sorted(environment.secrets)),
        nonce=nonce,
        warnings=tuple(warnings),
        start=request.start,
        landed=place.landed,
        landed_heads=place.landed_heads,
        handover=place.handover,
        continues=request.continues,
        parent=place.parent,
        forked_from=request.forked_from,
        only_lands=request.only_lands,
        task=request.task,
        started_by=person,
        host_commands=place.host_commands,
        changed_host_scripts=changed,
        configured=request.configured,
        gateway=to_the_record(gateway.spec) if request.rerun else gateway.spec,
        rerun=request.rerun,
        queue=queue_spec(place.queue, request, sandbox, environment.common),
    )
    return Job(
        spec=await with_learning(spec, repository, request.trusted),
        repository=repository,
        agents=agents,
        sandbox=sandbox,
        programs=programs,
        secrets=secrets,
        env=gateway.common,
        agent_env=gateway.per_agent,
        host_env=environment.common,
        routes=gateway.routes,
        script=request.script,
        validate=request.output.validate if request.output else str,
        fleet_allowance=place.fleet_allowance,
        queue=place.queue,
    )


def _uses_forge(request: Request, git: GitSpec) -> bool:
    """In a project that works by pull request, that goes for a run on a local branch too."""
    if descends_from_pull_request(git, request.forked_from):
        return True
    with suppress(UsageError):  # A fleet that is under way outlives a slip in an edit of the file.
        return bool(read_config(request.repository.root).pull_request)
    return False


async def _plant_fork(request: Request, git: GitSpec, run_id: str) -> GitSpec:
    """With its branch made now, a fork does not count its parent's commits as its own."""
    assert request.forked_from
    updates = [f"create refs/heads/{git.branch} {git.base}"]
    # The fork must outlive its parent's refs, and an archive brings none.
    kept = {f"baseline-{n}": oid for n, oid in enumerate(request.forked_from.baselines, 1)}
    if request.start and request.start.snapshot:
        kept["fork"] = request.start.snapshot
    updates += (f"create {saved_ref(run_id, label)} {oid}" for label, oid in kept.items())
    await request.repository.update_refs(updates)
    return msgspec.structs.replace(git, ahead=False)


async def _git_spec(request: Request, place: Place) -> GitSpec:
    if place.earlier and not place.afresh:
        return place.earlier.git
    repository, strategy = request.repository, request.strategy
    target, here = await repository.head()
    if not strategy.in_place and place.target and place.target != target:
        target, here = place.target, None
    here = here or await commit_of(repository, f"refs/heads/{target}" if target else "HEAD")
    start = Start(repository, target, here, f"sandreel/{chain_of(place.run_id)}")
    policy = request.rules.restarts
    # In a fleet, a forge's bad minute would else fail every run that waits.
    for tries in range(policy.max_restarts if place.owner else 0):
        try:
            return await strategy.git_spec(start)
        except ForgeFault as fault:
            if not fault.transient or (fault.retry_after or 0) > policy.max_quota_wait:
                raise
            await trio.sleep(max(policy.wait_after(tries), fault.retry_after or 0))
    return await strategy.git_spec(start)


async def _copied(repository: Repository, paths: tuple[str, ...]) -> tuple[str, ...]:
    """A folder that git does not ignore stands for its files: what the agent adds there is work."""
    copied: list[str] = []
    for path in paths:
        source = repository.root / path
        if not source.exists():
            raise UsageError(f"`copy` names {path}, which does not exist in {repository.root}.")
        real = source.resolve()
        runs = repository.root / RUNS
        logs = runs_folder(repository.root)
        if real.is_relative_to(logs) or any(one.is_relative_to(real) for one in (runs, logs)):
            raise UsageError(f"`copy` names {path}, which holds Sandreel's logs; name less.")
        if not real.is_relative_to(repository.root) or real.is_relative_to(repository.git_dir):
            raise UsageError(f"`copy` names {path}, a symlink to {real}; put a real copy there.")
        tracked = (await repository.run("--literal-pathspecs", "ls-files", "-z", "--", path)).fields
        if path in tracked:
            raise UsageError(f"`copy` names {path}, which git tracks; name untracked files.")
        others = ("--literal-pathspecs", "ls-files", "-z", "--others", "--exclude-standard")
        files = (await repository.run(*others, "--", path)).fields
        if len(files) > MOST_COPIED:
            raise UsageError(
                f"`copy` names {path}, with over {MOST_COPIED} files; have git ignore it."
            )
        copied += files or ([] if tracked else [path])
    return tuple(copied)
