"""A tracker's tasks on their way through a fleet: a branch each, then delivery, then closing.

Each use of the tracker, the forge or git that decides something is a step of the fleet, so a
resumed script takes the same turns. A fleet tries a task once, and again only for a new
message, so no loop is endless.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from os import PathLike

import msgspec
import trio

from sandreel.actors.errors import SandreelError, UsageError
from sandreel.actors.forge.api import ForgeFault
from sandreel.actors.forge.remote import open_remote
from sandreel.actors.git.locks import claim
from sandreel.actors.git.repository import printable
from sandreel.api.fleets import scripts
from sandreel.api.fleets.fleet import Fleet
from sandreel.api.fleets.in_review import follow_pull_requests
from sandreel.api.fleets.task_book import assignment
from sandreel.api.result import RunError
from sandreel.api.settings.config import read_config
from sandreel.api.settings.strategies import PullRequest, Strategy
from sandreel.backlog.attempts import Attempt, count_undone, describe
from sandreel.backlog.destination import Delivered, Destination
from sandreel.backlog.dispatch import Choose, Dispatcher, Do
from sandreel.backlog.giving_up import LeftOpen, explain, require_signal
from sandreel.backlog.merging import Merging, require_merging
from sandreel.backlog.reviewing import Reviewing
from sandreel.backlog.standing import Listed
from sandreel.backlog.survey import Progress, Survey
from sandreel.events.fleet import FleetSpec
from sandreel.events.spec import chain_of
from sandreel.replay.logs.finding import opening_of
from sandreel.trackers import Commands, Issues, Task, Tracker, TrackerError

MOST_RESOLUTIONS = 2
FORGE_WAITS = (5, 30, 120)
SHARED_FAULTS = ("auth", "hook", "rate_limit")
"""Every further task would meet these too."""


class Backlog:
    def __init__(
        self, fleet: Fleet, tracker: Tracker, destination: Destination, max_tasks: int
    ) -> None:
        self._fleet, self._tracker, self._destination = fleet, tracker, destination
        spec = opening_of(fleet.log).spec
        assert isinstance(spec, FleetSpec)
        self._slots, self._max_tasks, self._only = spec.max_parallel, max_tasks, scripts.take_only()
        self._survey = Survey(fleet, tracker, destination, self._only)
        self._listed: dict[str, Listed] = {}
        self._tried: dict[str, Attempt] = {}
        self._delivering: set[str] = set()
        self._closed: set[str] = set()
        self._stopped: str | None = None
        self._changed = trio.Event()
        """A slot may have become free."""
        # One at a time, or two agents would resolve their conflicts with the same target.
        self._resolving = trio.StrictFIFOLock()

    @property
    def left_open(self) -> list[Task]:
        """The tasks that were tried and not closed."""
        return [one.task.task for one in self._tried.values() if one.task.id not in self._closed]

    async def waiting(self) -> list[Task]:
        """Read the tracker, and give the tasks that can start and that this fleet has not tried."""
        while True:
            recorded = await self._fleet.step("list tasks", partial(self._read, 1))
            self._take_in(listed := msgspec.convert(recorded, list[Listed]))
            offered = [one.task for one in self._offered(listed) if self._claim(one)]
            # After a resume, a task may have been closed that the recorded list has as open.
            if offered or not any(t.standing == "tried" and t.id in self._closed for t in listed):
                return offered

    async def work_through(self, do: Do, *, choose: Choose | None = None) -> None:
        """Await `do(task)` for each task, side by side, as soon as it can start and a slot is free.

        With `choose`, only for those that it returns. It is asked again when something has changed.
        """
        await Dispatcher(self, do, choose).run()

    def stop(self, reason: str) -> None:
        """From now on no task is waiting. The report gives this reason for those not started."""
        self._stopped = self._stopped or reason

    async def _read(self, free: int) -> list[Listed]:
        # At first the user may still be there. Later, a forge's bad minute is not to end the night.
        for wait in FORGE_WAITS if self._tried else ():
            try:
                return await self._survey.read(self._progress(), free)
            except (ForgeFault, TrackerError) as error:
                fault = error if isinstance(error, ForgeFault) else error.__cause__
                if not (isinstance(fault, ForgeFault) and fault.transient):
                    raise
                await trio.sleep(max(wait, min(fault.retry_after or 0, 3600)))
        return await self._survey.read(self._progress(), free)

    def _progress(self) -> Progress:
        stuck = {
            name: one.task.messages
            for name, one in self._tried.items()
            if one.is_over and one.state in ("needs_you", "failed")
        }
        return Progress(set(self._tried), set(self._closed), stuck)

    def _is_new(self, task: Listed) -> bool:
        before = self._tried.get(task.id)
        return before is None or not set(task.messages) <= set(before.task.messages)

    def _take_in(self, listed: list[Listed]) -> None:
        merged = {k: t for k, t in self._listed.items() if t.standing == "done" and t.reason}
        self._listed = {task.id: task for task in listed} | merged

    def _offered(self, listed: Iterable[Listed]) -> list[Listed]:
        ready = [t for t in listed if t.standing == "ready" and self._is_new(t)]
        room = 0 if self._stopped else max(self._max_tasks - len(self._tried), 0)
        return [task for task in ready if not task.is_empty][:room]  # As 0.1.0 listed them.

    def _claim(self, task: Task) -> bool:
        return self._fleet.replaying or self._survey.claim(task)

    def _task(self, id: str) -> Task:
        return (self._tried[id].task if id in self._tried else self._listed[id]).task

    def _reserve(self, ids: list[str]) -> list[Task]:
        """They count as tried from now on, whatever the script does with them."""
        tasks = [self._listed[name] for name in ids if self._claim(self._listed[name])]
        self._tried |= {task.id: Attempt(task) for task in tasks}
        return [task.task for task in tasks]

    def _attempt_at(self, task: Task) -> Attempt:
        listed = self._listed.get(task.id) or Listed.of(task)
        if self._is_new(listed):
            self._tried[task.id] = Attempt(listed)
        return self._tried[task.id]

    @asynccontextmanager
    async def attempt(self, task: Task) -> AsyncIterator[Strategy]:
        """Gives the task's branch. A failed run or `LeftOpen` ends the block, and only that."""
        fleet, destination, attempt = self._fleet, self._destination, self._attempt_at(task)
        self._delivering.discard(task.id)
        await fleet.step(f"prepare {task.id}", destination.drop_if_merged, task.branch)
        self._survey.report(attempt.task, "running")
        try:
            async with fleet._tasks.working_on(task.id):
                await self._forget_lost_draft()
                yield destination.strategy(task.branch)
        except RunError as error:
            await self._note_failure(attempt, error)
        except LeftOpen as error:
            attempt.state, attempt.reason = "failed", str(error)
        # Not a step: a resumed attempt may have got further than the one on record.
        has_work = not fleet.replaying and await destination.drop_if_merged(task.branch)
        self._survey.report(
            *(attempt.task, attempt.state, attempt.reason),
            digest=attempt.digest,
            branch=task.branch if has_work or attempt.state == "in_review" else "",
        )
        attempt.is_over = True

    async def _forget_lost_draft(self) -> None:
        """Logs may have come from another clone without it, as when it holds a secret."""
        if (mine := assignment.get()) and mine.told and mine.told.outcome:
            draft = mine.told.outcome.unlanded
            if draft and not await self._fleet._repository.resolve(draft.snapshot or draft.head):
                mine.told = None

    async def _note_failure(self, attempt: Attempt, error: RunError) -> None:
        result, questions = error.result, self._survey.questions
        assert result.error
        attempt.state, attempt.reason = "failed", explain(error)
        if result.error.kind in SHARED_FAULTS:
            self.stop(f"The fault of `{result.name}` would only come again.")
        if result.log == self._fleet.log and result.error.kind in ("budget", "halted"):
            attempt.state = "waiting"  # The fleet did not let the run start.
        if question := result.error.question:
            run, task = chain_of(result.run_id), attempt.task
            attempt.state, attempt.reason = "needs_you", question
            attempt.digest = await self._fleet.step(f"note {run}", partial(questions.digest, task))
            try:
                await questions.ask(task, run, question)
            except SandreelError as fault:
                scripts.note(f"The question of {task.id} was not posted. {fault}")

    @asynccontextmanager
    async def scratch_branch(self) -> AsyncIterator[Strategy]:
        """For a run that is only to look, such as a planner's: whatever it commits never lands."""
        name, drop = f"sandreel/scratch-{chain_of(self._fleet.id)}", self._destination.drop
        try:
            yield self._destination.strategy(name)
        except RunError:
            # Under a name of its own, since on resume the block may end well.
            await self._fleet.step("drop failed scratch", drop, name)
            raise
        await self._fleet.step("drop scratch", drop, name)

    async def merge_and_close(self, task: Task, *, conflict_prompt: str | PathLike[str]) -> None:
        """Land the task's branch through the merge queue and the check, and then close the task.

        With `pull_request`, open or update its pull request. A later start closes the task.
        An agent gets `conflict_prompt` only if the branch conflicts, in its text or in the check.
        """
        attempt = self._attempt_at(task)
        self._delivering.add(task.id)
        self._changed.set()
        delivered = await self._destination.deliver(attempt.task)
        if not delivered:
            async with self._resolving:
                delivered = await self._resolve(attempt.task, conflict_prompt)
        if url := delivered.pull_request:
            attempt.task = msgspec.structs.replace(attempt.task, pull_request=url)
            attempt.state, attempt.reason = "in_review", ""
            return
        # The step is known by these three fields, as in the logs of 0.1.0.
        known_by = {"id": task.id, "title": task.title, "body": task.body}
        try:
            await self._fleet.step(f"close {task.id}", partial(self._close, task), known_by)
        except (TrackerError, UsageError) as error:
            raise LeftOpen(f"It was merged, but could not be closed: {error}") from error
        self._closed.add(task.id)
        attempt.state, attempt.reason = "done", f"It was merged into {self._destination.target}."

    async def _close(self, task: Task, _known_by: object) -> None:
        await self._tracker.close_task(self._fleet._repository.root, task)

    async def _resolve(self, task: Listed, prompt: str | PathLike[str]) -> Delivered:
        for _ in range(MOST_RESOLUTIONS):
            resolved = await self._fleet.run(
                name=f"resolve {task.id}",
                prompt_file=prompt,
                prompt_args=task.args,
                strategy=self._destination.strategy(task.branch),
                max_iterations=3,
                # The target may bring your own changes to .sandreel/. The merge still looks.
                allow_protected=True,
            )
            require_signal(resolved)
            if delivered := await self._destination.deliver(task):
                return delivered
        raise LeftOpen(f"It still conflicts with {self._destination.target}.")

    def _finish(self) -> tuple[int, int]:
        """Say what became of each task. Returns how many are undone, and of how many."""
        if len(self._tried) >= self._max_tasks:
            self.stop(f"`max_tasks` is {self._max_tasks}.")
        attempts, stopped = self._tried.values(), self._stopped or ""
        ours = (task for task in self._listed.values() if task.standing != "not_ours")
        untried = [task for task in ours if task.id not in self._tried]
        for task in untried:
            if task.standing == "ready" and stopped:
                self._survey.report_not_started(task, stopped)
        lines = describe(attempts, untried, self._destination.target, stopped)
        if not (lines and scripts.ends_with_task_list()):
            print("\n".join(map(printable, lines)) or "There are no open tasks.", flush=True)
        return count_undone(attempts, untried, bool(self._only)), len(lines)


