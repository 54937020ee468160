"""A tracker's tasks on their way through a fleet: a branch each, then the merge, then closing.

Each use of the tracker or git that decides something is a step of the fleet, so a resumed script
takes the same turns. A task is tried once in a fleet, so no loop over `waiting` is endless.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from os import PathLike
from typing import Any, Literal

import msgspec
import trio

from sandreel.actors.errors import SandreelError, UsageError
from sandreel.actors.git.checkout import in_the_way
from sandreel.actors.git.locks import claim, is_claimed
from sandreel.actors.git.repository import Repository, printable
from sandreel.api.fleets import scripts
from sandreel.api.fleets.fleet import Fleet
from sandreel.api.result import CheckError, Result, RunError
from sandreel.api.settings.config import CONFIG, Config, read_config
from sandreel.api.settings.strategies import Branch
from sandreel.events.spec import DEFAULT_SIGNAL, chain_of
from sandreel.trackers import Commands, Task, Tracker, TrackerError

__all__ = ["Backlog", "LeftOpen", "as_json", "open_backlog", "require_signal"]

MOST_RESOLUTIONS = 2
SHARED_FAULTS = ("auth", "hook", "rate_limit")
"""Every further task would meet these too."""

NOTE_LENGTH = 4000


class LeftOpen(SandreelError):
    """Raise it inside `Backlog.attempt` to give up on the task, with the reason."""


def require_signal(result: Result[Any]) -> None:
    """Give up on the task unless the agent said that it was done."""
    if result.status != "completed":
        raise LeftOpen(f"The agent never said that it was done. {_more_on(result)}")


def require_merging(config: Config) -> None:
    """A backlog would go against these settings, and change the branch that they are to spare."""
    if config.branch is not None or config.in_place:
        setting = "in_place" if config.in_place else "branch"
        raise UsageError(
            f"Tasks are merged into the checked-out branch, but {CONFIG} sets `{setting}`; "
            "remove that, and check out the branch that is to get the work."
        )


def as_json(tasks: Iterable[Task]) -> str:
    return msgspec.json.format(msgspec.json.encode(list(tasks)).decode())


class Backlog:
    def __init__(
        self, fleet: Fleet, tracker: Tracker, repository: Repository, target: str, max_tasks: int
    ) -> None:
        self._fleet, self._tracker, self._repository = fleet, tracker, repository
        self._target, self._max_tasks = target, max_tasks
        self._listed: list[Task] = []
        self._tried: dict[str, Task] = {}
        self._claims, self._claimed = ExitStack(), set[str]()
        self._closed: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._stopped: str | None = None
        # One merge at a time, or a branch that was found to merge cleanly might no longer.
        self._merging = trio.StrictFIFOLock()

    @property
    def left_open(self) -> list[Task]:
        """The tasks that were tried and not closed."""
        return [task for task in self._tried.values() if task.id not in self._closed]

    async def waiting(self) -> list[Task]:
        """Read the tracker, and give the open tasks that this fleet has yet to try."""
        listed = await self._fleet.step("list tasks", self._unclaimed_tasks)
        self._listed = list({t.id: t for t in msgspec.convert(listed, list[Task])}.values())
        room = self._max_tasks - len(self._tried)
        if room <= 0:
            self.stop(f"`max_tasks` is {self._max_tasks}.")
        offered = [] if self._stopped else [t for t in self._untried() if not t.is_empty][:room]
        return [task for task in offered if self._fleet.replaying or self._claim(task)]

    async def _unclaimed_tasks(self) -> list[Task]:
        """Without those that another fleet has, which may read the same tasks by another query."""
        tasks = await self._tracker.open_tasks(self._repository.root)
        return [
            task
            for task in tasks
            if task.id in self._claimed or not is_claimed(self._repository, f"task:{task.branch}")
        ]

    def _claim(self, task: Task) -> bool:
        """A task stays this fleet's to its end, also between its runs and until it is closed."""
        if task.id not in self._claimed:
            with suppress(UsageError):
                self._claims.enter_context(claim(self._repository, f"task:{task.branch}", task.id))
                self._claimed.add(task.id)
        return task.id in self._claimed

    def stop(self, reason: str) -> None:
        """From now on no task is waiting. The report gives this reason for those not started."""
        self._stopped = self._stopped or reason

    @asynccontextmanager
    async def attempt(self, task: Task) -> AsyncIterator[Branch]:
        """Gives the task's branch. A failed run or `LeftOpen` ends the block, and only that."""
        self._tried[task.id], self._reasons[task.id] = task, "The script did not merge it."
        await self._fleet.step(f"prepare {task.id}", self._drop_if_merged, task.branch)
        try:
            yield Branch(task.branch)
        except RunError as error:
            result = error.result
            self._reasons[task.id] = _explain(error)
            if result.error and result.error.kind in SHARED_FAULTS:
                self.stop(f"The fault of `{result.name}` would only come again.")
            if result.error and result.error.kind == "failure_signal":
                name = f"note {result.run_id}"
                await self._fleet.step(name, partial(self._leave_note, task.branch, result))
        except LeftOpen as error:
            self._reasons[task.id] = str(error)
        # Not a step: a resumed attempt may have got further than the one on record.
        if not self._fleet.replaying and await self._drop_if_merged(task.branch):
            where = f"on the branch {task.branch}"
            if where not in self._reasons[task.id]:
                self._reasons[task.id] += f" Its work is {where}."

    @asynccontextmanager
    async def scratch_branch(self) -> AsyncIterator[Branch]:
        """For a run that is only to look, such as a planner's: whatever it commits never lands."""
        name = f"sandreel/scratch-{chain_of(self._fleet.id)}"
        try:
            yield Branch(name)
        except RunError:
            # Under a name of its own, since on resume the block may end well.
            await self._fleet.step("drop failed scratch", self._drop, name)
            raise
        await self._fleet.step("drop scratch", self._drop, name)

    async def merge_and_close(self, task: Task, *, conflict_prompt: str | PathLike[str]) -> None:
        """Land the task's branch through the merge queue and the check, and then close the task.

        An agent gets `conflict_prompt` only if the branch conflicts, in its text or in the check.
        """
        async with self._merging:
            resolutions = 0
            while not await self._merge(task):
                if resolutions == MOST_RESOLUTIONS:
                    raise LeftOpen(f"It still conflicts with {self._target}.")
                resolutions += 1
                resolved = await self._fleet.run(
                    name=f"resolve {task.id}",
                    prompt_file=conflict_prompt,
                    prompt_args=task.args,
                    strategy=Branch(task.branch),
                    max_iterations=3,
                    # The target may bring your own changes to .sandreel/. The merge still looks.
                    allow_protected=True,
                )
                require_signal(resolved)
        close = partial(self._tracker.close_task, self._repository.root)
        try:
            await self._fleet.step(f"close {task.id}", close, task)
        except (TrackerError, UsageError) as error:
            raise LeftOpen(f"It was merged, but could not be closed: {error}") from error
        self._closed.add(task.id)

    async def _merge(self, task: Task) -> bool:
        outlook = await self._fleet.step(f"compare {task.id}", self._compare, task.branch)
        if outlook == "same":
            raise LeftOpen("The agent changed nothing. If nothing was needed, close it yourself.")
        if outlook == "conflict":
            return False
        try:
            await self._fleet.land(task.branch, name=f"merge {task.id}")
        except CheckError:
            return False
        return True

    async def _compare(self, branch: str) -> Literal["same", "clean", "conflict"]:
        """A failed run fails the fleet, so a conflict is looked for and not run into."""
        repository, target = self._repository, f"refs/heads/{self._target}"
        tip = await repository.tip(branch)
        if tip is None:
            return "same"
        merged = await repository.run("merge-tree", "--write-tree", target, tip, accept=(1,))
        if merged.code:
            return "conflict"
        tree = await repository.git("rev-parse", f"{target}^{{tree}}")
        if merged.text == tree:
            return "same"
        if checkout := await repository.checked_out_at(self._target):
            paths = await in_the_way(repository, checkout, target, merged.text)
            # A submodule's checkout is never in a merge's way.
            if edited := ", ".join(p for p in paths if not (checkout / p / ".git").exists()):
                # Raised, so that the step is not recorded and a resumed script looks again.
                raise LeftOpen(
                    f"It would overwrite what is not committed at {checkout} ({_brief(edited)}); "
                    "commit or move that, and run `sandreel resume`."
                )
        return "clean"

    async def _leave_note(self, branch: str, result: Result[Any]) -> None:
        """Put why an agent gave up into an empty commit, where the next one reads it."""
        repository = self._repository
        tip = await self._drop_if_merged(branch) and await repository.tip(branch)
        if not tip or await repository.checked_out_at(branch):
            return
        lines = [f"Left open by `{result.name}`", "", *result.text[-NOTE_LENGTH:].splitlines()]
        message = "\n".join(map(printable, lines))
        note = await repository.commit_tree(f"{tip}^{{tree}}", (tip,), message)
        await repository.git("update-ref", f"refs/heads/{branch}", note, tip)

    async def _drop_if_merged(self, branch: str) -> bool:
        """Says whether it holds unmerged work. An empty one would start a later try in the past."""
        tip = await self._repository.tip(branch)
        if tip and not await self._repository.is_ancestor(tip, f"refs/heads/{self._target}"):
            return True
        await self._drop(branch, tip)
        return False

    async def _drop(self, branch: str, tip: str | None = None) -> None:
        tip = tip or await self._repository.tip(branch)
        if tip and not await self._repository.checked_out_at(branch):
            await self._repository.run("update-ref", "-d", f"refs/heads/{branch}", tip, accept=(1,))

    def _untried(self) -> list[Task]:
        return [task for task in self._listed if task.id not in self._tried]

    def _report(self) -> int:
        """Returns how many tasks are undone."""
        lines = []
        for task in self._tried.values():
            if task.id in self._closed:
                lines.append(f"{task.id}: merged into {self._target}, and closed.")
            else:
                lines.append(f"{task.id}: left open. {self._reasons[task.id]}")
        untried = self._untried()
        for task in untried:
            if task.is_empty:
                lines.append(f"{task.id}: not started. It is empty; write the task.")
        if names := ", ".join(task.id for task in untried if not task.is_empty):
            lines.append(f"{names}: not started. {self._stopped or ''}".strip())
        print("\n".join(map(printable, lines)) or "There are no open tasks.", flush=True)
        return len(self.left_open) + len(untried)


