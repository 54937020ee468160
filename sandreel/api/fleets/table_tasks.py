"""The rows of a task file as tasks: a run for each, and a report of how it stands."""

from collections import Counter
from dataclasses import dataclass

from sandreel.api.fleets.fleet import Fleet
from sandreel.api.fleets.in_review import follow_pull_requests
from sandreel.api.fleets.matching import fingerprint
from sandreel.api.launch.execute import Ended
from sandreel.api.launch.resume_point import awaits_a_resume
from sandreel.api.settings.request import Request
from sandreel.events.fleet import FleetSpec
from sandreel.events.spec import chain_of
from sandreel.replay.logs.finding import opening_of
from sandreel.replay.tasks import TaskRow
from sandreel.replay.wording import NO_SIGNAL, cause_of, gist


@dataclass(frozen=True)
class _Task:
    id: str
    request: Request
    digest: str
    title: str


class TableTasks:
    def __init__(self, fleet: Fleet, source: str, *, resumed: bool, start_over: bool) -> None:
        self._fleet, self._book, self._source = fleet, fleet._tasks, source
        self._resumed, self._start_over = resumed, start_over
        spec = opening_of(fleet.log).spec
        assert isinstance(spec, FleetSpec)
        self._target = spec.branch

    async def do_all(self, requests: list[Request], rows: list[dict[str, str]]) -> None:
        await follow_pull_requests(self._book, self._fleet._repository)
        names, alike, tasks = Counter[str](), Counter[str](), []
        for request, row in zip(requests, rows, strict=True):
            name, values = request.name or "", fingerprint(request.prompt.file, row)
            names[name] += 1
            alike[values] += 1
            id = name if names[name] == 1 else f"{name}#{names[name]}"
            # By its values, since a row's number changes when another is put before it.
            self._book.identify(id, self._source, values, alike[values])
            digest = fingerprint(request.prompt.text, request.prompt.args)
            title = gist(" ".join(value for value in row.values() if value != name), 200)
            tasks.append(_Task(id, request, digest, title))
        undone = [task for task in tasks if not self._was_proposed(task)]
        wanted = [task for task in undone if self._announce(task)]
        # The file may be written anew each night, which does not answer a question.
        self._book.drop_others(self._source, (task.id for task in tasks), keep_questions=True)
        await self._fleet.map(self._do, wanted)
        if asked := len(undone) - len(wanted):
            raise SystemExit(f"Tasks that still wait for an answer: {asked} of {len(tasks)}.")

    def _was_proposed(self, task: _Task) -> bool:
        """Whether another fleet's pull request stands for it, so that a run would open a second."""
        last = self._book.last(task.id)
        if not (last and last.pull_request) or last.pending or self._start_over:
            return False
        if last.digest != task.digest or self._is_own(last):
            return False
        if last.state == "in_review":
            self._book.report(task.id, "in_review")
        return last.state == "in_review" or self._resumed

    def _is_own(self, row: TaskRow) -> bool:
        return bool(row.runs) and row.runs[-1].owner == chain_of(self._fleet.id)

    def _announce(self, task: _Task) -> bool:
        """Returns whether it is to be run, or else recalled from this fleet's record."""
        book, last = self._book, self._book.last(task.id)
        if last and book.awaits_answer(task.id, task.digest) and not self._start_over:
            book.report(task.id, "needs_you", last.reason)
            return self._is_own(last)
        if not (self._resumed and last):
            book.report(
                task.id,
                "waiting",
                title=task.title,
                source=self._source,
                digest=task.digest,
                branch="",
                pull_request="",
            )
        return True

    async def _do(self, task: _Task) -> None:
        async with self._book.working_on(task.id):
            ended = await self._fleet._start(task.request)
        await self._report(task, ended)

    async def _report(self, task: _Task, ended: Ended) -> None:
        book, outcome = self._book, ended.outcome
        error = outcome.error or (NO_SIGNAL if outcome.signal_missing else None)
        branch = outcome.branch
        # After a failure, the branch that the user works on is not where the work is.
        if (
            error
            and branch
            and (branch == self._target or not await task.request.repository.tip(branch))
        ):
            branch = None
        if error and error.question:
            book.report(task.id, "needs_you", error.question, branch=branch or "")
        elif not error and outcome.pull_request:
            last, url = book.last(task.id), outcome.pull_request.url
            # A resumed fleet recalls the outcome, but the pull request may have ended since.
            if not (last and last.pull_request == url and _has_ended(last)):
                book.report(task.id, "in_review", branch=branch, pull_request=url)
        elif not error:
            book.report(task.id, "done", branch=branch or "")
            await self._delete_drafts(task)
        elif ended.hash is None and error.kind != "usage":
            book.report(task.id, "waiting", f"It was not started. {error.message}")
        elif error.kind == "cancelled" or (error.kind == "budget" and awaits_a_resume(error)):
            book.report(task.id, "waiting", f"It was stopped. {error.message}")
        else:
            book.report(task.id, "failed", f"{error.kind}: {cause_of(error)}", branch=branch or "")

    async def _delete_drafts(self, task: _Task) -> None:
        """Under `Merge`, each question has left a branch. One that has other commits stays."""
        row, repository = self._book.last(task.id), task.request.repository
        for run in row.runs if row else ():
            asked = (link for link in run.links if link.error and link.error.question)
            if saved := [f"refs/sandreel/{link.run_id}/" for link in asked]:
                for ref, tip in (await repository.refs(f"refs/heads/sandreel/{run.id}*")).items():
                    if await repository.refs(f"--contains={tip}", *saved):
                        await repository.delete_branch(ref.removeprefix("refs/heads/"), tip)


def _has_ended(row: TaskRow) -> bool:
    """Whether it was the forge that ended a task with a pull request, and not a run's failure."""
    return row.state in ("done", "failed") and all(r.status == "completed" for r in row.runs[-1:])
