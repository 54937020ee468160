"""A planner picks tasks for the free slots, and each is implemented, merged and closed.

Run this with `sandreel start`. The agent, the sandbox and the check are set in config.toml.
"""

from dataclasses import dataclass
from functools import partial

import trio

from sandreel import Fleet, Output, fleet, trackers
from sandreel.backlog import Backlog, Choice, open_backlog, require_signal
from sandreel.trackers import Task

TRACKER = trackers.Folder(".sandreel/tasks")


async def plan(f: Fleet, backlog: Backlog, choice: Choice) -> list[Task]:
    """The tasks that can be done now, side by side."""

    @dataclass
    class Plan:
        ids: list[str]

        def __post_init__(self) -> None:  # The planner is shown this error, and tries again.
            if unknown := set(self.ids) - {task.id for task in choice.waiting}:
                raise ValueError(f"these are not among the waiting tasks: {sorted(unknown)}")

    async with backlog.scratch_branch() as branch:
        planned = await f.run(
            name="plan",
            prompt_file=".sandreel/plan.md",
            prompt_args=choice.args,
            output=Output.object("plan", Plan, max_retries=2),
            strategy=branch,
            max_iterations=1,
            check="true",  # A task may be to fix the real check.
        )
    return [task for task in choice.waiting if task.id in planned.output.ids]


async def do(f: Fleet, backlog: Backlog, task: Task) -> None:
    async with backlog.attempt(task) as branch:
        work = await f.run(
            name=f"implement {task.id}",
            prompt_file=".sandreel/implement.md",
            prompt_args=task.args,
            strategy=branch,
            max_iterations=5,
        )
        require_signal(work)
        await backlog.merge_and_close(task, conflict_prompt=".sandreel/merge.md")


async def main() -> None:
    async with fleet("parallel-planner") as f, open_backlog(f, TRACKER) as backlog:
        await backlog.work_through(partial(do, f, backlog), choose=partial(plan, f, backlog))


if __name__ == "__main__":
    trio.run(main)
