"""How a listed task stands, and what its dependencies make of that."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from msgspec.structs import asdict, replace

from sandreel.replay.wording import some_of
from sandreel.trackers import Task

Standing = Literal[
    "ready",
    "blocked",  # by a dependency
    "on_hold",
    "faulty",
    "needs_you",
    "in_review",
    "rejected",  # its pull request was closed
    "done",
    "tried",  # by this fleet
    "not_ours",  # another fleet has it, or `--only` leaves it out
]


class Listed(Task, frozen=True, omit_defaults=True):
    """What a fleet records of a task. Logs of 0.1.0 have only the id, the title and the body."""

    standing: Standing = "ready"
    reason: str = ""
    follows_up: bool = False
    """It has an answer or a review to go on with, so there is nothing to plan."""
    messages: tuple[str, ...] = ()
    """The ids of those that waited for it. A fleet tries a task again only for a newer one."""
    pull_request: str = ""
    feedback: tuple[str, ...] = ()
    """The ids of the comments and failed jobs that its notes hold."""

    @classmethod
    def of(cls, task: Task) -> "Listed":
        return cls(**{name: getattr(task, name) for name in Task.__struct_fields__})

    @property
    def task(self) -> Task:
        return Task(**{k: v for k, v in asdict(self).items() if k in Task.__struct_fields__})

    def stands(self, standing: Standing, reason: str = "") -> "Listed":
        return replace(self, standing=standing, reason=reason)

    def anew(self) -> "Listed":
        """On a branch of its own, since the last one belongs to a pull request that has ended."""
        return replace(self, edition=self.edition + 1, pull_request="").stands("ready")

    def noting(self, *notes: str) -> "Listed":
        return replace(self, notes="\n\n".join(filter(None, (self.notes, *notes))))


def with_dependencies(listed: Sequence[Listed]) -> list[Listed]:
    """A ready task is blocked while one that it depends on is open, and faulty in a cycle."""
    still_open = {one.id for one in listed if one.standing != "done"}
    needs = {one.id: [name for name in one.depends_on if name in still_open] for one in listed}
    cycles, judged = _cycles(needs), []
    for one in listed:
        if one.standing == "ready" and one.id in cycles:
            one = one.stands("faulty", cycles[one.id])
        elif one.standing == "ready" and needs[one.id]:
            one = one.stands("blocked", f"It waits for {some_of(needs[one.id], 5)}.")
        judged.append(one)
    return judged


def _cycles(needs: dict[str, list[str]]) -> dict[str, str]:
    """What to say of each task that is in one."""
    found: dict[str, str] = {}
    graph = {name: others for name, others in needs.items() if others}
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            shown = " → ".join(cycle if len(cycle) <= 12 else [*cycle[:10], "…", cycle[-1]])
            for name in cycle[1:]:
                found[name] = f"Its dependencies form a cycle ({shown}); remove one of them."
                del graph[name]
        else:
            return found
