"""`sandreel fleet`, `sandreel start` and `sandreel resume`."""

import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace

from sandreel.actors.errors import UsageError
from sandreel.actors.expander.template import BUILT_IN, keys_needed
from sandreel.actors.folders import common_folder, git_folder, log_path, runs_folder
from sandreel.actors.git.locks import claim
from sandreel.actors.git.repository import Repository
from sandreel.api.fleets.matching import ScriptChanged
from sandreel.api.fleets.scripts import REPLAY, Replay, fleets_of_script, run_script
from sandreel.api.fleets.task_file import read_tasks
from sandreel.api.fleets.task_fleet import PLACEHOLDER, Table, run_table
from sandreel.api.launch.overrides import edits_since, mendable
from sandreel.api.launch.resume import refuse_if_running, resume_run
from sandreel.api.result import Result
from sandreel.api.settings.config import Config, read_config, refuse_nested_settings
from sandreel.api.settings.environment import read_secrets_again
from sandreel.api.settings.request import find_repository, read_prompt
from sandreel.cli.display import displaying
from sandreel.cli.flags import FleetFlags, RunFlags, Text, Texts, variables
from sandreel.cli.report import report
from sandreel.cli.supervising import supervise
from sandreel.cli.terminal import say
from sandreel.events.fleet import FleetSpec, Origin
from sandreel.events.secrets import Secrets
from sandreel.events.spec import Limits, chain_of
from sandreel.replay.logs.finding import chain, find_root, opening_of
from sandreel.replay.lookup import resolve

DEFAULT_SCRIPT = Path(".sandreel/main.py")


def fleet(
    prompt_file: Path,
    /,
    *,
    tasks: Path,
    fleet_flags: FleetFlags | None = None,
    start_over: bool = False,
    flags: RunFlags | None = None,
) -> int:
    """Start one run for each row of a task file.

    `--name` and `--branch` may hold placeholders, as in `--branch 'agent/{{ID}}'`.

    Parameters
    ----------
    prompt_file
        The prompt's template.
    tasks
        A JSON, JSON Lines or CSV file whose columns are the prompt's arguments.
    start_over
        Do every task again, though a fleet with this prompt and these tasks is unfinished.
    """
    flags = flags or RunFlags()
    repository = trio.run(find_repository, {})
    config = flags.config(read_config(repository.root))
    config = config.under((fleet_flags or FleetFlags()).config())
    limits = config.given.get("limits", Limits())
    prompt = read_prompt(flags.options(prompt_file), limits.prompt_file)
    keys = [*keys_needed(prompt.text), *PLACEHOLDER.findall(f"{flags.name} {config.branch}")]
    needed = [key for key in dict.fromkeys(keys) if key not in (*BUILT_IN, *prompt.args)]
    rows = read_tasks(tasks, needed, optional=[key for key in keys if key in prompt.args])
    table = Table(title=tasks.stem, name=flags.name, prompt=prompt, rows=rows, config=config)
    table = replace(table, configured=mendable(read_config(repository.root)))
    work = partial(run_table, repository, table, start_over=start_over)
    return supervise(partial(trio.run, work), flags.json)


def start(
    script: Path | None = None,
    /,
    *arguments: str,
    only: Texts = None,
    replay: Text = None,
    json: bool = False,
) -> int:
    """Run a script that uses Sandreel, with progress, so that its fleets can be resumed.

    Parameters
    ----------
    script
        By default .sandreel/main.py, which runs in the repository's root.
    arguments
        The script's own. Put `--` before any that begin with a dash.
    only
        Do just this task of the script's backlog. It may be repeated.
    replay
        A fleet whose log answers the script's calls, so that nothing is run or changed.
    json
        Print the result as JSON.
    """
    cwd = Path.cwd() if script else find_root(Path.cwd())
    refuse_nested_settings(Path.cwd(), find_root(Path.cwd()))
    path = cwd / (script or DEFAULT_SCRIPT)
    if not path.is_file():
        raise UsageError(f"There is no script {path}; name one, or run `sandreel init`.")
    replay = os.environ.get(REPLAY) or None if replay is None else replay
    if replay is None:
        with _one_at_a_time(path, arguments, cwd):
            work = partial(run_script, path, arguments, cwd, only=only or ())
            return supervise(work, json, script=path)
    record = Replay(replay, Path.cwd())
    spec = opening_of(record.named).spec
    assert isinstance(spec, FleetSpec)
    work = partial(run_script, path, arguments, cwd, replay=record, only=spec.origin.only)
    try:
        return supervise(work, json, script=path, replay=record)
    except ScriptChanged as error:
        frames = traceback.extract_tb(error.__traceback__)
        if lines := [frame.lineno for frame in frames if frame.filename == str(path)]:
            raise ScriptChanged(f"{path.name}, line {lines[-1]}: {error}") from None
        raise


