"""Go on with a run from its log, in a new log that names the old one."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import trio

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.catalog import builtin_agent
from sandreel.actors.errors import UsageError
from sandreel.actors.folders import runs_folder
from sandreel.actors.gateway import hosts
from sandreel.actors.git.repository import Repository
from sandreel.actors.inbox import Inbox
from sandreel.actors.sandbox.backends.catalog import BuiltinSandbox
from sandreel.actors.work_folders import drop_dead_links, existing_work_folder
from sandreel.api.launch.execute import Ended, execute, with_last_hash
from sandreel.api.launch.overrides import MENDABLE, edits_since, mendable
from sandreel.api.launch.prepare import Place
from sandreel.api.launch.resume_point import afresh_after, progress_to_resume
from sandreel.api.settings.choices import Output
from sandreel.api.settings.config import Config, read_config
from sandreel.api.settings.copied_secrets import copied_secrets
from sandreel.api.settings.environment import read_secrets_again
from sandreel.api.settings.request import Request, make_request
from sandreel.api.settings.strategies import STRATEGIES
from sandreel.api.settings.validation import check_rules
from sandreel.events.life import IterationStarted
from sandreel.events.outcome import merged
from sandreel.events.reader import LogReader
from sandreel.events.secrets import Secrets
from sandreel.events.spec import Parent, RunSpec, chain_of
from sandreel.events.tally import Tally
from sandreel.events.writer import has_writer
from sandreel.replay.logs.finding import chain, next_id

_NOT_THE_WORKS_FAULT = ("hook", "sandbox", "budget", "log", "internal")
"""A new agent would meet these too, so none is paid."""
_CHECK_CANNOT_RUN = ("setup", "hook", "program")


def refuse_if_running(log: Path) -> None:
    if has_writer(log):
        name = chain_of(log.parent.name)
        raise UsageError(f"{name} is still running; wait for it, or run `sandreel stop {name}`.")


def has_been_told(root: Path, tally: Tally) -> bool:
    """Whether a message waits for this run's agent."""
    spec = tally.spec
    to = spec.recipient
    waiting = Inbox(runs_folder(root)).waiting([to]).get(to, [])
    messages = merged(tally.progress.messages, waiting)
    return not spec.only_lands and any(not message.delivered for message in messages)


async def take_up(
    root: Path, logs: list[Path], place: Place, retry: bool = False, *, listens: bool = True
) -> Ended | Place:
    """The recorded end of a finished run, or else the place of the run that goes on with it.

    With `retry`, a run that failed goes on with the work that it has paid for. If it has none, it
    starts afresh, and takes over only what it has spent. If it `listens`, a run that failed and
    has been told something since goes on with that.
    """
    refuse_if_running(logs[-1])
    for log in logs:
        drop_dead_links(root, log.parent.name)
    reader = LogReader(logs[-1])
    tally = await trio.to_thread.run_sync(Tally.read, reader)
    if tally.spec.rerun:
        name = tally.spec.run_id
        raise UsageError(f"{name} is a re-run; to start it again, run `sandreel rerun {name}`.")
    resumed = progress_to_resume(tally, retry, listens and has_been_told(root, tally))
    if resumed is None:
        assert tally.outcome
        return Ended(tally.outcome, logs[-1], reader.hash, tally.spec.nonce)
    progress, afresh = resumed
    names = [log.parent.name for log in logs]
    parent = Parent(
        run_id=names[-1],
        hash=reader.hash,
        progress=progress,
        workspaces=tuple(name for name in names if existing_work_folder(root, name)),
    )
    failed = tally.outcome is not None and tally.outcome.status == "failed"
    return replace(
        place,
        run_id=next_id(logs),
        parent=parent,
        earlier=tally.spec,
        afresh=afresh,
        may_start_afresh=retry and failed and not afresh,
    )


async def go_on(root: Path, place: Place, start: Callable[[Place], Awaitable[Ended]]) -> Ended:
    """Start a run. If it is a retry whose old work is refused again, another starts afresh."""
    ended = await start(place)
    if not (place.may_start_afresh and _needs_new_work(place, ended)):
        return ended
    again = await take_up(root, chain(runs_folder(root), place.run_id), place, retry=True)
    assert isinstance(again, Place)
    assert again.parent
    progress = afresh_after(ended.outcome, ended.outcome.messages)
    parent = msgspec.structs.replace(again.parent, progress=progress)
    return await start(replace(again, parent=parent, afresh=True, may_start_afresh=False))


