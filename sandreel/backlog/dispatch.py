"""Keep a fleet's slots busy with a backlog's tasks.

One step at a time waits until there is something to start, and its result says what. Timing and
polling stay inside the step, so a resumed or replayed script starts the same tasks.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import trio

from sandreel.actors.errors import SandreelError
from sandreel.api.result import RunError
from sandreel.backlog.standing import Listed
from sandreel.trackers import Task

if TYPE_CHECKING:
    from sandreel.backlog.backlog import Backlog

POLL_SECONDS = 30
"""How often a tracker is read, unless it has a `poll_seconds` of its own."""
_STUCK = ("needs_you", "in_review", "rejected", "on_hold", "faulty")


def as_json(tasks: Iterable[Task]) -> str:
    shown = [{"id": task.id, "title": task.title, "body": task.body} for task in tasks]
    return msgspec.json.format(msgspec.json.encode(shown).decode())


@dataclass(frozen=True)
class Choice:
    """What a planner chooses from, and what it must know of the other tasks.

    Those `left_open` cannot be done now: they have failed, or wait for a person.
    """

    waiting: list[Task]
    under_way: list[Task]
    left_open: list[Task]

    @property
    def args(self) -> dict[str, str]:
        """For `prompt_args`."""
        return {
            "TASKS": as_json(self.waiting),
            "UNDER_WAY": as_json(self.under_way),
            "LEFT_OPEN": as_json(self.left_open),
        }


Do = Callable[[Task], Awaitable[object]]
Choose = Callable[[Choice], Awaitable[Iterable[Task]]]


class _Offer(msgspec.Struct):
    """With nothing to `start` and nothing to `choose_from`, the work is over."""

    listed: list[Listed]
    start: list[str]
    choose_from: list[str]
    under_way: list[str]
    left_open: list[str]
    ended: int
    progress: tuple[int, bool]


class Dispatcher:
    def __init__(self, backlog: "Backlog", do: Do, choose: Choose | None) -> None:
        self._backlog, self._do, self._choose = backlog, do, choose
        self._under_way: list[str] = []
        self._ended = 0
        self._passed_over: tuple[int, set[str]] = (0, set())
        """The tasks that the planner held back, and how many had ended by then."""
        self._errors: list[Exception] = []

    async def run(self) -> None:
        while True:
            last = await self._until_idle()
            if self._errors:
                raise self._errors[0]
            # After a resume, tasks may have got further than they had when the work ended.
            if last is None or last.progress == self._progress():
                return

    def _progress(self) -> tuple[int, bool]:
        return len(self._backlog._closed), self._backlog._stopped is not None

    async def _until_idle(self) -> _Offer | None:
        backlog = self._backlog
        async with trio.open_nursery() as nursery:
            try:
                while True:
                    recorded = await backlog._fleet.step("next tasks", self._wait_for_tasks)
                    offer = msgspec.convert(recorded, _Offer)
                    backlog._take_in(offer.listed)
                    if not (offer.start or offer.choose_from):
                        return offer
                    for task in backlog._reserve(offer.start or await self._plan(offer)):
                        self._under_way.append(task.id)
                        nursery.start_soon(self._work_on, task)
                        await trio.lowlevel.checkpoint()  # So that they queue in this order.
            except Exception as error:  # What is under way goes on to its end.
                self._errors.append(error)
        return None

    async def _plan(self, offer: _Offer) -> list[str]:
        assert self._choose
        groups = offer.choose_from, offer.under_way, offer.left_open
        choice = Choice(*([self._backlog._task(name) for name in group] for group in groups))
        named = {task.id for task in await self._choose(choice)}
        self._passed_over = offer.ended, set(offer.choose_from) - named
        if not named.intersection(offer.choose_from) and not offer.under_way:
            self._backlog.stop("The planner chose none.")
        return [name for name in offer.choose_from if name in named]

    async def _work_on(self, task: Task) -> None:
        try:
            await self._do(task)
        except RunError:
            pass  # As in `Fleet.map`: the fleet's result has it.
        except Exception as error:
            self._errors.append(error)
            self._backlog.stop(f"The script failed on {task.id}.")
        finally:
            self._under_way.remove(task.id)
            self._ended += 1
            self._backlog._changed.set()

    async def _wait_for_tasks(self) -> _Offer:
        backlog = self._backlog
        while True:
            backlog._changed = changed = trio.Event()
            under_way, ended, progress = list(self._under_way), self._ended, self._progress()
            # A task that is being merged needs no slot.
            free = backlog._slots - len(set(under_way) - backlog._delivering)
            try:
                listed = await backlog._read(free)
            except SandreelError:
                if not under_way:  # Otherwise the tracker has time to come back.
                    raise
            else:
                start, choose_from = self._pick(backlog._offered(listed), free, ended)
                if start or choose_from or not under_way:
                    left = [task.id for task in backlog.left_open if task.id not in under_way]
                    left += (t.id for t in listed if t.standing in _STUCK and t.id not in left)
                    brief = _without_texts(listed, start)
                    return _Offer(brief, start, choose_from, under_way, left, ended, progress)
            with trio.move_on_after(getattr(backlog._tracker, "poll_seconds", POLL_SECONDS)):
                await changed.wait()

    def _pick(self, ready: list[Listed], free: int, ended: int) -> tuple[list[str], list[str]]:
        """The tasks to start, or else those to show the planner."""
        if free <= 0:
            return [], []
        plans = self._choose is not None and not self._backlog._only
        if start := [task.id for task in ready if task.follows_up or not plans]:
            return start[:free], []
        then, held_back = self._passed_over
        has_news = ended > then or any(task.id not in held_back for task in ready)
        return [], [task.id for task in ready if has_news]


def _without_texts(listed: list[Listed], start: list[str]) -> list[Listed]:
    """Or the log would hold every task's text once for each task."""
    keep = set(start) or {task.id for task in listed if task.standing == "ready"}
    return [
        task if task.id in keep else msgspec.structs.replace(task, body="", notes="")
        for task in listed
    ]
