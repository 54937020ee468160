"""A tracker that is the labelled issues of the repository's forge.

Only what people with write access wrote becomes a task. A label does not vouch for an issue,
since its author can edit it afterwards.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from sandreel.actors.forge.address import connect, find_forge
from sandreel.actors.forge.api import ForgeFault
from sandreel.actors.forge.protocol import Comment, Forge, in_order
from sandreel.actors.git.repository import Repository
from sandreel.api.settings.config import read_config
from sandreel.events.spec import ForgeKind
from sandreel.trackers.issue_apis import GitLabIssues, HubIssues, Issue, IssueApi, Note
from sandreel.trackers.protocol import Task, TrackerError


class _Connection:
    def __init__(self, forge: Forge, issues: IssueApi) -> None:
        self.forge, self.issues = forge, issues
        self.writers: dict[str, bool] = {}
        self.notes: dict[int, tuple[str, list[Note]]] = {}
        """By an issue's number, with the version that it had."""

    async def can_write(self, login: str) -> bool:
        if login and login not in self.writers:
            self.writers[login] = await self.forge.can_write(login)
        return self.writers.get(login, False)

    async def task_of(self, issue: Issue) -> Task:
        name, known = str(issue.number), self.notes.get(issue.number)
        if not known or known[0] != issue.version:
            known = self.notes[issue.number] = issue.version, await self.issues.notes(issue.number)
        for author in (issue.author, *(note.author for note in known[1] if note.is_edit)):
            if not await self.can_write(author):
                problem = (
                    f"Its text is by {author or 'an unknown user'}, who has no write access. "
                    "Put the task in an issue of your own, and move the label there."
                )
                return Task(name, name, problem=problem)
        return _task(issue)


@dataclass(frozen=True)
class Issues:
    """The open issues with this label, oldest first, on the forge that `remote` leads to.

    `remote` and `forge` are by default those of config.toml.
    """

    label: str = "sandreel"
    remote: str | None = None
    forge: ForgeKind | None = None
    _connections: dict[Path, _Connection] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    poll_seconds: ClassVar[float] = 60

    async def open_tasks(self, root: Path) -> list[Task]:
        with _as_tracker_error():
            connection = await self._connect(root)
            connection.writers.clear()  # Access may have been withdrawn.
            listed = await connection.issues.labelled(self.label)
            return [await connection.task_of(one) for one in sorted(listed, key=lambda i: i.number)]

    async def close_task(self, root: Path, task: Task) -> None:
        with _as_tracker_error():
            issues = (await self._connect(root)).issues
            issue = await issues.get(int(task.id))
            if issue.is_open and _task(issue).digest != task.digest:
                raise TrackerError(
                    f"Issue {task.id} was edited meanwhile; start again to have that done."
                )
            if issue.is_open:
                await issues.close(issue.number)

    async def comments(self, root: Path, task: Task, *, fresh: bool = False) -> list[Comment]:
        """Oldest first. Unless `fresh`, as they were when the issue was listed."""
        with _as_tracker_error():
            connection, number = await self._connect(root), int(task.id)
            known = None if fresh else connection.notes.get(number)
            notes = known[1] if known else await connection.issues.notes(number)
            comments = [
                Comment(
                    id=f"comment-{note.id}",
                    author=note.author,
                    can_write=await connection.can_write(note.author),
                    body=note.body,
                    created=note.created,
                )
                for note in notes
                if not note.is_edit
            ]
            return in_order(comments)

    async def comment(self, root: Path, task: Task, text: str) -> None:
        with _as_tracker_error():
            await (await self._connect(root)).issues.comment(int(task.id), text)

    async def _connect(self, root: Path) -> _Connection:
        if root not in self._connections:
            config, repository = read_config(root), await Repository.discover(root)
            remote = self.remote or config.remote or "origin"
            address = await find_forge(repository, remote, self.forge or config.forge)
            forge = connect(address)
            kind = GitLabIssues if address.kind == "gitlab" else HubIssues
            self._connections[root] = _Connection(forge, kind(forge.api))
        return self._connections[root]


def _task(issue: Issue) -> Task:
    return Task(str(issue.number), issue.title, issue.body.replace("\r\n", "\n").strip())


@contextmanager
def _as_tracker_error() -> Iterator[None]:
    try:
        yield
    except ForgeFault as fault:
        raise TrackerError(str(fault)) from fault
