"""Gitea and Forgejo, through their API."""

import os
import re
from typing import Literal

from msgspec import Struct

from sandreel.actors.forge.api import Api, ForgeFault, T, segment
from sandreel.actors.forge.hub import Hub, Permission, PullReply, Remark, User
from sandreel.actors.forge.protocol import LOG_TAIL, FailedJob, Pull, newest
from sandreel.actors.forge.transports import Http

TOKEN = "GITEA_TOKEN"
_JOB_PAGE = re.compile(r"/(actions/runs/\d+/jobs/\d+)$")
_ADVICE = f"{TOKEN} needs write access to the repository and its issues."


class _Status(Struct):
    id: int
    status: str
    context: str = ""
    description: str = ""
    target_url: str = ""


class _Run(Struct):
    id: int


class _Job(Struct):
    id: int
    html_url: str = ""


class _Team(Struct):
    id: int
    permission: str
    units_map: dict[str, str] | None = None

    @property
    def writes(self) -> bool:
        own = (self.units_map or {}).get("repo.code", "")
        return Permission(own).writes or self.permission in ("admin", "owner")


class Gitea(Hub):
    def __init__(self, url: str, path: str, token: str | None = None) -> None:
        """`url` is the server's, and `path` is OWNER/NAME."""
        token = (token or os.environ.get(TOKEN, "")).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise ForgeFault(
                f"Pull requests on {url} need a token. Make one at {url}/user/settings/"
                f"applications that may write to repositories and issues, and export it as {TOKEN} "
                "in your shell. `.sandreel/.env` is for the sandbox, so it is not read from there."
            )
        transport = Http(f"{url}/api/v1", {"Authorization": f"token {token}"})
        super().__init__(Api(url, f"repos/{path}", transport, {"limit": 50}, _ADVICE))
        self._site = Api(url, path, Http(url, {}), {}, "")
        """It takes no token, but serves a public repository's logs to anyone."""

    async def can_write(self, login: str) -> bool:
        own = await self._if_allowed(Permission, f"collaborators/{segment(login)}/permission")
        if isinstance(own, Permission) and own.writes:
            return True
        # Only an administrator is told that, and it leaves out what a team may do with the code.
        # Assignees are the writers, and the members of teams that only read.
        if login not in {user.login for user in await self.api.get(list[User], "assignees")}:
            return False
        teams = await self._teams()
        if all(team.writes for team in teams):
            return True
        paths = (f"/teams/{team.id}/members/{segment(login)}" for team in teams if team.writes)
        answers = [await self._if_allowed(User, path) for path in paths]
        if any(isinstance(answer, User) for answer in answers):
            return True
        if "denied" not in (own, *answers):
            return False
        raise ForgeFault(
            f"{self.api.host} does not say whether {login} has write access, since a team may only "
            f"read the repository. Give {TOKEN} of an owner, and let it read the organisation."
        )

    async def _if_allowed(self, kind: type[T], path: str) -> T | Literal["denied"] | None:
        try:
            return await self.api.get_if_any(kind, path)
        except ForgeFault as fault:
            if fault.status != 403 or fault.transient:
                raise
            return "denied"

    async def _teams(self) -> list[_Team]:
        try:
            return await self.api.get(list[_Team], "teams")
        except ForgeFault as fault:
            if fault.status != 405:  # The owner is no organisation.
                raise
            return []

    async def find(self, branch: str, base: str) -> Pull | None:
        def own(replies: list[PullReply]) -> list[Pull]:
            # Once the branch is deleted, only the label has its name.
            return [r.pull() for r in replies if r.head.label == branch and not r.is_from_a_fork]

        # The list has no filter by branch, and the lookup gives only the first that there was.
        if found := own(await self.api.pages(PullReply, "pulls", state="open")):
            return newest(found)
        first = await self.api.get_if_any(PullReply, f"pulls/{segment(base)}/{segment(branch)}")
        if first is None:
            return None
        async for page in self.api.each_page(PullReply, "pulls", state="all"):
            if found := own(page):
                return newest(found)
        return newest(own([first]))

    async def create(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        title = f"WIP: {title}" if draft else title
        made = await self.api.send(
            PullReply, "POST", "pulls", head=branch, base=base, title=title, body=body
        )
        return made.pull()

    async def _on_files(
        self, number: int, reviews: list[Remark]
    ) -> list[tuple[Remark, int | None, bool]]:
        remarks: list[Remark] = []
        for review in (one for one in reviews if one.comments_count):
            path = f"pulls/{number}/reviews/{review.id}/comments"
            remarks += await self.api.get(list[Remark], path)
        # Only a thread's first comment says that it is resolved.
        resolved = {
            (one.path, one.position, one.original_position) for one in remarks if one.resolver
        }
        return [
            (
                one,
                one.position or one.original_position or None,
                (one.path, one.position, one.original_position) in resolved,
            )
            for one in remarks
        ]

    async def failed_jobs(self, pull: Pull) -> list[FailedJob]:
        statuses = await self.api.pages(_Status, f"commits/{pull.head}/status", "statuses")
        failed = [one for one in statuses if one.status in ("failure", "error")]
        jobs = await self._jobs(pull.head) if failed else []
        found = []
        for one in failed:
            own = (job for job in jobs if one.target_url and job.html_url.endswith(one.target_url))
            job = next(own, None)
            log = None
            if job:
                log = await self.api.log(f"actions/jobs/{job.id}/logs", LOG_TAIL)
            elif page := _JOB_PAGE.search(one.target_url):
                log = await self._site.log(f"{page[1]}/logs", LOG_TAIL)
            summary = f"{one.description}\n{one.target_url}".strip()
            found.append(FailedJob(id=f"status-{one.id}", name=one.context, log=log or summary))
        return found

    async def _jobs(self, commit: str) -> list[_Job]:
        try:
            runs = await self.api.pages(_Run, "actions/runs", "workflow_runs", head_sha=commit)
            return [
                job
                for run in runs
                for job in await self.api.pages(_Job, f"actions/runs/{run.id}/jobs", "jobs")
            ]
        except ForgeFault as fault:
            if fault.transient:
                raise
            return []  # Only an administrator may list them, and not in every version.
