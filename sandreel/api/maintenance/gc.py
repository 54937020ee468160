"""Remove what dead runs left behind. A live run's things are never touched."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from sandreel.actors.errors import SandreelError
from sandreel.actors.folders import log_path, runs_folder
from sandreel.actors.git.repository import Repository
from sandreel.actors.sandbox.backends.catalog import BuiltinSandbox
from sandreel.actors.sandbox.rescue import remove_leftovers, rescue
from sandreel.actors.sandbox.site import workspace_of
from sandreel.actors.work_folders import drop_dead_links, existing_work_folder, orphans
from sandreel.api.launch.resume import builtin_sandbox
from sandreel.api.settings.config import read_config
from sandreel.api.settings.environment import read_secrets_again
from sandreel.events.reader import LogError, LogReader
from sandreel.events.secrets import Secrets
from sandreel.events.spec import RunSpec, chain_of
from sandreel.events.tally import Tally
from sandreel.events.writer import has_writer
from sandreel.replay.logs.finding import all_chains, opening_of, with_members
from sandreel.replay.tasks import read_tasks

DAY = 86400


class Cleaned(msgspec.Struct):
    containers: list[str] = []
    pods: list[str] = []
    workspaces: list[str] = []
    logs: list[str] = []
    saved: dict[str, str] = {}
    kept: dict[str, str] = {}
    warnings: list[str] = []


async def clean_up(
    repository: Repository, discard_work: bool, log_days: float | None, dry_run: bool
) -> Cleaned:
    root, done = repository.root, Cleaned()
    chains = all_chains(runs_folder(root))
    dead = {name: logs for name, logs in chains.items() if not any(map(has_writer, logs))}
    dead_logs = [log for logs in dead.values() for log in logs]
    await _sweep_remotes(root, dead_logs, done, dry_run)
    for log in dead_logs:
        run_id = log.parent.name
        if not existing_work_folder(root, run_id):
            if not dry_run:
                drop_dead_links(root, run_id)
            continue
        try:
            await _clear(repository, log, done, discard_work, dry_run)
        except (LogError, SandreelError) as error:
            done.kept[run_id] = str(error)
    if log_days is not None:
        for logs in _old_families(root, dead, time.time() - log_days * DAY):
            for log in logs:
                done.logs.append(log.parent.name)
                if not dry_run:
                    await _forget(repository, log, discard_work)
    done.warnings += (
        f"The log of the workspace {folder} is gone. If its repository has moved, run "
        "`sandreel gc` there; if that was deleted, delete the workspace too."
        for folder in orphans()
    )
    return done


async def rescue_crashed(repository: Repository, log: Path) -> str | None:
    """Save and remove the workspace of one run that died. Returns why it is kept, if it is."""
    done, run_id = Cleaned(), log.parent.name
    if existing_work_folder(repository.root, run_id):
        await _clear(repository, log, done, discard_work=False, dry_run=False)
    return done.kept.get(run_id)


def _remotes(root: Path, logs: list[Path]) -> list[BuiltinSandbox]:
    """One sandbox for each remote engine or namespace that config.toml or these logs name."""
    sandboxes = []
    with suppress(SandreelError):
        sandboxes.append(read_config(root).make_sandbox())
    for log in logs:
        with suppress(LogError, msgspec.ValidationError):
            if isinstance(spec := opening_of(log).spec, RunSpec) and spec.sandbox.remote:
                sandboxes.append(builtin_sandbox(spec))
    places = {each.location: each for each in sandboxes if each}
    return [each for each in places.values() if each.leaves and each.remote]


async def _sweep_remotes(root: Path, dead: list[Path], done: Cleaned, dry_run: bool) -> None:
    """Even a run that ended in order leaves its sandbox, if the other side did not answer then."""
    is_dead = {log.parent.name for log in dead}.__contains__
    for sandbox in _remotes(root, dead):
        kind = str(sandbox.leaves)
        sweep, names = sandbox.name_leftovers if dry_run else sandbox.remove_leftovers, []
        try:
            names = await sweep(root, is_dead)
        except SandreelError as error:
            done.warnings.append(f"{kind.title()} may be left. {error}")
        removed = getattr(done, kind)
        removed += [name for name in names if name not in removed]


async def _clear(
    repository: Repository, log: Path, done: Cleaned, discard_work: bool, dry_run: bool
) -> None:
    root, run_id = repository.root, log.parent.name
    tally = await trio.to_thread.run_sync(Tally.read, LogReader(log))
    values = read_secrets_again(root, tally.spec.secrets, {}, required=False)
    secrets = Secrets(values, tally.spec.nonce)
    spec = secrets.unmask_value(tally.spec)
    sandbox = builtin_sandbox(spec)
    if dry_run:
        done.workspaces.append(run_id)
        return
    problem: str | None = "It used a sandbox of your own, so only a resume can save its work."
    if sandbox:
        if sandbox.leaves == "containers":
            done.containers += await remove_leftovers(repository, sandbox, run_id)
        rescued = await rescue(repository, tally, sandbox, secrets)
        problem = rescued.problem
        if rescued.ref:
            done.saved[run_id] = rescued.ref
    if problem and not discard_work:
        done.kept[run_id] = f"{problem} To remove it all the same, add --discard-work."
        return
    if problem:
        await workspace_of(repository, spec, isolated=True).remove()
    done.workspaces.append(run_id)


def _old_families(root: Path, dead: dict[str, list[Path]], before: float) -> list[list[Path]]:
    """A fleet goes with its runs or not at all: it could not be resumed without them."""
    families = []
    # Without these, an open question would be asked again, and its draft and answers forgotten.
    undone = [row for row in read_tasks(runs_folder(root)) if row.state != "done"]
    needed = {name for row in undone for name in (row.fleet, *(run.id for run in row.runs))}
    for logs in dead.values():
        with suppress(LogError):
            spec = opening_of(logs[0]).spec
            if isinstance(spec, RunSpec) and spec.owner and log_path(root, spec.owner).exists():
                continue
            family = with_members(logs)
            if all(
                chain_of(log.parent.name) in dead
                and chain_of(log.parent.name) not in needed
                and log.stat().st_mtime < before
                and not existing_work_folder(root, log.parent.name)
                for log in family
            ):
                families.append(family)
    return families


async def _forget(repository: Repository, log: Path, discard_work: bool) -> None:
    """A saved ref goes with its log if a branch has all of its files and commits."""
    refs = await repository.refs(f"refs/sandreel/{log.parent.name}/")
    spent = [ref for ref, oid in refs.items() if discard_work or await _has_landed(repository, oid)]
    await repository.update_refs(f"delete {ref}" for ref in spent)
    shutil.rmtree(log.parent)


async def _has_landed(repository: Repository, snapshot: str) -> bool:
    if not await repository.git("rev-list", "-1", snapshot, "--not", "--branches"):
        return True  # It is a commit of leftovers, and a branch has it.
    unlanded = await repository.git("rev-list", "-1", f"{snapshot}^@", "--not", "--branches")
    return not unlanded and not await repository.changes(f"{snapshot}^", snapshot)
