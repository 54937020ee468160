"""Go on with a run from its log, in a new log that names the old one."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
import trio

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.cast import builtin_agent
from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.backends import BuiltinSandbox
from sandreel.actors.sandbox.git.repository import Repository
from sandreel.actors.sandbox.protocol import Sandbox
from sandreel.actors.work_folders import existing_work_folder
from sandreel.api.choices import Branch, InPlace, Merge, Output, Strategy
from sandreel.api.environment import read_secrets_again
from sandreel.api.launch import Ended, execute
from sandreel.api.prepare import Place
from sandreel.api.request import Request
from sandreel.events.outcome import Progress
from sandreel.events.reader import LogReader
from sandreel.events.secrets import Secrets
from sandreel.events.spec import Parent, RunSpec, chain_of
from sandreel.events.tally import Tally
from sandreel.events.writer import has_writer
from sandreel.replay.logs.finding import next_id


def refuse_if_running(log: Path) -> None:
    if has_writer(log):
        name = chain_of(log.parent.name)
        raise UsageError(f"{name} is still running; wait for it, or run `sandreel stop {name}`.")


def progress_to_resume(tally: Tally, retry: bool) -> tuple[Progress, bool] | None:
    """What a resume takes over, and whether it starts afresh. None if the run is over for good."""
    outcome = tally.outcome
    if tally.spec.mode == "hold":
        return Progress(), True
    if outcome and outcome.status == "failed" and outcome.error and retry:
        kept = f" Its work is under {outcome.saved_ref}." if outcome.saved_ref else ""
        note = f"Started afresh, after {outcome.run_id} failed ({outcome.error.kind}).{kept}"
        return Progress(usage=outcome.usage, warnings=(note,)), True
    if outcome and outcome.status != "cancelled":
        return None
    return tally.progress, False


async def take_up(root: Path, logs: list[Path], place: Place, retry: bool = False) -> Ended | Place:
    """The recorded end of a finished run, or else the place of the run that goes on with it.

    With `retry`, a run that failed starts afresh, and takes over only what it has spent.
    """
    refuse_if_running(logs[-1])
    reader = LogReader(logs[-1])
    tally = await trio.to_thread.run_sync(Tally.read, reader)
    resumed = progress_to_resume(tally, retry)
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
    return replace(place, run_id=next_id(logs), parent=parent, earlier=tally.spec, afresh=afresh)


async def resume_run(
    repository: Repository, logs: list[Path], env: Mapping[str, str], retry: bool
) -> Ended:
    place = await take_up(repository.root, logs, Place(), retry)
    if isinstance(place, Ended):
        return place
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
    spec = Secrets(values, spec.nonce).unmask_value(spec)
    request, place = _request_of(repository, spec), replace(place, target=spec.git.target_branch)
    return await execute(replace(request, env={**request.env, **env}), place)


def builtin_sandbox(spec: RunSpec) -> Sandbox | None:
    sandbox: Sandbox | None = msgspec.convert(spec.sandbox.settings, BuiltinSandbox | None)
    return sandbox


def _request_of(repository: Repository, spec: RunSpec) -> Request:
    agents: list[Agent] = list(filter(None, map(builtin_agent, spec.agents)))
    sandbox, wanted = builtin_sandbox(spec), spec.output
    if len(agents) < len(spec.agents) or not sandbox or (wanted and wanted.type_name):
        raise UsageError(
            "This run uses an agent, sandbox or output type of your own, which a log cannot bring "
            "back. Start such runs in a fleet, whose script is run again on resume."
        )
    strategies: dict[str, Strategy] = {
        "merge": Merge(spec.git.base if spec.git.ahead else None),
        "branch": Branch(spec.git.source_branch, spec.git.base),
        "in_place": InPlace(),
    }
    return Request(
        repository=repository,
        name=spec.name,
        agents=tuple(agents),
        sandbox=sandbox,
        strategy=strategies[spec.git.strategy],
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
    )
