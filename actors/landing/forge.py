"""What the remote and its forge do for a publication. It reports, and decides nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import assert_never

import trio

from sandreel.actors.errors import GitError
from sandreel.actors.forge.api import ForgeFault
from sandreel.actors.forge.remote import Remote
from sandreel.actors.git.repository import Repository, printable
from sandreel.actors.git.rewriting import merge_base
from sandreel.actors.landing.description import with_section
from sandreel.actors.supervisor.leftovers import SUBJECT
from sandreel.events import pull_requests as events
from sandreel.events.base import Fact
from sandreel.events.life import StepFailed
from sandreel.events.secrets import Secrets
from sandreel.events.spec import PullRequestSpec, RunSpec
from sandreel.events.values import Failure, OpenedPullRequest


def remote_of(repo: Repository, wanted: PullRequestSpec) -> Remote:
    return Remote(repo, wanted.remote, wanted.base, wanted.forge)


@dataclass(frozen=True)
class Publisher:
    repo: Repository
    spec: RunSpec
    secrets: Secrets

    async def do(self, job: events.ForgeJob) -> Fact:
        """`job` is masked, and its title and description stay so."""
        wanted, branch = self.spec.git.pull_request, self.secrets.unmask(job.branch)
        assert wanted
        remote = remote_of(self.repo, wanted)
        try:
            match job:
                case events.RemoteRequested():
                    await trio.sleep(job.delay)
                    return await _survey(remote, branch)
                case events.PushRequested(_, old, commit):
                    if await remote.push(branch, old, commit):
                        return events.BranchPushed(branch, commit)
                    return events.PushRaced(branch)
                case events.PullRequestRequested():
                    return await self._open(remote, branch, job, wanted)
                case _:
                    assert_never(job)
        except ForgeFault as fault:
            data = {"transient": fault.transient, "retry_after": fault.retry_after}
            return StepFailed(Failure("forge", str(fault), data=data))

    async def _open(
        self, remote: Remote, branch: str, job: events.PullRequestRequested, wanted: PullRequestSpec
    ) -> Fact:
        forge, run_id = remote.forge, self.spec.run_id
        title, description = map(self.secrets.mask, (job.title, job.description))
        if job.number is not None:
            pull = await forge.find(branch, remote.base)
            if not pull or pull.number != job.number:
                return events.PushRaced(branch)
            if (body := with_section(pull.body, run_id, description)) != pull.body:
                await forge.describe(pull.number, body)
            return events.PullRequestOpened(OpenedPullRequest(pull.url, pull.number), new=False)
        body = with_section("", run_id, description)
        try:
            pull = await forge.create(branch, remote.base, title, body, wanted.draft)
        except ForgeFault as fault:
            other = await forge.find(branch, remote.base) if fault.status in (409, 422) else None
            if other and other.state == "open":
                return events.PushRaced(branch)
            raise
        return events.PullRequestOpened(OpenedPullRequest(pull.url, pull.number), new=True)


async def _survey(remote: Remote, branch: str) -> events.RemoteSurveyed:
    repo = remote.repo
    if not (local := await repo.tip(branch)):
        raise GitError(f"The branch {branch} was deleted before it could be pushed.")
    base, pushed = await remote.fetch(branch)
    # Asked last: a merge may delete the branch, which must not then look like one never pushed.
    pull = await remote.forge.find(branch, remote.base)
    gone = await taken_out(remote, branch, local, base, pushed)
    fork = await merge_base(repo, base, local)
    if (gone or not fork) and await remote.deepen():
        return await _survey(remote, branch)
    args = ("log", "--no-show-signature", "--no-merges", "--reverse", "--format=%s")
    subjects = (await repo.git(*args, local, f"^{base}", "--")).split("\n")
    found = None
    if pull:
        head = await repo.resolve(pull.head) or await repo.resolve(remote.ref(branch))
        has_work = head is not None and await repo.is_ancestor(local, head)
        found = events.FoundPullRequest(pull.number, pull.url, pull.state, has_work)
    return events.RemoteSurveyed(
        local=local,
        pushed=pushed,
        common=await merge_base(repo, local, pushed) if pushed else None,
        fork=fork,
        changes=bool(fork and await repo.changes(fork, local)),
        subject=printable(next((one for one in subjects if one != SUBJECT), "")[:1000]),
        taken_out=gone,
        pull_request=found,
    )


async def taken_out(
    remote: Remote, branch: str, local: str, base: str, pushed: str | None
) -> tuple[str, ...]:
    """Perhaps a secret that was committed by mistake."""
    repo, found = remote.repo, list[str]()
    for name in [remote.base, branch] if pushed else [remote.base]:
        if former := await remote.former(name):
            shared = await repo.run("merge-base", "--all", local, *former, accept=(1,))
            found += shared.text.split()
    tips = list(filter(None, (base, pushed)))
    return tuple([one for one in dict.fromkeys(found) if not await _is_under(repo, one, tips)])


async def _is_under(repo: Repository, commit: str, tips: Iterable[str]) -> bool:
    return any([await repo.is_ancestor(commit, tip) for tip in tips])
