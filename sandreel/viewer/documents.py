"""The JSON that the page asks for: a row of the overview, and the head of a run's page."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from sandreel.actors.errors import SandreelError
from sandreel.events.spec import RunSpec, chain_of
from sandreel.events.values import Failure
from sandreel.replay.index.runs import Run
from sandreel.replay.logs.verdict import Verdict
from sandreel.replay.wording import NO_SIGNAL
from sandreel.viewer.clipping import LONGEST, SHORTEST, clip
from sandreel.viewer.run_view import RunView, quiet_seconds

_SEALS = {
    "sealed": ("Sealed", "good"),
    "running": ("Not sealed yet", ""),
    "unknown_key": ("Sealed by an unknown key", "warn"),
    "unsealed": ("No seal", "warn"),
    "unfinished": ("Unfinished, no seal", "warn"),
    "incomplete": ("Logs missing", "warn"),
    "altered": ("Altered", "bad"),
}


def seal_of(log: Path, running: bool) -> dict[str, Any]:
    state, text, key, head = "running", "A log is sealed when it ends.", None, None
    damaged = False
    try:
        if not running:
            verdict = Verdict(log)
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


def _error(failure: Failure | None, most: int) -> dict[str, str] | None:
    return {"kind": failure.kind, "message": clip(failure.message, most)} if failure else None


def _cause(run: Run) -> Failure | None:
    if not run.signal_missing:
        return run.error
    if run.first.kind == "run":
        return NO_SIGNAL
    return Failure("runs", "A prompt asked for a completion signal that never came.")


def overview_of(runs: list[Run]) -> dict[str, Any]:
    return {"rows": list(map(_row, runs)), "commits": sum(len(run.landed) for run in runs)}


def _row(run: Run) -> dict[str, Any]:
    first, last = run.first, run.last
    quiet = quiet_seconds(run)
    usage = run.usage
    return {
        "id": run.id,
        "kind": first.kind,
        "name": clip(last.name or first.name or "", SHORTEST),
        "prompt": first.prompt_file or first.prompt,
        "owner": run.owner,
        "status": run.status,
        "error": _error(_cause(run), SHORTEST),
        "agent": first.model or first.agent,
        "started": first.started,
        "seconds": run.seconds + quiet,
        "quiet": quiet,
        "iterations": last.iterations if first.kind == "run" else None,
        "commits": run.commits,
        "tokens": usage.tokens,
        "cost": usage.cost_usd,
        "partial": usage.partial,
        "estimated": usage.estimated,
    }


def members_of(run_id: str, runs: list[Run]) -> list[Run]:
    """The runs of a fleet or warm sandbox, those in a fleet's warm sandboxes too."""
    owners = {run_id} | {run.id for run in runs if run.owner == run_id}
    return [run for run in runs if run.owner in owners and run.id != run_id]


def page_of(view: RunView, members: list[Run], seal: dict[str, Any]) -> dict[str, Any]:
    run, first, spec = view.run, view.run.first, view.spec
    damage = [link.error.message for link in run.links if link.status == "damaged" and link.error]
    if seal["damaged"] and not damage:
        damage.append(seal["text"])
    fork = spec.forked_from if isinstance(spec, RunSpec) else None
    where = "no sandbox" if first.sandbox == "none" else first.sandbox
    if isinstance(spec, RunSpec) and spec.sandbox.remote:
        where = f"{where}, remote"
    whole = replace(run, members=[one for one in members if one.owner == run.id])
    return _row(whole) | {
        "about": [first.agent, first.model, where, first.branch and f"on {first.branch}"],
        "forked_from": fork and chain_of(fork.run_id),
        "status": "damaged" if damage else run.status,
        "error": None if damage else _error(_cause(run), LONGEST),
        "problems": [*damage, *filter(None, [view.problem])],
        "seconds": view.seconds,
        "seal": seal,
        "details": _details(view, seal),
        "members": list(map(_row, members)),
        "links": view.links,
        "count": len(view.times),
        "times": view.times,
        "lanes": list(view.timeline.lanes),
        "spans": view.timeline.all_spans,
        "costs": view.costs,
        "anchors": [entry.at for entry in view.transcript.entries],
        "prompts": view.prompts(),
        "changes": view.changes.all,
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
