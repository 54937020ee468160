"""In rounds: a planner picks tasks, and each is implemented on a branch, merged and closed.

Run this with `sandreel start`. The agent, the sandbox and the check are set in config.toml.
"""

from dataclasses import dataclass

import trio

from sandreel import Fleet, Output, fleet, trackers
from sandreel.backlog import Backlog, as_json, open_backlog, require_signal
from sandreel.trackers import Task

TRACKER = trackers.Folder(".sandreel/tasks")


async def plan(f: Fleet, backlog: Backlog, tasks: list[Task]) -> list[Task]:
    """The tasks that can be done now, side by side."""

    @dataclass
    class Plan:
        ids: list[str]

        def __post_init__(self) -> None:  # The planner is shown this error, and tries again.
            if unknown := set(self.ids) - {task.id for task in tasks}:
                raise ValueError(f"these are not among the waiting tasks: {sorted(unknown)}")

    async with backlog.scratch_branch() as branch:
        planned = await f.run(
            name="plan",
            prompt_file=".sandreel/plan.md",
            prompt_args={"TASKS": as_json(tasks), "LEFT_OPEN": as_json(backlog.left_open)},
            output=Output.object("plan", Plan, max_retries=2),
            strategy=branch,
            max_iterations=1,
            check="true",  # A task may be to mend the real check.
        )
    return [task for task in tasks if task.id in planned.output.ids]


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
        while tasks := await backlog.waiting():
            chosen = await plan(f, backlog, tasks)
            if not chosen:
                backlog.stop("The planner chose none.")
            await f.map(lambda task: do(f, backlog, task), chosen)


if __name__ == "__main__":
    trio.run(main)
