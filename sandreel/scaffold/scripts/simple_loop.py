"""One task after another: implement it on a branch, merge it, close it.

Run this with `sandreel start`. The agent, the sandbox and the check are set in config.toml.
"""

import trio

from sandreel import Fleet, fleet, trackers
from sandreel.backlog import Backlog, open_backlog, require_signal
from sandreel.trackers import Task

TRACKER = trackers.Folder(".sandreel/tasks")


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
    async with fleet("simple-loop") as f, open_backlog(f, TRACKER) as backlog:
        while tasks := await backlog.waiting():
            await do(f, backlog, tasks[0])


if __name__ == "__main__":
    trio.run(main)