@asynccontextmanager
async def open_backlog(
    fleet: Fleet, tracker: Tracker, *, max_tasks: int = 100
) -> AsyncIterator[Backlog]:
    """On leaving, print what became of each task, and exit with status 1 if any is undone."""
    if scripts.retries_failed():
        raise UsageError("Tasks that were left open are tried again by `sandreel start`; use that.")
    if isinstance(tracker, Commands):
        fleet._runs_on_host(tracker.list_tasks, tracker.close)
    backlog = Backlog(fleet, tracker, await _destination_of(fleet, tracker), max_tasks)
    try:
        with backlog._survey.claims as claims:
            if not fleet.replaying:
                name = f"backlog:{fleet._repository.root}:{tracker!r}"
                claims.enter_context(claim(fleet._repository, name, "these tasks"))
                await follow_pull_requests(fleet._tasks, fleet._repository)
            yield backlog
    except RunError as error:  # Of a run that is no task's, such as a planner's.
        backlog._stopped = f"`{error.result.name}` failed: {explain(error)}"
    except Exception:
        if backlog._tried:
            backlog._finish()
        raise
    undone, total = backlog._finish()
    if undone:
        raise SystemExit(f"Tasks left undone: {undone} of {total}.")


async def _destination_of(fleet: Fleet, tracker: Tracker) -> Destination:
    config = read_config(fleet._repository.root)
    require_merging(config)
    if isinstance(wanted := config.make_strategy(), PullRequest):

        async def fetch_base() -> str:
            remote = await open_remote(fleet._repository, wanted.remote, wanted.base, wanted.forge)
            await remote.fetch()
            return remote.base

        has_issues = isinstance(tracker, Issues) and tracker.remote in (None, wanted.remote)
        return Reviewing(fleet, wanted, await fleet.step("find the base", fetch_base), has_issues)
    target = await fleet.step("find the target", fleet._repository.current_branch)
    if target is None:
        raise UsageError("HEAD is detached, so there is no branch to merge into; check one out.")
    return Merging(fleet, target)
