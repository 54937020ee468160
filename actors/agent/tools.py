"""The tool calls and background tasks that an agent has open."""

from sandreel.actors.agent.protocol import TaskEnded, TaskStarted, ToolCall, ToolResult

MOST_OPEN_TOOLS = 1000
"""Keeps memory bounded when an agent never ends what it starts."""


class OpenTools:
    def __init__(self) -> None:
        self._calls: dict[str, str] = {}
        self._tasks: dict[str, TaskStarted] = {}
        # The results of calls that have returned while their tasks go on.
        self._early: dict[str, ToolResult] = {}

    def __bool__(self) -> bool:
        return bool(self._calls or self._tasks)

    @property
    def names(self) -> list[str]:
        """The calls, newest first, and then the tasks that belong to none."""
        tasks = (task.name for task in self._tasks.values() if task.call not in self._calls)
        return [*reversed(self._calls.values()), *tasks]

    def start(self, item: ToolCall | TaskStarted) -> None:
        if isinstance(item, ToolCall):
            self._calls[item.id] = item.name
        else:
            self._tasks[item.id] = item
        for held in (self._calls, self._tasks, self._early):
            if len(held) > MOST_OPEN_TOOLS:
                del held[next(iter(held))]

    def end(self, item: ToolResult | TaskEnded) -> ToolResult | None:
        """The result of the call that this closes, if it closes one."""
        if not isinstance(item, ToolResult):
            task = self._tasks.pop(item.id, None)
            result = self._early.pop(task.call, None) if task and task.call else None
            return result and self.end(result)
        if item.id not in self._calls:
            return None
        if self._tasks and any(task.call == item.id for task in self._tasks.values()):
            self._early[item.id] = item
            return None
        del self._calls[item.id]
        return item
