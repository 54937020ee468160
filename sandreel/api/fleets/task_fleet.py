"""A fleet with one run for each row of a task file. Its log holds all that a resume needs."""

import re
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.expander.template import parse
from sandreel.actors.git.repository import Repository
from sandreel.api.fleets.opening import open_fleet
from sandreel.api.fleets.repeats import only_once
from sandreel.api.fleets.table_tasks import TableTasks
from sandreel.api.launch.prepare import Place, check_branch, make_job
from sandreel.api.settings.config import Config
from sandreel.api.settings.request import Request, make_request, with_arguments
from sandreel.api.settings.strategies import Branch, PullRequest
from sandreel.events.spec import PromptSpec

PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")


class Table(msgspec.Struct, frozen=True, kw_only=True):
    """`name`, and the branch in `config`, may hold placeholders for a row's values."""

    title: str
    name: str | None
    prompt: PromptSpec
    rows: list[dict[str, str]]
    config: Config
    configured: dict[str, Any] | None = None
    """What config.toml itself said of the check and its set-up."""


def _requests(repository: Repository, table: Table) -> list[Request]:
    shared = make_request(repository, {}, config=table.config, prompt=table.prompt)
    if shared.strategy.in_place:
        raise UsageError("A fleet's runs cannot share the checkout; leave --in-place out.")
    used = set(PLACEHOLDER.findall(table.prompt.text))
    own_names = PLACEHOLDER.search(table.name or "")
    requests = []
    for number, row in enumerate(table.rows, 1):

        def filled(text: str, row: dict[str, str] = row) -> str:
            values = {**table.prompt.args, **row}
            return PLACEHOLDER.sub(lambda match: values.get(match[1]) or "", text)

        try:
            # A row's value is always data, also where it takes the place of a --shell-arg.
            code = tuple(key for key in table.prompt.shell_args if key not in row)
            prompt = with_arguments(
                msgspec.structs.replace(table.prompt, shell_args=code),
                {key: value for key, value in row.items() if key in used},
            )
            built_in = {"SOURCE_BRANCH": "", "TARGET_BRANCH": ""}
            parse(prompt.text, prompt.args | built_in, prompt.shell_args)
        except UsageError as error:
            raise UsageError(f"Task {number}: {error}") from None
        name = filled(table.name or "") if own_names else f"{table.name or 'task'}-{number}"
        strategy = shared.strategy
        if table.config.branch and isinstance(strategy, PullRequest):
            strategy = replace(strategy, branch=filled(table.config.branch))
        elif table.config.branch:
            strategy = Branch(filled(table.config.branch))
        requests.append(replace(shared, name=name, prompt=prompt, strategy=strategy))
    return requests


async def _check(requests: list[Request], config: Config) -> None:
    branches = Counter(b for r in requests if (b := r.strategy.own_branch) is not None)
    for branch, times in branches.items():
        if times > 1:
            raise UsageError(
                f"{times} tasks would share the branch {branch}; "
                "give each its own, as in --branch 'agent/{{ID}}'."
            )
        for folder in map(str, PurePosixPath(branch).parents):
            if folder in branches:
                raise UsageError(f"git cannot have both {folder} and {branch}; rename one task's.")
        await check_branch(requests[0].repository, branch)
    await make_job(requests[0], Place(fleet_budget=config.fleet_budget))


async def run_table(
    repository: Repository,
    table: Table,
    resume: str | None = None,
    retry_failed: bool = False,
    start_over: bool = False,
) -> None:
    """Every row is checked before any starts."""
    requests = _requests(repository, table)
    if not resume:
        await _check(requests, table.config)
    recorded = msgspec.to_builtins(table)
    with nullcontext() if resume or start_over else only_once(repository, recorded):
        async with open_fleet(
            repository,
            table.config,
            table.title,
            resume=resume,
            retry_failed=retry_failed,
            table=recorded,
        ) as fleet:
            tasks = TableTasks(fleet, table.title, resumed=bool(resume), start_over=start_over)
            await tasks.do_all(requests, table.rows)
