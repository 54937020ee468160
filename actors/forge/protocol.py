"""What Sandreel asks of a forge, and the values that it gets back."""

from typing import Literal, Protocol

from sandreel.actors.forge.api import Api
from sandreel.events.values import Value

LOG_TAIL = 16_000
"""How many characters of a job's log are kept."""


class Pull(Value, frozen=True, kw_only=True):
    """A pull request, or GitLab's merge request. `head` is its branch's last commit.

    `merge_commit` is what a merge put on the base, be it a merge, a squash or the last rebased one.
    """

    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    head: str
    title: str = ""
    body: str = ""
    merge_commit: str | None = None


class Comment(Value, frozen=True, kw_only=True):
    """A comment, a review's summary, or with `path` a review's comment on a file.

    `id` is unique in its pull request. `can_write`: the author has write access now.
    `resolved`: its thread is resolved, or its review is dismissed.
    `approves`: it is the summary of a review that approves.
    """

    id: str
    author: str
    can_write: bool
    body: str
    created: str
    path: str | None = None
    line: int | None = None
    resolved: bool = False
    approves: bool = False


class FailedJob(Value, frozen=True, kw_only=True):
    """`log` is the end of its log, or its summary if the forge does not hold the log."""

    id: str
    name: str
    log: str


class Forge(Protocol):
    """One repository on a forge. Every method may raise `ForgeFault`."""

    api: Api
    """Its paths are relative to the repository's."""

    async def can_push(self) -> bool:
        """Whether the user's own login has write access."""

    async def can_write(self, login: str) -> bool: ...

    async def find(self, branch: str, base: str) -> Pull | None:
        """The branch's open pull request, or else its newest. A fork's branch never counts."""

    async def create(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        """The forge refuses a second open one for the same branches."""

    async def describe(self, number: int, body: str) -> None: ...

    async def comment(self, number: int, text: str) -> None: ...

    async def comments(self, number: int) -> list[Comment]:
        """Oldest first, without empty ones, unsent ones and the forge's own notes."""

    async def failed_jobs(self, pull: Pull) -> list[FailedJob]:
        """Those of CI on its head."""


def newest(pulls: list[Pull]) -> Pull | None:
    return max(pulls, key=lambda pull: (pull.state == "open", pull.number), default=None)


def in_order(comments: list[Comment]) -> list[Comment]:
    return sorted((one for one in comments if one.body.strip()), key=lambda one: one.created)
