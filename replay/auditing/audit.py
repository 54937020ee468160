"""What ran, who asked for it, what it touched and cost, and whether that broke the policy."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import msgspec

from sandreel.actors.folders import runs_folder
from sandreel.events.spec import Person
from sandreel.events.values import Usage
from sandreel.replay.auditing.actions import Action
from sandreel.replay.auditing.costs import (
    Charge,
    Total,
    charges_of,
    over_ceilings,
    totals,
    unpriced_in,
    usage_of,
)
from sandreel.replay.auditing.examine import (
    Examined,
    FileChange,
    Finding,
    Prompt,
    examine,
    needs_events,
)
from sandreel.replay.auditing.hosts import HostUse, hosts_of, ungated
from sandreel.replay.auditing.integrity import DOUBTS, Integrity
from sandreel.replay.auditing.policy import Policy, check_policy, load_policy, read_policy
from sandreel.replay.auditing.selection import Filters, Names, When, named_runs
from sandreel.replay.index.cache import NO_STAMP, Cache, settled, stamp_of
from sandreel.replay.index.runs import Index, Run, fleet_of
from sandreel.replay.logs.finding import find_root
from sandreel.replay.logs.verify import trusted_keys
from sandreel.replay.wording import NO_SIGNAL, as_text, some_of


class AuditedRun(msgspec.Struct, kw_only=True, gc=False):
    """A run with its resumptions, a fleet or a warm sandbox.

    The figures are its own, so a fleet has none. `prompt` is the start of the prompt as written,
    `commits` counts those that landed, and `seal` is the worst state of its logs.
    """

    id: str
    kind: str
    name: str | None
    fleet: str | None
    started: datetime
    seconds: float
    started_by: str | None
    status: str
    error: str | None
    agent: str | None
    model: str | None
    sandbox: str | None
    image: str | None
    branch: str | None
    prompt_file: str | None
    prompt: str
    iterations: int
    tool_calls: int
    files: int
    commits: int
    usage: Usage
    unpriced: int
    seal: str
    log: str


class LandedCommit(msgspec.Struct, gc=False):
    """`tip` is where the branch stood afterwards, which may be a merge."""

    run_id: str
    seq: int
    time: datetime
    branch: str
    commit: str
    tip: str


class Audit(msgspec.Struct, kw_only=True):
    """`prompts`, `actions`, `files` and `hosts` are null unless details were asked for.

    `accepted` would be findings, but for the policy's `accept`. `notes` say what was not seen.
    """

    runs: list[AuditedRun]
    prompts: list[Prompt] | None
    actions: list[Action] | None
    files: list[FileChange] | None
    hosts: list[HostUse] | None
    commits: list[LandedCommit]
    totals: list[Total]
    findings: list[Finding]
    accepted: list[Finding]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def usage(self) -> Usage:
        return self.totals[-1].usage


def audit(
    *runs: str | Path,
    cwd: Path | str = ".",
    since: When | None = None,
    until: When | None = None,
    agent: Names = (),
    status: Names = (),
    branch: Names = (),
    policy: Policy | Path | str | None = None,
    accept: Names = (),
    keys: Iterable[str | Path] = (),
    details: bool | None = None,
    fresh: bool = False,
) -> Audit:
    """Audit these runs, or all. The policy is the repository's unless one is given.

    Runs that are named are always read afresh, and by default in detail.
    """
    cwd = Path(cwd).absolute()
    root, filters = find_root(cwd), Filters.of(since, until, agent, status, branch)
    rules = _policy(policy, accept, root, cwd)
    trusted = trusted_keys(keys)
    details = bool(runs) if details is None else details
    if runs:
        read, around = named_runs(list(map(str, runs)), cwd)
    else:
        read, around = Index(runs_folder(root), fresh=fresh).runs(), []
    known = {run.id: run for run in (*around, *read)}
    integrity = Integrity([*around, *read], trusted)
    fleets = {run.id: fleet_of(run, known) for run in read}
    charges = {run.id: charges_of(run, fleets[run.id]) for run in read}
    chosen = list(filter(filters.admits, read))
    counted = {run.id: [c for c in charges[run.id] if filters.counts(c.spend)] for run in chosen}
    spent = [charge for group in counted.values() for charge in group]

    cache = None
    if needs_events(rules) and not runs and not details:
        cache = Cache(runs_folder(root), Examined, msgspec.json.encode(rules), fresh=fresh)
    examined = _examine(chosen, rules, details, cache) if details or needs_events(rules) else {}
    seen = [one for group in examined.values() for one in group]

    found = [
        finding
        for run in read
        for link in run.links
        # What an altered log says of its time or agent is no reason to pass over it.
        if (finding := integrity.findings.get(link.run_id))
        and (run.id in counted or finding.rule not in DOUBTS)
    ]
    found += _unsandboxed(chosen) if rules.require_sandbox else ()
    found += ungated(chosen) if rules.require_gateway else ()
    found += (finding for one in seen for finding in one.findings)
    # Not only what was counted: an agent that began earlier may have told its cost only now.
    active = {link.run_id for run in chosen for link in run.links if filters.overlaps(link)}
    found += over_ceilings(rules, [c for group in charges.values() for c in group], active)
    found.sort(key=lambda finding: (finding.run_id, finding.seq or 0))
    commits = {run.id: _commits(run) for run in chosen}
    return Audit(
        runs=[
            _row(run, fleets[run.id], counted[run.id], len(commits[run.id]), integrity.of(run))
            for run in chosen
        ],
        prompts=[prompt for one in seen for prompt in one.prompts] if details else None,
        actions=[action for one in seen for action in one.actions] if details else None,
        files=[file for group in examined.values() for file in _files(group)] if details else None,
        hosts=hosts_of(chosen) if details else None,
        commits=[commit for group in commits.values() for commit in group],
        totals=totals(spent),
        findings=[finding for finding in found if finding.rule not in rules.accept],
        accepted=[finding for finding in found if finding.rule in rules.accept],
        notes=[*filters.misses(read), *_notes(chosen, spent, examined, rules)],
    )


def _policy(given: Policy | Path | str | None, accept: Names, root: Path, cwd: Path) -> Policy:
    if not isinstance(given, Policy):
        given = load_policy(root) if given is None else read_policy(cwd / given)
    more = [accept] if isinstance(accept, str) else accept
    policy = msgspec.structs.replace(given, accept=(*given.accept, *more))
    check_policy(policy)
    return policy


def _examine(
    runs: Sequence[Run], policy: Policy, details: bool, cache: Cache[Examined] | None
) -> dict[str, list[Examined]]:
    found: dict[str, list[Examined]] = {}
    for run in runs:
        for log, link in zip(run.logs, run.links, strict=True):
            stamp = NO_STAMP
            with suppress(OSError):
                stamp = stamp_of(log)
            if not (examined := cache and cache.get(link.run_id, stamp)):
                lasting = settled(stamp)
                examined, is_final = examine(Path(log), policy, details)
                if cache and lasting and is_final:
                    cache.put(link.run_id, stamp, examined)
            found.setdefault(run.id, []).append(examined)
    if cache:
        cache.save()
    return found


def _unsandboxed(runs: Sequence[Run]) -> Iterator[Finding]:
    for run in runs:
        for link in run.links:
            if link.sandbox == "none":
                yield Finding(link.run_id, 1, "unsandboxed", "It ran on the host, with no sandbox.")


def _commits(run: Run) -> list[LandedCommit]:
    return [
        LandedCommit(run_id, one.seq, one.time, one.branch, commit, one.tip)
        for commit, (run_id, one) in run.landed.items()
    ]


def _files(chain: Sequence[Examined]) -> list[FileChange]:
    found: dict[str, FileChange] = {}
    for file in (file for one in chain for file in one.files):
        found.setdefault(file.path, file).landed |= file.landed
    return list(found.values())


@lru_cache
def _who(person: Person) -> str:
    account = f"{person.login}@{person.host}"
    identity = " ".join(filter(None, (person.name, person.email and f"<{person.email}>")))
    return f"{account} ({identity})" if identity else account


def _row(run: Run, fleet: str | None, charges: list[Charge], commits: int, seal: str) -> AuditedRun:
    first, last, error = run.first, run.last, run.error
    people = [_who(link.started_by) for link in run.links if link.started_by]
    spends = [spend for link in run.links for spend in link.spends]
    return AuditedRun(
        id=run.id,
        kind=first.kind,
        name=last.name,
        fleet=fleet,
        started=first.started,
        seconds=round(run.seconds, 3),
        started_by=_listed(people),
        status=run.status,
        error=error.kind if error else NO_SIGNAL.kind if run.signal_missing else None,
        agent=_listed([spend.agent for spend in spends]) or first.agent,
        model=_listed([spend.model for spend in spends]) or first.model,
        sandbox=_listed([link.sandbox for link in run.links]),
        image=_listed([link.image for link in run.links]),
        branch=first.branch,
        prompt_file=first.prompt_file,
        prompt=first.prompt,
        iterations=last.iterations,
        tool_calls=sum([link.tool_calls for link in run.links]),
        files=len({path for link in run.links for path in link.files}),
        commits=commits,
        usage=usage_of(charges),
        unpriced=unpriced_in(charges),
        seal=seal,
        log=as_text(run.logs[-1]),
    )


def _listed(names: Sequence[str | None]) -> str | None:
    return names[0] if len(names) == 1 else ", ".join(dict.fromkeys(filter(None, names))) or None


def _notes(
    runs: Sequence[Run],
    charges: Sequence[Charge],
    examined: dict[str, list[Examined]],
    policy: Policy,
) -> list[str]:
    concerned = {
        "Still running, so not yet whole or sealed": [r.id for r in runs if r.status == "running"],
        "The cost leaves out agents that gave none": [c.run for c in charges if c.spend.unpriced],
        "Tool calls cannot be seen in plain text or an interactive session": [
            name for name, group in examined.items() if any(one.blind for one in group)
        ],
    }
    notes = []
    for note, names in concerned.items():
        if ids := list(dict.fromkeys(names)):
            notes.append(f"{note}: {some_of(ids, 5)}.")
    if policy == Policy(accept=policy.accept):
        notes.append("The policy has no rules, so only the logs and their seals were checked.")
    return notes
