"""What `rerun` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.supervisor.rerun_judge import all_seen
from sandreel.events.rerun import Difference, RerunVerdict, TurnAt
from sandreel.events.values import Failure


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """One run's re-run. `verdict` has all that was seen, and the properties are the main points.

    `error` says why the re-run could not start or go on. `paths` differ between the two trees.
    `not_repeated` is the original's failure, if a re-run has no part in which that could arise.
    """

    original: str
    name: str | None = None
    run_id: str | None = None
    log: Path | None = None
    source: str | None = None
    verdict: RerunVerdict = field(default_factory=RerunVerdict)
    paths: tuple[str, ...] = ()
    not_repeated: Failure | None = None
    error: Failure | None = None
    saved_ref: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def same_tree(self) -> bool | None:
        return self.verdict.same_tree

    @property
    def same_outcome(self) -> bool | None:
        return self.verdict.same_outcome

    @property
    def failure_gone(self) -> bool | None:
        return self.verdict.failure_gone

    @property
    def parted(self) -> TurnAt | None:
        return self.verdict.parted

    @property
    def difference(self) -> Difference | None:
        return self.verdict.difference

    @property
    def same(self) -> bool:
        """Whether the tree and the outcome were both seen to be the same."""
        return bool(self.same_tree and self.same_outcome and not self.error)

    def as_dict(self) -> dict[str, Any]:
        fields = vars(self) | {"log": self.log and str(self.log)}
        del fields["verdict"]
        verdict = msgspec.structs.asdict(self.verdict)
        plain: dict[str, Any] = msgspec.to_builtins({"same": self.same, **verdict, **fields})
        return plain


@dataclass(frozen=True)
class Reruns:
    """The re-runs of several runs, or of a fleet's."""

    runs: list[Rerun]

    @property
    def same_tree(self) -> bool | None:
        return all_seen([run.same_tree for run in self.runs])

    @property
    def same_outcome(self) -> bool | None:
        return all_seen([run.same_outcome for run in self.runs])

    @property
    def same(self) -> bool:
        return all(run.same for run in self.runs)

    def as_dict(self) -> dict[str, Any]:
        points = {name: getattr(self, name) for name in ("same", "same_tree", "same_outcome")}
        return points | {"runs": [run.as_dict() for run in self.runs]}
