"""A forge's issues through its API: GitHub's and Gitea's, which are alike, and GitLab's."""

from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Struct

from sandreel.actors.forge.api import Api

# What GitLab notes when an issue is edited, which its reporters may do without write access.
_EDITS = ("changed the description", "changed title", "<p>changed title")


@dataclass(frozen=True)
class Issue:
    """`version` changes with its text and its comments."""

    number: int
    title: str
    body: str
    author: str
    is_open: bool
    version: str


@dataclass(frozen=True)
class Note:
    """A comment, or if `is_edit` the record of a change to the issue's text."""

    id: int
    author: str
    body: str
    created: str
    is_edit: bool = False


class IssueApi(Protocol):
    async def labelled(self, label: str) -> list[Issue]:
        """The open ones."""

    async def get(self, number: int) -> Issue: ...

    async def notes(self, number: int) -> list[Note]: ...

    async def comment(self, number: int, text: str) -> None: ...

    async def close(self, number: int) -> None: ...


class _User(Struct):
    login: str = ""
    username: str = ""


class _Label(Struct):
    name: str


class _Written(Struct, kw_only=True):
    id: int
    created_at: str
    body: str | None = None
    user: _User | None = None
    original_author: str = ""

    @property
    def author(self) -> str:
        """Gitea files what it has imported under the name of whoever imported it."""
        return self.user.login if self.user and not self.original_author else ""


class _HubIssue(_Written, kw_only=True):
    number: int
    title: str
    state: str
    updated_at: str
    comments: int
    labels: list[_Label] | None = None
    pull_request: Any = None

    def issue(self) -> Issue:
        version = f"{self.updated_at} {self.comments}"
        is_open = self.state == "open"
        return Issue(self.number, self.title, self.body or "", self.author, is_open, version)


@dataclass(frozen=True)
class HubIssues:
    api: Api

    async def labelled(self, label: str) -> list[Issue]:
        listed = await self.api.pages(_HubIssue, "issues", state="open", labels=label)
        # Both list pull requests too, and Gitea lists everything if the label does not exist.
        return [
            one.issue()
            for one in listed
            if one.pull_request is None
            and label.casefold() in (own.name.casefold() for own in one.labels or ())
        ]

    async def get(self, number: int) -> Issue:
        return (await self.api.get(_HubIssue, f"issues/{number}")).issue()

    async def notes(self, number: int) -> list[Note]:
        listed = await self.api.pages(_Written, f"issues/{number}/comments")
        return [Note(one.id, one.author, one.body or "", one.created_at) for one in listed]

    async def comment(self, number: int, text: str) -> None:
        await self.api.send(_Written, "POST", f"issues/{number}/comments", body=text)

    async def close(self, number: int) -> None:
        await self.api.send(_HubIssue, "PATCH", f"issues/{number}", state="closed")


class _LabIssue(Struct):
    iid: int
    title: str
    state: str
    author: _User
    updated_at: str
    description: str | None = None
    user_notes_count: int = 0

    def issue(self) -> Issue:
        version, body = f"{self.updated_at} {self.user_notes_count}", self.description or ""
        is_open = self.state == "opened"
        return Issue(self.iid, self.title, body, self.author.username, is_open, version)


class _LabNote(Struct):
    id: int
    body: str
    author: _User
    created_at: str
    system: bool = False


@dataclass(frozen=True)
class GitLabIssues:
    api: Api

    async def labelled(self, label: str) -> list[Issue]:
        listed = await self.api.pages(_LabIssue, "issues", state="opened", labels=label)
        return [one.issue() for one in listed]

    async def get(self, number: int) -> Issue:
        return (await self.api.get(_LabIssue, f"issues/{number}")).issue()

    async def notes(self, number: int) -> list[Note]:
        listed = await self.api.pages(_LabNote, f"issues/{number}/notes", sort="asc")
        return [
            Note(one.id, one.author.username, one.body, one.created_at, one.system)
            for one in listed
            if not one.system or one.body.startswith(_EDITS)
        ]

    async def comment(self, number: int, text: str) -> None:
        await self.api.send(_LabNote, "POST", f"issues/{number}/notes", body=text)

    async def close(self, number: int) -> None:
        await self.api.send(_LabIssue, "PUT", f"issues/{number}", state_event="close")