@contextmanager
def _one_at_a_time(script: Path, arguments: Sequence[str], cwd: Path) -> Iterator[None]:
    """A second start of a script, as by an overlapping cron job, would take the same tasks."""
    with ExitStack() as stack:
        if git_dir := git_folder(root := find_root(cwd)):
            name = f"script:{root}:{[str(script.resolve()), *arguments]}"
            here = Repository(root, git_dir, common_folder(git_dir))
            stack.enter_context(claim(here, name, f"the script {script.name}"))
        yield


def resume(
    run: str = "last",
    /,
    *,
    retry_failed: bool = False,
    check: Text = None,
    check_timeout: float | None = None,
    budget_usd: float | None = None,
    budget_tokens: int | None = None,
    allow_host: Texts = None,
    env: Texts = None,
    fleet_flags: FleetFlags | None = None,
    json: bool = False,
) -> int:
    """Continue a run or fleet that was stopped or crashed.

    A task file's fleet takes a new --max-parallel, or a budget that includes what it has spent.

    Parameters
    ----------
    run
        An id or its prefix, or `last`.
    retry_failed
        Also retry the runs that failed: land the work that they have, or else start over.
    check
        A check to use instead of the recorded one.
    check_timeout
        Seconds for the check.
    budget_usd
        A larger budget for each run, what it has spent included. It implies --retry-failed.
    budget_tokens
        The same in tokens.
    allow_host
        Another host that a single run may reach.
    env
        KEY=VALUE for a secret that was first given with --env.
    json
        Print the result as JSON.
    """
    repository = trio.run(find_repository, {})
    runs = runs_folder(repository.root)
    named = resolve(run, Path.cwd())[-1]
    logs = chain(runs, named.parent.name)
    if not any(named.samefile(log) for log in logs):
        raise UsageError(f"{named} is not in {runs}; resume it in its own repository.")
    refuse_if_running(logs[-1])
    spec = opening_of(logs[-1]).spec
    changes = (fleet_flags or FleetFlags()).config()
    if changes.given and not (isinstance(spec, FleetSpec) and spec.origin.table):
        raise UsageError(
            "Those flags are for a task file's fleet; for a script, edit it or config.toml."
        )
    changes = replace(changes, check=check, check_timeout=check_timeout)
    changes = replace(changes, budget_usd=budget_usd, budget_tokens=budget_tokens)
    retry_failed = retry_failed or budget_usd is not None or budget_tokens is not None
    if changes.given and isinstance(spec, FleetSpec) and not spec.origin.table:
        raise UsageError("A script gives its own check and budget; edit it or config.toml.")
    if allow_host and isinstance(spec, FleetSpec):
        raise UsageError("For a fleet, add the host to `allow_hosts` in config.toml.")
    changes = replace(changes, env=variables(env), allow_hosts=allow_host)
    if isinstance(spec, FleetSpec):
        return _resume_fleet(repository, spec, changes, retry_failed, json)
    with displaying():
        ended = trio.run(resume_run, repository, logs, changes, retry_failed)
    if ended.log == logs[-1]:
        say("That run has already ended, so nothing was started.")
    return report(Result.of(ended.outcome, ended.log), json)


def _resume_fleet(
    repository: Repository, spec: FleetSpec, changes: Config, retry: bool, json: bool
) -> int:
    env = changes.env or {}
    values = read_secrets_again(repository.root, spec.secrets, env)
    origin = Secrets(values, spec.nonce).unmask_value(spec.origin)
    if origin.table:
        table = msgspec.convert(origin.table, Table)
        if retry:
            config = read_config(repository.root)
            changes = edits_since(table.configured, config).under(changes)
            table = replace(table, configured=mendable(config))
        table = replace(table, config=table.config.under(changes))
        return supervise(
            partial(trio.run, run_table, repository, table, spec.fleet_id, retry), json
        )
    origin = _after_a_move(origin, Path(spec.repository), repository.root)
    if origin.script is None or not Path(origin.script).is_file():
        raise UsageError(
            f"The fleet's script{f' {origin.script}' if origin.script else ''} cannot be found; "
            f"open the fleet from Python with resume={chain_of(spec.fleet_id)!r}."
        )
    script, fleets = Path(origin.script), fleets_of_script(log_path(repository.root, spec.fleet_id))
    for log in fleets:  # It runs from its top, so all are taken up.
        refuse_if_running(log)
    os.environ.update(env)
    work = partial(run_script, script, origin.argv, Path(origin.cwd), list(fleets.values()), retry)
    with _one_at_a_time(script, origin.argv, Path(origin.cwd)):
        return supervise(partial(work, only=origin.only), json, script=script)


def _after_a_move(origin: Origin, then: Path, now: Path) -> Origin:
    """Paths in the repository follow it, if it has been renamed or copied."""

    def moved(path: str) -> str:
        return str(now / Path(path).relative_to(then)) if Path(path).is_relative_to(then) else path

    return replace(origin, cwd=moved(origin.cwd), script=origin.script and moved(origin.script))
