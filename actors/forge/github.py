"""GitHub, through `gh api`."""

from typing import Any

from msgspec import Struct

from sandreel.actors.forge.api import Api, ForgeFault, segment
from sandreel.actors.forge.hub import Hub, Permission, PullReply, Remark
from sandreel.actors.forge.protocol import LOG_TAIL, FailedJob, Pull, newest
from sandreel.actors.forge.transports import Cli

_THREADS = """query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { isResolved comments(first: 1) { nodes { fullDatabaseId } } }
} } } }"""


class _App(Struct):
    slug: str = ""


class _Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _CheckRun(Struct):
    id: int
    name: str
    output: _Output
    conclusion: str | None = None
    app: _App | None = None


class _Status(Struct):
    id: int
    state: str
    context: str
    description: str | None = None
    target_url: str | None = None


class _Named(Struct):
    full_name: str


class GitHub(Hub):
    def __init__(self, host: str, path: str) -> None:
        advice = f"See `gh auth status --hostname {host}`."
        super().__init__(Api(host, f"repos/{path}", Cli("gh", host), {"per_page": 100}, advice))
        self._name: list[str] = []

    async def _owner_and_name(self) -> list[str]:
        """As they are now: a remote's address goes on working after a transfer."""
        self._name = self._name or (await self.api.get(_Named)).full_name.split("/")
        return self._name

    async def can_write(self, login: str) -> bool:
        found = await self.api.get_if_any(Permission, f"collaborators/{segment(login)}/permission")
        return found is not None and found.writes

    async def find(self, branch: str, base: str) -> Pull | None:
        owner, _ = await self._owner_and_name()
        listed = await self.api.pages(PullReply, "pulls", head=f"{owner}:{branch}", state="all")
        return newest([r.pull() for r in listed if r.head.ref == branch and not r.is_from_a_fork])

    async def create(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        made = await self.api.send(
            PullReply, "POST", "pulls", head=branch, base=base, title=title, body=body, draft=draft
        )
        return made.pull()

    async def _on_files(
        self, number: int, reviews: list[Remark]
    ) -> list[tuple[Remark, int | None, bool]]:
        sent = {None, *(review.id for review in reviews)}
        listed = await self.api.pages(Remark, f"pulls/{number}/comments")
        remarks = [one for one in listed if one.pull_request_review_id in sent]
        resolved = await self._resolved_threads(number) if remarks else set()
        return [
            (one, one.line or one.original_line, (one.in_reply_to_id or one.id) in resolved)
            for one in remarks
        ]

    async def _resolved_threads(self, number: int) -> set[int]:
        """The ids of their first comments. The REST API does not say."""
        (owner, name), resolved = await self._owner_and_name(), set[int]()
        variables = {"owner": owner, "name": name, "number": number, "after": None}
        while True:
            reply = await self.api.send(
                dict[str, Any], "POST", "/graphql", query=_THREADS, variables=variables
            )
            try:
                threads = reply["data"]["repository"]["pullRequest"]["reviewThreads"]
            except (KeyError, TypeError):
                raise ForgeFault(f"{self.api.host} did not list the review's threads.") from None
            for thread in (one for one in threads["nodes"] if one["isResolved"]):
                resolved |= {int(one["fullDatabaseId"]) for one in thread["comments"]["nodes"]}
            if not threads["pageInfo"]["hasNextPage"]:
                return resolved
            variables["after"] = threads["pageInfo"]["endCursor"]

    async def failed_jobs(self, pull: Pull) -> list[FailedJob]:
        api, found = self.api, []
        for run in await api.pages(_CheckRun, f"commits/{pull.head}/check-runs", "check_runs"):
            if run.conclusion not in ("failure", "timed_out"):
                continue
            is_job = run.app and run.app.slug == "github-actions"  # It has the check run's id.
            log = await api.log(f"actions/jobs/{run.id}/logs", LOG_TAIL) if is_job else None
            summary = _joined(run.output.title, run.output.summary, run.output.text)
            found.append(FailedJob(id=f"check-{run.id}", name=run.name, log=log or summary))
        for one in await api.pages(_Status, f"commits/{pull.head}/status", "statuses"):
            if one.state in ("failure", "error"):
                summary = _joined(one.description, one.target_url)
                found.append(FailedJob(id=f"status-{one.id}", name=one.context, log=summary))
        return found


def _joined(*parts: str | None) -> str:
    return "\n".join(filter(None, parts))[:LOG_TAIL]