@asynccontextmanager
async def open_backlog(
    fleet: Fleet, tracker: Tracker, *, max_tasks: int = 100
) -> AsyncIterator[Backlog]:
    """On leaving, print what became of each task, and exit with status 1 if any is undone."""
    if scripts.retries_failed():
        raise UsageError("Tasks that were left open are tried again by `sandreel start`; use that.")
    repository = fleet._repository
    require_merging(read_config(repository.root))
    target = await fleet.step("find the target", repository.current_branch)
    if target is None:
        raise UsageError("HEAD is detached, so there is no branch to merge into; check one out.")
    if isinstance(tracker, Commands):
        fleet._runs_on_host(tracker.list_tasks, tracker.close)
    backlog = Backlog(fleet, tracker, repository, target, max_tasks)
    try:
        with backlog._claims as claims:
            if not fleet.replaying:
                name = f"backlog:{repository.root}:{tracker!r}"
                claims.enter_context(claim(repository, name, "these tasks"))
            yield backlog
    except RunError as error:  # Of a run that is no task's, such as a planner's.
        backlog._stopped = f"`{error.result.name}` failed: {_explain(error)}"
    except Exception:
        if backlog._tried:
            backlog._report()
        raise
    if undone := backlog._report():
        raise SystemExit(f"Tasks left undone: {undone} of {undone + len(backlog._closed)}.")


def _explain(error: RunError) -> str:
    cause = _brief(str(error))
    stop = "" if cause.endswith((".", "!", "?")) else "."
    # An agent whose work fails the check has only said that it was done.
    more = _more_on(error.result, quote=not isinstance(error, CheckError))
    return f"{cause}{stop} {more}".strip()


def _brief(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 400 else f"{line[:200]} … {line[-200:]}"


def _more_on(result: Result[Any], quote: bool = True) -> str:
    if not result.iterations:
        return ""
    said = " ".join(result.text.replace(DEFAULT_SIGNAL, "").split())
    ending = said if len(said) <= 400 else f"…{said[-400:]}"
    words = f'It said: "{ending}" ' if quote and said else ""
    return f"{words}See `sandreel why {chain_of(result.run_id)}`."
