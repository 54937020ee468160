"""`sandreel audit`. It needs no git, engine or network."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.watch import brief
from sandreel.cli.spreadsheet import to_csv
from sandreel.cli.terminal import FAILED, columns, one_line, out, print_json, say, write
from sandreel.events.values import Usage
from sandreel.replay.auditing import audit as auditing
from sandreel.replay.auditing.actions import Action
from sandreel.replay.auditing.audit import Audit, AuditedRun, LandedCommit
from sandreel.replay.auditing.costs import Total
from sandreel.replay.auditing.examine import FileChange, Finding, Prompt
from sandreel.replay.auditing.hosts import HostUse
from sandreel.replay.wording import count, dollars, local_time, quoted, tokens

Part: TypeAlias = Literal[
    "runs", "prompts", "actions", "files", "hosts", "commits", "totals", "findings", "all"
]
_PARTS: tuple[str, ...] = get_args(Part)[:-1]
_ROWS = dict(
    zip(
        _PARTS,
        (AuditedRun, Prompt, Action, FileChange, HostUse, LandedCommit, Total, Finding),
        strict=True,
    )
)


def audit(
    *runs: str,
    since: str | None = None,
    until: str | None = None,
    agent: list[str] | None = None,
    status: list[str] | None = None,
    branch: list[str] | None = None,
    show: list[Part] | None = None,
    policy: Path | None = None,
    accept: list[str] | None = None,
    key: list[str] | None = None,
    fresh: bool = False,
    json: bool = False,
    csv: bool = False,
) -> int:
    """Say what ran, for whom and at what cost, and check it against the policy.

    Parameters
    ----------
    runs
        Ids or their prefixes, `last`, logs or archives. By default, all runs.
    since
        Only from this day, time or age on: 2026-12-31, 2026-12-31T08:00, 12h or 7d.
    until
        Only up to this time, or to the end of this day.
    agent
        Only runs with this agent. May be repeated.
    status
        Only runs with this status. May be repeated.
    branch
        Only runs for this branch. May be repeated.
    show
        What to list. May be repeated. By default runs and totals, or all for runs that are named.
    policy
        A policy file to use in place of `.sandreel/policy.toml`.
    accept
        A kind of finding to accept: `unfinished`, `unsealed`, `unknown_key`, `unknown_cost` or
        `unread_command`. May be repeated.
    key
        Another public key to trust, or a file of them. May be repeated.
    fresh
        Read every log again, and take nothing from the cache.
    json
        Print the audit as JSON.
    csv
        Print one list, by default the runs, as CSV. Findings go to stderr.
    """
    asked = show or (["runs"] if csv else ["all"] if runs else ["runs", "totals"])
    parts = [part for part in _PARTS if part in asked or "all" in asked]
    if csv and json:
        raise UsageError("--csv and --json exclude each other; give one.")
    if csv and len(parts) > 1:
        raise UsageError("A CSV file holds one list; give one --show, such as `--show actions`.")
    found = auditing.audit(
        *runs,
        since=since,
        until=until,
        agent=agent or (),
        status=status or (),
        branch=branch or (),
        policy=policy,
        accept=accept or (),
        keys=key or (),
        details=not {"prompts", "actions", "files", "hosts"}.isdisjoint(parts),
        fresh=fresh,
    )
    if json:
        names = dict.fromkeys((*parts, "totals", "findings", "accepted", "notes"))
        print_json({"ok": found.ok} | {name: getattr(found, name) for name in names})
    elif csv:
        write(_csv(parts[0], getattr(found, parts[0])))
        say("\n".join(_verdict(found)))
    else:
        listed = (_TEXT[part](rows) for part in parts if (rows := _listed(found, part)))
        out("\n\n".join((*listed, "\n".join(_verdict(found)))))
    return 0 if found.ok else FAILED


def _listed(found: Audit, part: str) -> Any:
    return getattr(found, part) if found.runs and part != "findings" else None


def _csv(part: str, rows: list[Any]) -> bytes:
    head: list[str] = []
    for name in _ROWS[part].__struct_fields__:
        head += Usage.__struct_fields__ if name == "usage" else [name]
    return to_csv(head, map(_flat, rows))


def _flat(row: msgspec.Struct) -> list[Any]:
    cells: list[Any] = []
    for value in msgspec.structs.astuple(row):
        if isinstance(value, Usage):
            cells += msgspec.structs.astuple(value)
        elif isinstance(value, dict | list):
            cells.append(msgspec.json.encode(value).decode() if value else None)
        else:
            cells.append(value)
    return cells


def _verdict(found: Audit) -> Iterator[str]:
    if found.findings:
        rows = [[one.run_id, str(one.seq or "-"), one.rule, one.message] for one in found.findings]
        yield columns([["RUN", "EVENT", "FINDING", ""], *rows]) + "\n"
    yield from map(one_line, found.notes)
    accepted = f", {len(found.accepted):,} accepted" if found.accepted else ""
    fleets = sum(run.kind == "fleet" for run in found.runs)
    runs = count(len(found.runs) - fleets, "run")
    runs += f" and {count(fleets, 'fleet')}" if fleets else ""
    yield f"{runs} audited: {count(len(found.findings), 'finding')}{accepted}."
    rules = {one.rule for one in found.findings}
    yield from (remedy for rule, remedy in _REMEDIES.items() if rule in rules)


_REMEDIES = {
    "unfinished": "For a crash, `sandreel resume` the run, or add `--accept unfinished`.",
    "unknown_key": "If you know whose key it is, give it with --key.",
    "unknown_cost": "Set `prices` for a model with no known price, or `--accept unknown_cost`.",
}


def _cost(row: AuditedRun | Total) -> str:
    if row.unpriced and row.usage.cost_usd is None:
        return "unknown"
    return dollars(row.usage.marked(partial=bool(row.unpriced)))


def _runs(runs: list[AuditedRun]) -> str:
    head = "ID STARTED BY STATUS AGENT MODEL SANDBOX BRANCH FILES COMMITS TOKENS COST SEAL WHAT"
    rows = (
        [
            run.id,
            local_time(run.started),
            (run.started_by or "-").partition(" (")[0],
            f"{run.status} ({run.error})"
            if run.error and run.status in ("failed", "finished")
            else run.status,
            run.agent or f"({run.kind})",
            run.model or "-",
            run.image or run.sandbox or "-",
            run.branch or "-",
            str(run.files),
            str(run.commits),
            tokens(run.usage),
            _cost(run),
            run.seal,
            brief(run.name or run.prompt_file or run.prompt, 40),
        ]
        for run in runs
    )
    return columns([head.split(), *rows])


def _prompts(prompts: list[Prompt]) -> str:
    return "\n".join(
        f"Prompt of {one_line(one.run_id)}, iteration {one.iteration} (event {one.seq}):\n"
        + "\n".join(quoted(one.text.strip("\n").split("\n")))
        for one in prompts
    )


def _actions(actions: list[Action]) -> str:
    rows = [["RUN", "EVENT", "TIME", "KIND", "NAME", "RESULT"]]
    for one in actions:
        kind = one.kind + (" on host" if one.on_host and one.kind == "hook" else "")
        rows.append(
            [one.run_id, str(one.seq), local_time(one.time), kind, one.name, one.result or "-"]
        )
    head, *lines = columns(rows).split("\n")
    width = max(map(len, (head, *lines)))
    # Whole, and outside the columns, which one long command would widen for all.
    whole = (brief(one.text, 100) if one.kind == "agent" else one.text for one in actions)
    texts = (one_line(text.strip().replace("\n", " \u21b5 ")) for text in whole)
    pairs = zip((head, *lines), ("WHAT", *texts), strict=True)
    return "\n".join(f"{line:<{width}}  {text}".rstrip() for line, text in pairs)


def _files(files: list[FileChange]) -> str:
    rows = ([one.run_id, str(one.seq), "yes" if one.landed else "no", one.path] for one in files)
    return columns([["RUN", "EVENT", "LANDED", "FILE"], *rows])


def _hosts(hosts: list[HostUse]) -> str:
    rows = [["RUN", "EVENT", "HOST", "", "REASON", "TIMES", "SENT", "RECEIVED"]]
    for one in hosts:
        verdict = "reached" if one.allowed else "refused"
        numbers = (f"{number:,}" for number in (one.count, one.sent, one.received))
        rows.append([one.run_id, str(one.seq), one.host, verdict, one.reason, *numbers])
    return columns(rows)


def _commits(commits: list[LandedCommit]) -> str:
    rows = (
        [one.run_id, str(one.seq), local_time(one.time), one.branch, one.commit] for one in commits
    )
    return columns([["RUN", "EVENT", "LANDED", "BRANCH", "COMMIT"], *rows])


def _totals(totals: list[Total]) -> str:
    rows = [["BY", "", "RUNS", "INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "COST"]]
    for one in totals:
        counts = one.usage.amounts[:4]
        shown = ("-" if number is None else f"{number:,}" for number in counts)
        key = one.key or ("(none)" if one.by == "fleet" else "")
        rows.append([one.by, key, f"{one.runs:,}", *shown, _cost(one)])
    return columns(rows)


_TEXT: dict[str, Callable[[Any], str]] = {
    "runs": _runs,
    "prompts": _prompts,
    "actions": _actions,
    "files": _files,
    "hosts": _hosts,
    "commits": _commits,
    "totals": _totals,
}
