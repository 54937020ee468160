"""Values that events carry. They are stored, so each grows only by fields with defaults."""

from typing import Any, Literal, TypeVar

import msgspec

from sandreel.events.base import Prose

Number = TypeVar("Number", int, float)
Status = Literal["completed", "finished", "failed", "cancelled"]


class Value(msgspec.Struct, frozen=True):
    """A frozen record."""


class Failure(Value, frozen=True, omit_defaults=True):
    """Why something failed. `resets_at` is the Unix time at which a spent quota comes back.

    `data` holds the values that it was decided on, and `message` puts them into words.
    No restart mends a `final` failure, whatever its kind.
    """

    kind: str
    message: Prose
    resets_at: float | None = None
    final: bool = False
    data: dict[str, Any] = {}


def _add(left: Number | None, right: Number | None) -> Number | None:
    if left is None or right is None:
        return right if left is None else left
    return round(left + right, 9)


class Usage(Value, frozen=True):
    """Tokens and money. None means unknown. `input_tokens` leaves out the cached ones."""

    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(_add, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))

    def __sub__(self, other: "Usage") -> "Usage":
        return self + Usage(*(value and -value for value in msgspec.structs.astuple(other)))

    @property
    def tokens(self) -> int:
        """All the tokens that are known, cached ones included."""
        return sum(count or 0 for count in msgspec.structs.astuple(self)[:4])


class Checkpoint(Value, frozen=True):
    """A state of the workspace: its HEAD, and a commit whose tree holds its files."""

    head: str
    snapshot: str | None = None


class Past(Value, frozen=True):
    """What a landing builds on.

    `landed` is the newest commit of the work that was in the branch, `own` are those that have
    landed from this workspace, and `start` was HEAD when the agent began.
    """

    landed: str
    own: tuple[str, ...]
    start: str


class SavedWork(Value, frozen=True):
    """What came back from the workspace into the user's repository.

    `commits` are those under `head` that no local branch of the user's has, oldest first.
    `files` is the id of the snapshot's tree. `dirty`: there are changes that `head` lacks.
    `extra`: a branch, tag, stash or worktree has commits that `head` lacks.
    `stranded` says what could not come back, if anything.
    `paths` are those that any of `commits` changes, and `edited` those with uncommitted changes.
    """

    ref: str
    head: str
    snapshot: str
    files: str
    commits: tuple[str, ...] = ()
    dirty: bool = False
    extra: bool = False
    stranded: str | None = None
    paths: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
