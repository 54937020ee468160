"""A fleet. Each thing that its script asks for is a call, known by its `key`."""

from typing import Annotated, Any, Literal

from sandreel.events.base import Decision, Fact, Prose
from sandreel.events.options import Nested, Option, Topic
from sandreel.events.spec import Budget, Person
from sandreel.events.values import Failure, Status, Usage, Value

DEFAULT_PARALLEL = 4

CallKind = Literal["run", "sandbox", "step"]


class Raised(Value, frozen=True, kw_only=True):
    """An exception: the names of its class and its bases, its text, and its plain values."""

    classes: tuple[str, ...]
    message: str
    args: tuple[Any, ...]
    fields: dict[str, Any]


class Call(Value, frozen=True, kw_only=True):
    """What is known of a call. `request` is a hash of what was asked for.

    A run has `run_id`, and once it has ended `status` and the `hash` of its log's last line.
    A step that has ended has `status` and `value`. A call that never started has only `error`.
    `number` is its place among the calls, and `within` the key of its warm sandbox.

    `given_up` is how old the fleet was, in seconds, when the script itself cancelled it.
    `raised` is a step's exception. `failed_with` is why a run or sandbox failed, and a `resumable`
    run failed by a fault of the disk or of git.
    `signal_missing` is that of a run's outcome, and `task` the key of the task that it is for.
    """

    key: str
    kind: CallKind
    request: str
    number: int
    within: str | None = None
    run_id: str | None = None
    status: Status | None = None
    hash: str | None = None
    usage: Usage = Usage()
    value: Any = None
    error: Failure | None = None
    given_up: float | None = None
    raised: Raised | None = None
    resumable: bool = False
    failed_with: Failure | None = None
    signal_missing: bool = False
    task: str | None = None

    @property
    def settled(self) -> bool:
        """Whether a resumed script gets the record in place of a new attempt."""
        return self.kind != "sandbox" and self.status not in (None, "cancelled")


class FleetParent(Value, frozen=True, kw_only=True):
    """The log that this one goes on from. Ended `calls` are in the order of their release."""

    fleet_id: str
    hash: str
    calls: tuple[Call, ...]
    seconds: float


class Origin(Value, frozen=True, kw_only=True):
    """How to start the fleet again: its `script` with `argv`, or the `table` of a task file.

    `earlier` are the fleets that the script opened before this one, and `only` the tasks to
    which it was limited.
    """

    cwd: str
    script: str | None = None
    argv: tuple[str, ...] = ()
    earlier: tuple[str, ...] = ()
    table: dict[str, Any] | None = None
    only: tuple[str, ...] = ()


class FleetSpec(Value, frozen=True, kw_only=True):
    """A fleet. `branch` was checked out when it began. `secrets` names the masked variables."""

    fleet_id: str
    name: str
    repository: str
    branch: str | None
    max_parallel: Annotated[
        int, Option(Topic.FLEET, "How many runs work at a time.", least=1, what_if=True)
    ] = DEFAULT_PARALLEL
    max_checks: Annotated[
        int | None,
        Option(
            Topic.FLEET,
            "How many checks run at a time.",
            least=1,
            default="that of `max_parallel`, but 1 for checks that share the host's ports",
            what_if=True,
        ),
    ] = None
    budget: Annotated[
        Budget, Nested("fleet_budget_", "fleet(budget=Budget({}=...))", "the whole fleet")
    ]
    origin: Origin
    secrets: tuple[str, ...] = ()
    nonce: str
    parent: FleetParent | None = None
    retry_failed: bool = False
    started_by: Person | None = None


class FleetStarted(Fact, frozen=True):
    """The first line of a fleet's log."""

    format: int
    version: str
    spec: FleetSpec
    revision: int = 1


class CallMade(Fact, frozen=True):
    """The script asks for something. `slot`: it counts against `max_parallel`.

    `spends`: it may cost money, and so is refused once the budget is used up.
    """

    call: Call
    slot: bool
    spends: bool


class CallAdmitted(Decision, frozen=True):
    """The call may start. If a log of `run_id` exists, the run goes on from it."""

    key: str
    run_id: str | None


class CallRefused(Decision, frozen=True):
    """The call does not start: the fleet has stopped, or the call no longer fits its record."""

    key: str
    failure: Failure


class CallSpent(Fact, frozen=True):
    """All that the call's run has used so far."""

    key: str
    usage: Usage


class CallEnded(Fact, frozen=True):
    """The call is over. With a null `status` it gave no result, and a resume tries it again."""

    call: Call


class ResultReleased(Decision, frozen=True):
    """The script gets the result. Recorded ones (`recalled`) come first, in their old order."""

    key: str
    recalled: bool


class FleetHalted(Decision, frozen=True):
    """Every run is to stop, and no other starts. If `gentle`, what spends nothing goes on."""

    failure: Failure
    gentle: bool


class AdmissionStopped(Decision, frozen=True):
    """No more runs start, and those under way go on. A resume makes the calls `keys` again."""

    failure: Failure
    keys: tuple[str, ...]


class ScriptEnded(Fact, frozen=True):
    """The script left the fleet's block, by an exception if there is a `failure`."""

    failure: Failure | None


class FleetEnded(Decision, frozen=True, kw_only=True):
    """The last line of a finished fleet log. `runs` names its runs and their final hashes."""

    status: Status
    usage: Usage
    runs: tuple[Call, ...]
    warnings: tuple[Prose, ...]
    error: Failure | None
