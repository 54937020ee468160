"""What GitHub and Gitea share, since Gitea's API follows GitHub's."""

from abc import ABC, abstractmethod

from msgspec import Struct

from sandreel.actors.forge.api import Api
from sandreel.actors.forge.protocol import Comment, Pull, in_order


class User(Struct):
    login: str


class _Id(Struct):
    id: int


class Side(Struct):
    ref: str
    sha: str
    label: str = ""
    repo: _Id | None = None


class PullReply(Struct):
    number: int
    html_url: str
    state: str
    title: str
    head: Side
    base: Side
    body: str | None = None
    merged_at: str | None = None
    merge_commit_sha: str | None = None

    @property
    def is_from_a_fork(self) -> bool:
        return self.head.repo != self.base.repo

    def pull(self) -> Pull:
        return Pull(
            number=self.number,
            url=self.html_url,
            state="merged" if self.merged_at else "open" if self.state == "open" else "closed",
            head=self.head.sha,
            title=self.title,
            body=self.body or "",
            # While it is open, this names a trial merge.
            merge_commit=self.merge_commit_sha if self.merged_at else None,
        )


class Remark(Struct):
    """A comment of any kind, or a review."""

    id: int
    user: User | None = None
    body: str | None = None
    created_at: str | None = None
    submitted_at: str | None = None
    state: str = ""
    dismissed: bool = False
    comments_count: int = 0
    pull_request_review_id: int | None = None
    in_reply_to_id: int | None = None
    path: str | None = None
    line: int | None = None
    original_line: int | None = None
    position: int | None = None
    original_position: int | None = None
    resolver: User | None = None


class Permission(Struct):
    permission: str

    @property
    def writes(self) -> bool:
        return self.permission in ("write", "admin", "owner")


class _Rights(Struct, frozen=True):
    pull: bool = False
    push: bool = False


class _Repository(Struct):
    permissions: _Rights = _Rights()
    archived: bool = False


class Hub(ABC):
    def __init__(self, api: Api) -> None:
        self.api = api

    @abstractmethod
    async def can_write(self, login: str) -> bool: ...

    @abstractmethod
    async def _on_files(
        self, number: int, reviews: list[Remark]
    ) -> list[tuple[Remark, int | None, bool]]:
        """These reviews' comments, each with its line and whether its thread is resolved."""

    async def can_push(self) -> bool:
        found = await self.api.get(_Repository)
        # An app's token, such as that of GitHub Actions, is told that it may not even read.
        return not found.archived and (found.permissions.push or not found.permissions.pull)

    async def describe(self, number: int, body: str) -> None:
        await self.api.send(PullReply, "PATCH", f"pulls/{number}", body=body)

    async def comment(self, number: int, text: str) -> None:
        await self.api.send(Remark, "POST", f"issues/{number}/comments", body=text)

    async def comments(self, number: int) -> list[Comment]:
        plain = await self.api.pages(Remark, f"issues/{number}/comments")
        listed = await self.api.pages(Remark, f"pulls/{number}/reviews")
        reviews = [review for review in listed if review.state != "PENDING"]
        dismissed = {one.id for one in reviews if one.dismissed or one.state == "DISMISSED"}
        found: list[tuple[str, Remark, int | None, bool]] = [
            *(("comment", one, None, False) for one in plain),
            *(("review", one, None, one.id in dismissed) for one in reviews),
        ]
        for one, line, resolved in await self._on_files(number, reviews):
            found.append(("line", one, line, resolved or one.pull_request_review_id in dismissed))
        logins = {one.user.login for _, one, _, _ in found if one.user and one.body}
        writers = {login for login in sorted(logins) if await self.can_write(login)}
        comments = [
            Comment(
                id=f"{kind}-{one.id}",
                author=one.user.login if one.user else "",
                can_write=one.user is not None and one.user.login in writers,
                body=one.body or "",
                created=one.created_at or one.submitted_at or "",
                path=one.path,
                line=line,
                resolved=resolved,
                approves=one.state == "APPROVED",
            )
            for kind, one, line, resolved in found
        ]
        return in_order(comments)
