"""Values that events carry. They are stored, so each grows only by fields with defaults."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import msgspec

from sandreel.events.base import Prose

Number = TypeVar("Number", int, float)
Status = Literal["completed", "finished", "failed", "cancelled"]
DebrisKind = Literal["dependencies", "cache", "build output", "temporary", "large", "outside link"]
QUESTIONS = ("question", "failure_signal")
"""The agent has stopped by itself, and can go on once a person has answered."""
STORAGE_FAULTS = ("log", "workspace")
"""Failures of the disk or of git, and not of the run. A resume goes on from where they struck."""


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

    @property
    def of_publishing(self) -> bool:
        """The work is done, and only its push or its pull request is missing."""
        return bool(self.data.get("publish"))

    @property
    def question(self) -> str | None:
        """The agent's last words, if it stopped to ask or gave a failure signal."""
        return (self.data.get("words") or self.message) if self.kind in QUESTIONS else None


INTERRUPTED = Failure("interrupted", "The agent was interrupted, to be given a message.")
"""It ends an attempt, and never a run."""


def _add(left: Number | None, right: Number | None) -> Number | None:
    if left is None or right is None:
        return right if left is None else left
    return round(left + right, 9)


class Usage(Value, frozen=True):
    """Tokens and money. None means unknown. `input_tokens` leaves out the cached ones.

    `partial`: more may have been used. `estimated`: some of the cost comes from a price list.
    """

    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    partial: bool = False
    estimated: bool = False

    def __add__(self, other: "Usage") -> "Usage":
        cost = _add(self.cost_usd, other.cost_usd)
        return Usage(
            _add(self.input_tokens, other.input_tokens),
            _add(self.cache_read_tokens, other.cache_read_tokens),
            _add(self.cache_write_tokens, other.cache_write_tokens),
            _add(self.output_tokens, other.output_tokens),
            cost,
            self.partial
            or other.partial
            or (cost is not None and (self.unpriced or other.unpriced)),
            self.estimated or other.estimated,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        negated = (amount and -amount for amount in other.amounts)
        return Usage.of(map(_add, self.amounts, negated)).marked(self.partial, self.estimated)

    @classmethod
    def of(cls, amounts: Iterable[Any]) -> "Usage":
        return cls(*list(amounts))

    def marked(self, partial: bool = False, estimated: bool = False) -> "Usage":
        """With these marks as well as its own."""
        if not (partial or estimated):
            return self
        return msgspec.structs.replace(
            self, partial=self.partial or partial, estimated=self.estimated or estimated
        )

    @property
    def amounts(self) -> tuple[Any, ...]:
        """The four counts of tokens, and the cost."""
        return msgspec.structs.astuple(self)[:5]

    @property
    def tokens(self) -> int:
        """All the tokens that are known, cached ones included."""
        cached = (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)
        return (self.input_tokens or 0) + cached + (self.output_tokens or 0)

    @property
    def unpriced(self) -> bool:
        """Whether tokens were used whose cost is unknown."""
        return self.cost_usd is None and self.tokens > 0


class PriceTier(Value, frozen=True, kw_only=True):
    """Dollars per million tokens, for a request with more than `above` tokens of input."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float


class Checkpoint(Value, frozen=True):
    """A state of the workspace: its HEAD, and a commit whose tree holds its files."""

    head: str
    snapshot: str | None = None


class ChangedTests(Value, frozen=True):
    """The paths of tests that were there before the work, and that it changed or deleted."""

    changed: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()


class Report(Value, frozen=True, kw_only=True):
    """What a pull request says of a run. `text` is the end of its agent's words.

    `unfinished`: the signal that its prompt asked for never came. `hash` is its log's last.
    """

    run_id: str
    name: str | None = None
    text: str = ""
    usage: Usage = Usage()
    tests: ChangedTests = ChangedTests()
    unfinished: bool = False
    hash: str | None = None


class OpenedPullRequest(Value, frozen=True):
    """A pull request, or on GitLab a merge request."""

    url: str
    number: int


class Past(Value, frozen=True):
    """What a landing builds on.

    `landed` is the newest commit of the work that was in the branch, `own` are those that have
    landed from this workspace, and `start` was HEAD when the agent began.
    """

    landed: str
    own: tuple[str, ...]
    start: str


class Reset(Value, frozen=True):
    """HEAD went from `old` to `new` in a way that may have left the files as they were."""

    old: str
    new: str


class Carried(Value, frozen=True):
    """The run's own commits under `head`, copied onto a rewritten branch, or reworded.

    `copies` gives the original of each copy, oldest first. `commit` is where they end.
    """

    head: str
    commit: str
    copies: dict[str, str]


class Debris(Value, frozen=True):
    """A file, or a folder of `files`, that is saved but left out of the commit of leftovers."""

    path: str
    kind: DebrisKind
    files: int = 1


class IgnoredFiles(Value, frozen=True):
    """Files that the agent wrote and git ignores.

    `count` of them are all that `commit` holds, and `ref` is the snapshot with them added.
    `unsaved_count` were too large or too many. `paths` and `unsaved` name the first of each.
    """

    ref: str
    commit: str
    paths: tuple[str, ...]
    count: int
    unsaved: tuple[str, ...] = ()
    unsaved_count: int = 0


class SavedWork(Value, frozen=True):
    """What came back from the workspace into the user's repository.

    `commits` are those under `head` that no local branch of the user's has, oldest first.
    `files` is the id of the snapshot's tree. `dirty`: there are changes that `head` lacks.
    `extra`: a branch, tag, stash or worktree has commits that `head` lacks.
    `stranded` says what could not come back, if anything.
    `paths` are those that any of `commits` changes, and `edited` those with uncommitted changes.
    `resets` brought in others' commits whose changes `head` or the files may lack.
    `leftovers` is a commit of those changes on top of `head`, if it is held or has hooks to pass.
    `debris` and `held_earlier`, an earlier run's unfinished files, were left out of that commit.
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
    resets: tuple[Reset, ...] = ()
    leftovers: str | None = None
    debris: tuple[Debris, ...] = ()
    held_earlier: tuple[str, ...] = ()
    ignored: IgnoredFiles | None = None


def leftovers_ref(ref: str) -> str:
    """The ref of the `leftovers` of the work that is saved under `ref`."""
    return f"{ref}-leftovers"
