"""What the host's git does for each of the Landing's requests. It reports, and decides nothing."""

from functools import partial
from typing import TypeAlias, assert_never

import msgspec

from sandreel.actors.git import reversals
from sandreel.actors.git.ancestry import find_ancestry
from sandreel.actors.git.guards import inspect_changes
from sandreel.actors.git.landing import keep_on_branch, move_branch
from sandreel.actors.git.locks import Queue
from sandreel.actors.git.messages import reword
from sandreel.actors.git.pins import pin
from sandreel.actors.git.pruning import despite_gc
from sandreel.actors.git.repository import Repository
from sandreel.actors.git.rewriting import copy_onto, merge, walk, with_parents
from sandreel.events import landing
from sandreel.events.base import Fact
from sandreel.events.secrets import Secrets
from sandreel.events.spec import RunSpec
from sandreel.events.values import Carried

QueueJob: TypeAlias = landing.CandidateRequested | landing.MoveRequested
"""These need the branch's lock, unless the request says otherwise."""
OtherJob: TypeAlias = (
    landing.ReversalSearchRequested
    | landing.CarryRequested
    | landing.RewordRequested
    | landing.MergeRequested
    | landing.InspectionRequested
    | landing.KeepRequested
)


class Git(msgspec.Struct, frozen=True):
    repo: Repository
    spec: RunSpec
    secrets: Secrets

    async def in_queue(self, queue: Queue, job: QueueJob) -> Fact:
        if isinstance(job, landing.MoveRequested):
            return await move_branch(self.repo, queue, job)
        return await self.ancestry(job)

    async def ancestry(self, job: landing.CandidateRequested) -> Fact:
        return await find_ancestry(self.repo, job, self.spec.git.base_branch)

    async def do(self, job: OtherJob) -> Fact:
        return await despite_gc(self.repo, partial(self._do, job))

    async def _do(self, job: OtherJob) -> Fact:
        repo = self.repo
        match job:
            case landing.ReversalSearchRequested(head, resets, former):
                theirs = (self.spec.git.base, *former)
                last = self.spec.progress.last
                earlier = last.commits if last else ()
                paths, repaired = await reversals.find(
                    repo, resets, head, theirs, self._trailer, earlier
                )
                if repaired:
                    await pin(repo, self.spec.run_id, repaired)
                return landing.ReversalsFound(paths, repaired)
            case landing.CarryRequested():
                return await self._carry(job)
            case landing.RewordRequested(old, work):
                work = await reword(repo, self.spec.git, old, work)
                await pin(repo, self.spec.run_id, work.commit)
                return landing.WorkCarried(work)
            case landing.MergeRequested():
                return await self._merge(job)
            case landing.InspectionRequested():
                return await inspect_changes(repo, job, self.spec, self.secrets.forms)
            case landing.KeepRequested(branch, head):
                return landing.WorkKept(await keep_on_branch(repo, branch, head))
            case _:
                assert_never(job)

    @property
    def _trailer(self) -> str:
        return f"Sandreel-Run: {self.spec.run_id}"

    async def _carry(self, job: landing.CarryRequested) -> Fact:
        repo, known = self.repo, (job.tip, *job.taken_out)
        # To a merge with this, what was taken out is something that the branch has undone.
        tree, conflicts = await merge(repo, await with_parents(repo, job.tip, *known), job.head)
        if conflicts:
            return landing.WorkConflicted(conflicts)
        own = await walk(repo, [job.head], known)
        copies = await copy_onto(repo, own, job.tip, tree, self._trailer)
        commit = next(reversed(copies), job.tip)
        await pin(repo, self.spec.run_id, commit)
        return landing.WorkCarried(Carried(job.head, commit, copies))

    async def _merge(self, job: landing.MergeRequested) -> Fact:
        repo, commit = self.repo, job.head
        if job.replaced:
            note = "Replace this run's earlier commits with their rewritten versions"
            commit = await repo.commit_tree(f"{commit}^{{tree}}", (job.replaced, commit), note)
        if job.replaced != job.tip:
            tree, conflicts = await merge(repo, job.tip, commit)
            if conflicts:
                return landing.WorkConflicted(conflicts)
            git = self.spec.git
            # A run that only lands a branch is named for that act, and not for the work.
            named = git.base_branch if self.spec.only_lands else self.spec.name
            title = self.secrets.mask(named or git.source_branch)
            message = f"Merge {title} into {job.branch}\n\n{self._trailer}"
            commit = await repo.commit_tree(tree, (job.tip, commit), message)
        await pin(repo, self.spec.run_id, commit)
        return landing.CandidateBuilt(job.tip, commit)
