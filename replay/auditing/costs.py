"""Tokens and cost, each counted once, and the ceilings on them.

All is counted from the starts of agents. A fleet's or a resumed run's own figure is a sum of
those, and so is never added in.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from operator import attrgetter

import msgspec

from sandreel.events.values import Usage
from sandreel.replay.auditing.examine import Finding
from sandreel.replay.auditing.policy import Policy
from sandreel.replay.index.runs import Run
from sandreel.replay.index.summary import Spend
from sandreel.replay.model.fold import difference

_NOTHING = Usage()


class Charge(msgspec.Struct, gc=False):
    """A spend, with the log `run_id` of the chain `run` that has it. `day` is local.

    While it is `open`, its cost may be yet to come.
    """

    run: str
    run_id: str
    fleet: str | None
    day: str
    spend: Spend
    open: bool


class Total(msgspec.Struct, gc=False):
    """`by` is `all`, `day`, `agent` or `fleet`. The cost leaves out `unpriced` starts of agents."""

    by: str
    key: str | None
    runs: int
    usage: Usage
    unpriced: int


def charges_of(run: Run, fleet: str | None) -> list[Charge]:
    found, counted = [], _NOTHING
    for link in run.links:
        spends = link.spends
        # What a log that is missing or damaged had spent is known only from the next one.
        if link.carried and (gap := difference(link.carried, counted)) != _NOTHING:
            lost = Spend(link.started, 1, link.agent or "", link.model, gap, gap.cost_usd is None)
            spends = (lost, *spends)
        for spend in spends:
            day = spend.time.astimezone().date().isoformat()
            is_open = link.status == "running" and spend is spends[-1]
            found.append(Charge(run.id, link.run_id, fleet, day, spend, is_open))
        counted = link.usage
    return found


def usage_of(charges: Sequence[Charge]) -> Usage:
    if len(charges) <= 1:
        return charges[0].spend.usage if charges else _NOTHING
    usages = [one.spend.usage for one in charges]
    columns = zip(*(usage.amounts for usage in usages), strict=True)
    known = ([value for value in column if value is not None] for column in columns)
    total = Usage.of(round(sum(values), 9) if values else None for values in known)
    return total.marked(any(one.partial for one in usages), any(one.estimated for one in usages))


def unpriced_in(charges: Sequence[Charge]) -> int:
    return sum([one.spend.unpriced for one in charges])


def _groups(charges: Sequence[Charge], by: str) -> dict[str | None, list[Charge]]:
    groups = defaultdict(list)
    key = attrgetter("spend.agent" if by == "agent" else by)
    for one in charges:
        groups[key(one)].append(one)
    return groups


def totals(charges: Sequence[Charge]) -> list[Total]:
    """Each `by` adds up to the whole: runs in no fleet have a row whose key is null."""
    rows: list[tuple[str, str | None, Sequence[Charge]]] = []
    for by in ("day", "agent", "fleet"):
        groups = sorted(_groups(charges, by).items(), key=lambda group: group[0] or "~")
        rows += ((by, key, group) for key, group in groups)
    return [
        Total(by, key, len({one.run for one in group}), usage_of(group), unpriced_in(group))
        for by, key, group in (*rows, ("all", None, charges))
    ]


def over_ceilings(
    policy: Policy, charges: Sequence[Charge], logs: Container[str]
) -> Iterator[Finding]:
    """The runs, fleets and days of these `logs` are judged whole, so no filter hides their cost."""
    chosen = [one for one in charges if one.run_id in logs]
    ceilings = {"run": policy.max_run_usd, "fleet": policy.max_fleet_usd, "day": policy.max_day_usd}
    unknown: dict[str, Charge] = {}
    for by, ceiling in ceilings.items():
        if ceiling is None:
            continue
        wanted = {getattr(one, by) for one in chosen} - {None}
        for key, group in _groups(charges, by).items():
            if key not in wanted:
                continue
            cost = round(sum(one.spend.usage.cost_usd or 0 for one in group), 9)
            if cost > ceiling:
                last = _crossing(group, ceiling)
                message = f"The {by} {key} cost ${cost:g}, over `max_{by}_usd` of ${ceiling:g}."
                yield Finding(last.run_id, last.spend.seq, f"{by}_cost", message)
        for one in chosen:
            if one.spend.unpriced and not one.open and getattr(one, by):
                unknown.setdefault(one.run, one)
    for one in unknown.values():
        message = f"{one.spend.agent} gave no cost, so the ceilings cannot be checked."
        yield Finding(one.run_id, one.spend.seq, "unknown_cost", message)


def _crossing(charges: Sequence[Charge], ceiling: float) -> Charge:
    cost = 0.0
    for one in sorted(charges, key=lambda one: one.spend.time):
        cost += one.spend.usage.cost_usd or 0
        if round(cost, 9) > ceiling:
            break
    return one
