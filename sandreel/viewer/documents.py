"""The JSON of a run's page, but for its long lists: its head, timeline, causes and hosts."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from sandreel.actors.errors import SandreelError
from sandreel.events.outcome import Outcome
from sandreel.events.reader import LogError
from sandreel.events.spec import RunSpec, chain_of
from sandreel.replay.access_words import access_lines
from sandreel.replay.auditing.hosts import hosts_of
from sandreel.replay.debugging.settings import as_typed
from sandreel.replay.explaining.explanation import about_the_agent
from sandreel.replay.explaining.why import explain
from sandreel.replay.index.runs import Run
from sandreel.replay.logs.status import standing
from sandreel.replay.logs.verdict import Verdict
from sandreel.replay.wording import whereabouts
from sandreel.viewer.clipping import LONGEST, clip
from sandreel.viewer.comparison import rerun_of
from sandreel.viewer.listing import (
    cause_of,
    error_of,
    rows_of,
    run_row,
    unstarted_rows,
    web_address,
)
from sandreel.viewer.markup.markdown import rendered
from sandreel.viewer.markup.terminal import coloured
from sandreel.viewer.run_view import RunView

LONGEST_CAUSE = 20_000
_SEALS = {
    "sealed": ("Sealed", "good"),
    "checking": ("Checking the seal", ""),
    "running": ("Not sealed yet", ""),
    "unknown_key": ("Sealed by an unknown key", "warn"),
    "unsealed": ("No seal", "warn"),
    "unfinished": ("Unfinished, no seal", "warn"),
    "incomplete": ("Logs missing", "warn"),
    "altered": ("Altered", "bad"),
}


def seal_of(view: RunView) -> dict[str, Any]:
    state, text, key, head = "running", "A log is sealed when it ends.", None, None
    damaged = False
    try:
        if view.reading and not view.running:
            state, text = "checking", "It is checked once the log has been read."
        elif not view.running:
            verdict = Verdict(view.logs[-1])
            found, damaged = verdict.verification, verdict.damage is not None
            state, key, head = found.state, found.key, found.hash
            text = found.problem or "Intact, and sealed by a trusted key."
    except (SandreelError, OSError) as error:
        state, text = "unchecked", str(error)
    label, tone = _SEALS.get(state, ("Seal not checked", "warn"))
    return {
        "state": state,
        "label": label,
        "tone": tone,
        "text": text,
        "key": key,
        "hash": head,
        "damaged": damaged,
    }


def members_of(run_id: str, runs: list[Run]) -> list[Run]:
    """The runs of a fleet or warm sandbox, those in a fleet's warm sandboxes too."""
    owners = {run_id} | {run.id for run in runs if run.owner == run_id}
    return [run for run in runs if run.owner in owners and run.id != run_id]


def outcome_of(view: RunView) -> Outcome | None:
    """From the last line, so that it is known before the rest has been read."""
    run = view.run
    if run.first.kind != "fleet" and run.status not in ("running", "crashed", "damaged"):
        with suppress(LogError, OSError):
            return standing(view.logs[-1])[1]
    return None


def head_of(view: RunView, members: list[Run], seal: dict[str, Any]) -> dict[str, Any]:
    run, first, spec = view.run, view.run.first, view.spec
    damage = [link.error.message for link in run.links if link.status == "damaged" and link.error]
    if seal["damaged"] and not damage:
        damage.append(seal["text"])
    fork = spec.forked_from if isinstance(spec, RunSpec) else None
    where = "no sandbox" if first.sandbox == "none" else first.sandbox
    if isinstance(spec, RunSpec) and spec.sandbox.remote:
        where = f"{where}, remote"
    whole = replace(run, members=[one for one in members if one.owner == run.id])
    outcome = None if damage else outcome_of(view)
    pull = outcome.pull_request if outcome else None
    error = None if damage else error_of(cause_of(run), LONGEST_CAUSE)
    return run_row(whole) | {
        "about": [first.agent, first.model, where, first.branch and f"on {first.branch}"],
        "forked_from": fork and chain_of(fork.run_id),
        "status": "damaged" if damage else run.status,
        "error": error and error | _cause_shown(error),
        "work": outcome and _work(outcome),
        "pull_request": web_address(pull.url) if pull else None,
        "problems": [*damage, *filter(None, [view.problem])],
        "seconds": view.seconds,
        "seal": seal,
        "details": _details(view, seal),
        "members": [*list(unstarted_rows(whole))[::-1], *rows_of(members)],
        "links": view.links,
        "reading": view.reading,
        "count": len(view.times),
        "entries": len(view.transcript.entries),
        "settled": view.transcript.settled,
        "changes": view.changes.all,
        "rerun": rerun_of(view),
        "refused": list(view.standing.refused)[:100],
    }