def _needs_new_work(place: Place, ended: Ended) -> bool:
    assert place.earlier
    outcome = ended.outcome
    if outcome.status != "failed" or not outcome.error or ended.interrupted:
        return False
    if outcome.error.of_publishing:
        return False
    if place.earlier.mode == "interactive" or outcome.error.kind in _NOT_THE_WORKS_FAULT:
        return False
    if outcome.error.final and outcome.error.data.get("reason") in _CHECK_CANNOT_RUN:
        return False
    return not any(isinstance(r.event, IterationStarted) for r in LogReader(ended.log))


async def resume_run(
    repository: Repository, logs: list[Path], changes: Config, retry: bool
) -> Ended:
    """`changes` are the secrets, check and budget that the command was given."""
    env = changes.env or {}
    place = await take_up(repository.root, logs, Place(), retry)
    if isinstance(place, Ended):
        return await with_last_hash(place)  # A crash may have come just before that.
    assert place.parent
    spec = place.earlier
    assert spec
    if spec.owner or spec.mode == "hold":
        raise UsageError(
            f"{chain_of(spec.run_id)} was part of a script: resume its fleet, if it had one. "
            "`sandreel gc` saves the work of a crashed sandbox under a ref."
        )
    so_far = place.parent.progress
    # Once the user has left the interface, only the landing remains.
    if spec.mode == "interactive" and not (so_far.pending or so_far.unsaved or so_far.iterations):
        where = f"it is under {so_far.saved_ref}" if so_far.saved_ref else "`sandreel gc` saves it"
        raise UsageError(f"An interactive session cannot be resumed. If it left work, {where}.")
    values = read_secrets_again(repository.root, spec.secrets, env)
    if spec.forked_from and not spec.forked_from.trusted:  # The rest of `.env` is not for it.
        values = {name: value for name, value in values.items() if name in spec.secrets}
    values |= copied_secrets(repository.root, spec.copy, spec.plain_env)
    spec = Secrets(values, spec.nonce).unmask_value(spec)
    request, place = _request_of(repository, spec), replace(place, target=spec.git.target_branch)
    request = replace(request, env={**request.env, **env}, configured=spec.configured)
    # A refused host is the usual reason to add one, so those that are allowed now count too.
    allowed = (*spec.gateway.allow_hosts, *(read_config(repository.root).allow_hosts or ()))
    request = replace(request, allow_hosts=hosts.checked((*allowed, *(changes.allow_hosts or ()))))
    if retry:
        config = read_config(repository.root)
        changes = edits_since(spec.configured, config).under(changes)
        request = replace(request, configured=mendable(config))
    given = changes.given
    larger = {
        unit: given[name] for unit in ("usd", "tokens") if (name := f"budget_{unit}") in given
    }
    budget = msgspec.structs.replace(request.rules.budget, **larger)
    request = replace(request, rules=msgspec.structs.replace(request.rules, budget=budget))
    check_rules(request.rules)
    return await go_on(repository.root, place, partial(execute, _mended(request, changes)))


def _mended(request: Request, changes: Config) -> Request:
    given = {name: changes.given[name] for name in MENDABLE if name in changes.given}
    if not given:
        return request
    # As a new run's, so that the values are checked in the same way.
    options = {"check": request.rules.check, "strategy": request.strategy, **given}
    new = make_request(request.repository, options, config=Config(), prompt=request.prompt)
    rules = {name: getattr(new.rules, name) for name in given if hasattr(new.rules, name)}
    others = {name: getattr(new, name) for name in given if name not in rules}
    return replace(request, rules=msgspec.structs.replace(request.rules, **rules), **others)


def builtin_sandbox(spec: RunSpec) -> BuiltinSandbox | None:
    sandbox: BuiltinSandbox | None = msgspec.convert(spec.sandbox.settings, BuiltinSandbox | None)
    return sandbox


def _request_of(repository: Repository, spec: RunSpec) -> Request:
    agents: list[Agent] = list(filter(None, map(builtin_agent, spec.agents)))
    sandbox, wanted = builtin_sandbox(spec), spec.output
    if len(agents) < len(spec.agents) or not sandbox or (wanted and wanted.type_name):
        raise UsageError(
            "This run uses an agent, sandbox or output type of your own, which a log cannot bring "
            "back. Start such runs in a fleet, whose script is run again on resume."
        )
    return Request(
        repository=repository,
        name=spec.name,
        agents=tuple(agents),
        sandbox=sandbox,
        strategy=STRATEGIES[spec.git.strategy].recorded_as(spec.git),
        prompt=spec.prompt,
        rules=spec.rules,
        output=Output.string(wanted.tag, max_retries=wanted.max_retries) if wanted else None,
        hooks=spec.hooks,
        copy=spec.copy,
        collect=spec.collect,
        env=spec.env,
        plain_env=spec.plain_env,
        continues=spec.continues,
        start=spec.start,
        forked_from=spec.forked_from,
        only_lands=spec.only_lands,
    )
