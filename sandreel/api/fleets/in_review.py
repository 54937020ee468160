"""Find out what has become of the pull requests of task files' tasks.

A tracker lists its tasks at each start, but a task file may never be given to a fleet again.
"""

from contextlib import suppress
from pathlib import Path

import trio

from sandreel.actors.errors import SandreelError
from sandreel.actors.forge.remote import open_remote
from sandreel.actors.git.repository import Repository
from sandreel.api.fleets.task_book import TaskBook
from sandreel.events.reader import LogError
from sandreel.events.spec import RunSpec
from sandreel.replay.logs.finding import opening_of
from sandreel.replay.tasks import TaskRow

AT_A_TIME, PATIENCE = 8, 30


async def follow_pull_requests(book: TaskBook, repository: Repository) -> None:
    """Where the forge gives no answer, a task stays in review until the next fleet asks."""
    limit = trio.Semaphore(AT_A_TIME)

    async def follow(row: TaskRow) -> None:
        async with limit:
            with suppress(SandreelError, LogError, OSError):
                await _follow(book, repository, row)

    await book.refresh()
    with trio.move_on_after(PATIENCE):
        async with trio.open_nursery() as nursery:
            for row in book.of_task_files():
                if row.state == "in_review" and row.runs and row.branch:
                    nursery.start_soon(follow, row)


async def _follow(book: TaskBook, repository: Repository, row: TaskRow) -> None:
    spec = opening_of(Path(row.runs[-1].logs[-1])).spec
    if not (isinstance(spec, RunSpec) and (wanted := spec.git.pull_request) and row.branch):
        return
    # The token goes where this clone's remote is, and not where a log says.
    remote = await open_remote(repository, wanted.remote, wanted.base, wanted.forge.kind)
    pull = await remote.forge.find(row.branch, wanted.base)
    if pull and pull.url == row.pull_request and pull.state == "merged":
        book.settle(row, "done", f"It was merged into {wanted.base}.")
    elif pull and pull.url == row.pull_request and pull.state == "closed":
        book.settle(row, "failed", "Its pull request was closed without a merge.")