def _cause_shown(error: dict[str, Any]) -> dict[str, Any]:
    """A question is the agent's Markdown. Any other may have output after its first line."""
    if error["asks"]:
        return {"summary": "", "body": rendered(error["message"])}
    summary, _, output = error["message"].strip().partition("\n")
    body = ["div.output", ["pre", *coloured(output.strip("\n"))]]
    return {"summary": summary, "body": output and body}


def _work(outcome: Outcome) -> str:
    folder = Path(outcome.workspace) if outcome.workspace else None
    commits, status = len(outcome.commits), outcome.status
    return whereabouts(status, commits, outcome.branch, outcome.saved_ref, folder)


def timeline_of(view: RunView) -> dict[str, Any]:
    """`anchors` has the event with which each entry of the transcript began."""
    return {
        "times": view.times,
        "lanes": list(view.timeline.lanes),
        "spans": view.timeline.all_spans,
        "costs": view.spending.points,
        "anchors": [entry.at for entry in view.transcript.entries],
    }


def hosts_document(view: RunView, members: list[Run]) -> dict[str, Any]:
    """Those that were refused come first."""
    rows: dict[tuple[bool, str, str], dict[str, Any]] = {}
    for use in hosts_of([view.run, *members]):
        new = {"host": clip(use.host, 300), "allowed": use.allowed, "reason": use.reason}
        row = rows.setdefault((use.allowed, use.host, use.reason), new)
        for name in ("count", "sent", "received"):
            row[name] = row.get(name, 0) + getattr(use, name)
    spec, access = view.spec, list[str]()
    with suppress(ValueError):  # A log from someone else can hold anything.
        access = access_lines(spec) if isinstance(spec, RunSpec) else []
    return {"access": access, "rows": [rows[key] for key in sorted(rows)]}


def why_of(view: RunView) -> dict[str, Any]:
    """The cause chain, with its steps numbered as the page numbers events."""
    try:
        told = explain(view.logs)
    except Exception as error:  # As above. The rest of the page does not depend on it.
        headline = f"The causes cannot be followed in this log: {error!r}."
        return {"headline": headline, "steps": [], "groups": [], "facts": [], "next": []}
    count = len(view.times)
    first = view.links[-1]["first"] if len(view.links) == len(view.logs) else count
    steps = [
        {"at": at, "time": view.times[at]} if at < count else {"at": None, "time": None}
        for at in (first + step.seq - 1 for step in told.steps)
    ]
    facts = {
        "Settings": "\n".join(f"{name} = {as_typed(one)}" for name, one in told.settings.items()),
        **{label.capitalize(): text for label, text in about_the_agent(told)},
        "Last words": told.last_words,
        "Stderr": told.stderr,
        "Network": "\n".join(told.refused),
        "Warnings": "\n".join(told.warnings),
        "Notes": "\n".join(told.notes),
    }
    return {
        "headline": told.headline,
        "steps": [
            place | {"seq": step.seq, "text": step.text}
            for place, step in zip(steps, told.steps, strict=True)
        ],
        "groups": [
            {
                "kind": group.kind,
                "message": group.message,
                # A call has an id from the start, and a log only once it has begun.
                "runs": [{"id": run.log and run.run_id, "name": run.name} for run in group.runs],
            }
            for group in told.groups
        ],
        "facts": [(name, coloured(clip(text, LONGEST))) for name, text in facts.items() if text],
        "work": told.work,
        "next": told.next,
    }


def _details(view: RunView, seal: dict[str, Any]) -> list[tuple[str, str]]:
    first, usage, spec = view.run.first, view.run.last.usage, view.spec
    person = first.started_by
    counts = {
        "in": usage.input_tokens,
        "read from the cache": usage.cache_read_tokens,
        "written to the cache": usage.cache_write_tokens,
        "out": usage.output_tokens,
    }
    rows: dict[str, object] = {
        "Seal": f"{seal['label']}. {seal['text']}",
        "Sealed with": seal["key"],
        "Last hash": seal["hash"],
        "Logs": ", ".join(link.run_id for link in view.run.links),
        "Started by": person and (person.name or f"{person.login}@{person.host}"),
        "Agent": first.agent,
        "Model": first.model,
        "Sandbox": first.sandbox,
        "Image": first.image,
        "Branch": first.branch,
        "Prompt file": first.prompt_file,
        "Tokens": ", ".join(f"{n:,} {what}" for what, n in counts.items() if n is not None),
        "Masked secrets": spec and ", ".join(spec.secrets),
    }
    if isinstance(spec, RunSpec):
        rules = spec.rules
        rows |= {
            "Base commit": spec.git.base,
            "Check": rules.check,
            "Most iterations": rules.max_iterations,
            "Idle timeout": f"{rules.idle_timeout:g} s, in a tool call {rules.tool_timeout:g} s",
            "Grace": f"{rules.grace:g} s",
        }
    return [(name, clip(str(value), LONGEST)) for name, value in rows.items() if value]
