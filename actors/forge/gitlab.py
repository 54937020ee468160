"""GitLab, through `glab api`."""

from msgspec import Struct

from sandreel.actors.forge.api import Api, segment
from sandreel.actors.forge.protocol import LOG_TAIL, Comment, FailedJob, Pull, in_order, newest
from sandreel.actors.forge.transports import Cli

DEVELOPER = 30
"""The lowest role that may push."""


class _Pipeline(Struct):
    id: int
    project_id: int


class _MergeRequest(Struct):
    iid: int
    web_url: str
    state: str
    title: str
    target_project_id: int
    source_project_id: int | None = None
    sha: str | None = None
    description: str | None = None
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None
    head_pipeline: _Pipeline | None = None

    def pull(self) -> Pull:
        merged = self.state == "merged"
        # A fast-forward has neither of the first two.
        commit = self.squash_commit_sha or self.merge_commit_sha or self.sha
        return Pull(
            number=self.iid,
            url=self.web_url,
            state="merged" if merged else "closed" if self.state == "closed" else "open",
            head=self.sha or "",
            title=self.title,
            body=self.description or "",
            merge_commit=commit if merged else None,
        )


class _User(Struct):
    id: int
    username: str


class _Member(Struct):
    access_level: int
    state: str = "active"


class _Project(Struct):
    archived: bool = False


class _Position(Struct):
    new_path: str | None = None
    new_line: int | None = None
    old_line: int | None = None


class _Note(Struct):
    id: int
    body: str
    author: _User
    created_at: str
    system: bool = False
    resolved: bool | None = None
    position: _Position | None = None


class _Job(Struct):
    id: int
    name: str
    allow_failure: bool = False
    failure_reason: str | None = None


class GitLab:
    def __init__(self, host: str, path: str) -> None:
        advice = f"See `glab auth status --hostname {host}`."
        project = f"projects/{segment(path)}"
        self.api = Api(host, project, Cli("glab", host), {"per_page": 100}, advice)

    async def can_push(self) -> bool:
        archived = (await self.api.get(_Project)).archived
        return not archived and await self._is_developer((await self.api.get(_User, "/user")).id)

    async def can_write(self, login: str) -> bool:
        users = await self.api.get(list[_User], "/users", username=login)
        return bool(users) and await self._is_developer(users[0].id)

    async def _is_developer(self, user: int) -> bool:
        member = await self.api.get_if_any(_Member, f"members/all/{user}")
        return member is not None and member.access_level >= DEVELOPER and member.state == "active"

    async def find(self, branch: str, base: str) -> Pull | None:
        listed = await self.api.pages(
            _MergeRequest, "merge_requests", source_branch=branch, state="all"
        )
        return newest([r.pull() for r in listed if r.source_project_id == r.target_project_id])

    async def create(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        made = await self.api.send(
            *(_MergeRequest, "POST", "merge_requests"),
            source_branch=branch,
            target_branch=base,
            title=f"Draft: {title}" if draft else title,
            description=body,
        )
        return made.pull()

    async def describe(self, number: int, body: str) -> None:
        await self.api.send(_MergeRequest, "PUT", f"merge_requests/{number}", description=body)

    async def comment(self, number: int, text: str) -> None:
        await self.api.send(_Note, "POST", f"merge_requests/{number}/notes", body=text)

    async def comments(self, number: int) -> list[Comment]:
        listed = await self.api.pages(_Note, f"merge_requests/{number}/notes", sort="asc")
        notes = [note for note in listed if not note.system]
        authors = sorted({note.author.id for note in notes})
        writers = {author for author in authors if await self._is_developer(author)}
        comments = []
        for note in notes:
            place = note.position or _Position()
            comment = Comment(
                id=f"note-{note.id}",
                author=note.author.username,
                can_write=note.author.id in writers,
                body=note.body,
                created=note.created_at,
                path=place.new_path,
                line=place.new_line or place.old_line,
                resolved=bool(note.resolved),
            )
            comments.append(comment)
        return in_order(comments)

    async def failed_jobs(self, pull: Pull) -> list[FailedJob]:
        api, found = self.api, []
        pipeline = (await api.get(_MergeRequest, f"merge_requests/{pull.number}")).head_pipeline
        if pipeline is None:
            return []
        project = f"/projects/{pipeline.project_id}"
        for job in await api.pages(_Job, f"{project}/pipelines/{pipeline.id}/jobs", scope="failed"):
            if not job.allow_failure:
                log = await api.log(f"{project}/jobs/{job.id}/trace", LOG_TAIL)
                summary = job.failure_reason or ""
                found.append(FailedJob(id=f"job-{job.id}", name=job.name, log=log or summary))
        return found
