"""A task, and what a tracker must do."""

import os
import re
from hashlib import sha256
from pathlib import Path
from typing import Protocol

import msgspec

from sandreel.actors.errors import SandreelError


class TrackerError(SandreelError):
    """The tasks could not be listed, or one could not be closed."""


class Task(msgspec.Struct, frozen=True):
    id: str
    title: str
    body: str = ""
    depends_on: tuple[str, ...] = ()
    """It does not start while a task with one of these ids is open."""
    on_hold: str = ""
    """Why the user has put it aside."""
    problem: str = ""
    """What the user must mend before it can start."""
    notes: str = ""
    """What its agent must know besides, such as the comments of a review."""
    edition: int = 1
    """It counts up when a task is to be done anew after its pull request has ended."""

    @property
    def branch(self) -> str:
        """The same in every fleet, so that a later one goes on with unfinished work."""
        slug = "-".join(re.findall(r"[a-z0-9]+", self.id.lower()))[:60]
        if slug != self.id:
            slug += f"-{sha256(os.fsencode(self.id)).hexdigest()[:6]}"
        return f"sandreel/task-{slug}" + (f".{self.edition}" if self.edition > 1 else "")

    @property
    def is_empty(self) -> bool:
        return not (self.title or self.body)

    @property
    def digest(self) -> str:
        """It changes with the task's text, but not when someone ticks a box in it."""
        body = re.sub(r"(?<=[-*+] \[)[xX](?=\])", " ", self.body)
        return sha256(msgspec.json.encode([self.title, body])).hexdigest()[:16]

    @property
    def args(self) -> dict[str, str]:
        """For `prompt_args`: the whole task, as `{{TASK}}`."""
        title = "" if self.title in ("", self.id) else f": {self.title}"
        parts = (f"Task {self.id}{title}", self.body, self.notes)
        return {"TASK": "\n\n".join(filter(None, parts)).strip()}


class Tracker(Protocol):
    """`root` is the repository's. Raise `TrackerError` for a failure."""

    async def open_tasks(self, root: Path) -> list[Task]:
        """In the order in which to do them."""

    async def close_task(self, root: Path, task: Task) -> None:
        """After a crash it may be called again for a task that it has closed."""
