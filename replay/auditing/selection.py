"""Which runs an audit is about: those that are named, and those that pass its filters."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TypeAlias

from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import known_names
from sandreel.events.spec import chain_of
from sandreel.replay.index.cross_check import cross_check
from sandreel.replay.index.runs import Run, gather
from sandreel.replay.index.summariser import summarise
from sandreel.replay.index.summary import Spend, Summary
from sandreel.replay.logs.finding import chain, log_beside
from sandreel.replay.lookup import resolve

When: TypeAlias = datetime | date | str
Names: TypeAlias = str | Iterable[str]

STATUSES = ("completed", "finished", "failed", "cancelled", "running", "crashed", "damaged")
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([mhdw])")
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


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
        return cls(start, end, frozenset(map(_dashed, agents)), statuses, branches)

    def admits(self, run: Run) -> bool:
        if self.statuses and run.status not in self.statuses:
            return False
        if self.branches and run.first.branch not in self.branches:
            return False
        if self.agents and self.agents.isdisjoint(_agents_of(run)):
            return False
        return not (self.since or self.until) or any(map(self.overlaps, run.links))

    def overlaps(self, link: Summary) -> bool:
        return self._within(link.started, link.updated)

    def counts(self, spend: Spend) -> bool:
        """By when it began, so that the totals of adjoining times add up."""
        by_agent = not self.agents or _dashed(spend.agent) in self.agents
        return by_agent and self._within(spend.time, spend.time)

    def misses(self, runs: Sequence[Run]) -> Iterator[str]:
        """A misspelt name would else look like a clean audit."""
        for what, wanted, names in (
            ("agent", self.agents, (name for run in runs for name in _agents_of(run))),
            ("branch", self.branches, (run.first.branch for run in runs)),
        ):
            if wanted and (known := sorted(set(filter(None, names)))):
                listed = ", ".join(known[:10]) + " and more" * (len(known) > 10)
                for name in sorted(wanted.difference(known)):
                    yield f"No run here has the {what} {name!r}, only {listed}."

    def _within(self, start: datetime, end: datetime) -> bool:
        return (not self.since or end >= self.since) and (not self.until or start < self.until)


def _dashed(agent: str) -> str:
    """Python's `claude_code` is the log's `claude-code`."""
    return agent.replace("_", "-")


def _agents_of(run: Run) -> Iterator[str]:
    used = (spend.agent for link in run.links for spend in link.spends)
    return map(_dashed, filter(None, (run.first.agent, *used)))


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
            more = [one for one in _chain_beside(log, run_id, not is_parent) if one not in seen]
            seen.update(more)
            logs += more
    around: dict[str, tuple[str, Summary]] = {}
    members = list(found.values())
    for path, member in members:
        owner = member.owner
        for log in _chain_beside(Path(path), owner) if owner else ():
            if log.parent.name not in found and log.parent.name not in around:
                members.append(around.setdefault(log.parent.name, (str(log), summarise(log))))
    checked = cross_check([*found.values(), *around.values()])
    return gather(checked[: len(found)]), gather(checked[len(found) :])


def _chain_beside(log: Path, run_id: str, whole: bool = True) -> list[Path]:
    if not (own := log_beside(log, run_id)):
        return []
    return list(dict.fromkeys([own, *chain(own.parent.parent, run_id)])) if whole else [own]
