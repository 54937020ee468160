"""Which runs an audit is about: those that are named, and those that pass its filters."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TypeAlias

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import LOG
from sandreel.actors.inputs import known_names
from sandreel.events.spec import chain_of
from sandreel.replay.catalog import chain, resolve
from sandreel.replay.index import Run, gather
from sandreel.replay.summary import Spend, Summary
from sandreel.replay.summing import summarise

When: TypeAlias = datetime | date | str
Names: TypeAlias = str | Iterable[str]

STATUSES = ("completed", "finished", "failed", "cancelled", "running", "crashed", "damaged")
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([mhdw])")
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
# A log may be someone else's, so an id in it must not lead out of the folder of runs.
_PLAIN_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,62}")


@dataclass(frozen=True)
class Filters:
    since: datetime | None
    until: datetime | None
    agents: frozenset[str]
    statuses: frozenset[str]
    branches: frozenset[str]

    @classmethod
    def of(
        cls, since: When | None, until: When | None, agent: Names, status: Names, branch: Names
    ) -> "Filters":
        agents, statuses, branches = (
            frozenset([given] if isinstance(given, str) else given)
            for given in (agent, status, branch)
        )
        known_names(statuses, STATUSES, "status")
        start, end = _moment("since", since), _moment("until", until)
        if start and end and start >= end:
            raise UsageError("`since` is not before `until`; swap them.")
        agents |= {name.replace("_", "-") for name in agents}
        return cls(start, end, agents, statuses, branches)

    def admits(self, run: Run) -> bool:
        if self.statuses and run.status not in self.statuses:
            return False
        if self.branches and run.first.branch not in self.branches:
            return False
        if self.agents:
            used = (spend.agent for link in run.links for spend in link.spends)
            if self.agents.isdisjoint((run.first.agent, *used)):
                return False
        return not (self.since or self.until) or any(
            self._within(link.started, link.updated) for link in run.links
        )

    def counts(self, spend: Spend) -> bool:
        """By when it began, so that the totals of adjoining times add up."""
        by_agent = not self.agents or spend.agent in self.agents
        return by_agent and self._within(spend.time, spend.time)

    def _within(self, start: datetime, end: datetime) -> bool:
        return (not self.since or end >= self.since) and (not self.until or start < self.until)


def _moment(option: str, given: When | None) -> datetime | None:
    """A time with no zone is local. `until` a day takes in that day."""
    if given is None:
        return None
    text = given.strip() if isinstance(given, str) else given.isoformat()
    try:
        if age := _AGE.fullmatch(text):
            return datetime.now(UTC) - timedelta(seconds=float(age[1]) * _SECONDS[age[2]])
        moment = datetime.fromisoformat(text)
        if option == "until" and len(text) <= len("2026-12-31"):
            moment += timedelta(days=1)
        return moment.astimezone()
    except (ValueError, OverflowError):
        raise UsageError(
            f"`{option}` is {text!r}; give a day (2026-12-31), a time (2026-12-31T08:00) "
            "or an age (90m, 12h, 7d, 2w)."
        ) from None


def named_runs(names: Sequence[str], cwd: Path) -> tuple[list[Run], list[Run]]:
    """Those runs with all that they name, and then the fleets and sandboxes that they are in."""
    found: dict[str, tuple[str, Summary]] = {}
    logs = list(dict.fromkeys(log for name in names for log in resolve(name, cwd)))
    seen = set(logs)
    for log in logs:
        summary = summarise(log)
        other, known = found.setdefault(summary.run_id, (str(log), summary))
        if (known.hash, known.status) != (summary.hash, summary.status):
            raise UsageError(
                f"{other} and {log} are different logs of {summary.run_id}; audit each alone."
            )
        for run_id, _ in summary.named:
            is_parent = chain_of(run_id) == chain_of(summary.run_id)
            more = [one for one in beside(log, run_id, not is_parent) if one not in seen]
            seen.update(more)
            logs += more
    around: dict[str, tuple[str, Summary]] = {}
    members = list(found.values())
    for path, member in members:
        owner = member.owner
        for log in beside(Path(path), owner, whole_chain=True) if owner else ():
            if log.parent.name not in found and log.parent.name not in around:
                members.append(around.setdefault(log.parent.name, (str(log), summarise(log))))
    return gather(found.values()), gather(around.values())


def beside(log: Path, run_id: str, whole_chain: bool = False) -> list[Path]:
    """That run's log, if it lies beside this one."""
    runs = log.absolute().parent.parent
    if not _PLAIN_ID.fullmatch(run_id):
        return []
    own = [runs / run_id / LOG] if os.path.isfile(runs / run_id / LOG) else []
    return list(dict.fromkeys(own + chain(runs, run_id))) if whole_chain and own else own
