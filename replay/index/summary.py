"""What one log comes to, in a form that is small enough to keep for every run."""

from collections.abc import Container
from datetime import datetime
from typing import Literal

import msgspec

from sandreel.events.fleet import Call
from sandreel.events.outcome import Message
from sandreel.events.spec import Person
from sandreel.events.tasks import TaskReported
from sandreel.events.values import Failure, Usage
from sandreel.replay.model.queueing import Waiting
from sandreel.replay.model.work import Landed


class Spend(msgspec.Struct, gc=False):
    """What an `AgentTurn` used. `seq` is the last event that told of it."""

    time: datetime
    seq: int
    agent: str
    model: str | None
    usage: Usage
    unpriced: bool = False


class Summary(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """One log, as far as it can be read.

    `status` is the run's own, or `running`, `crashed` or `damaged`. `usage`, `iterations` and
    `commits` take in the logs that this one resumes, and `carried` is their usage. `spends`,
    `landings`, `files` and `saved` (each commit that came back, landed or not) are its own.

    `key` is the key of a valid seal, trusted or not. `named` are the logs that this one
    speaks of, with their last hashes if it gives them. `flaw` is `altered`, `unreadable` or
    `incomplete`, `problem` says how, and `line` where.
    """

    run_id: str
    started: datetime
    updated: datetime
    status: str = "crashed"
    kind: Literal["run", "fleet", "sandbox"] = "run"
    name: str | None = None
    owner: str | None = None
    borrowed: bool = False
    for_shell: bool = False
    started_by: Person | None = None
    agent: str | None = None
    model: str | None = None
    sandbox: str | None = None
    image: str | None = None
    branch: str | None = None
    prompt: str = ""
    prompt_file: str | None = None
    error: Failure | None = None
    signal_missing: bool = False
    usage: Usage = Usage()
    carried: Usage | None = None
    spends: tuple[Spend, ...] = ()
    iterations: int = 0
    tool_calls: int = 0
    commits: tuple[str, ...] = ()
    saved: tuple[str, ...] = ()
    landings: tuple[Landed, ...] = ()
    files: tuple[str, ...] = ()
    task: str | None = None
    """The key of the task that a run works on."""
    messages: tuple[Message, ...] = ()
    tasks: tuple[tuple[datetime, TaskReported], ...] = ()
    """A fleet's last report on each of its tasks."""
    queued: Waiting | None = None
    interactive: bool = False
    has_task_file: bool = False
    events: int = 0
    hash: str = ""
    key: str | None = None
    named: tuple[tuple[str, str | None], ...] = ()
    recording: tuple[int, int, int, int, int] | None = None
    """How the file of its model exchanges stood when it was checked."""
    rerun_of: str | None = None
    unended: tuple[Call, ...] = ()
    """A fleet's runs and warm sandboxes that have no ended log: under way, queued or refused."""
    flaw: str | None = None
    problem: str | None = None
    line: int | None = None

    def integrity(self, trusted: Container[str]) -> str:
        """Its state, as `verify` names them."""
        if self.flaw:
            return self.flaw
        if self.status in ("running", "crashed"):
            return "running" if self.status == "running" else "unfinished"
        return "unsealed" if not self.key else "sealed" if self.key in trusted else "unknown_key"

    @property
    def is_final(self) -> bool:
        """Whether the same bytes would give the same: not so if they could not be read."""
        return self.status != "running" and (self.status != "damaged" or self.line is not None)
