"""Why a run ended as it did, or why any one event came about, in a few plain lines."""

import shlex
from collections.abc import Sequence
from itertools import islice, takewhile
from pathlib import Path

from sandreel.actors.agent.protocol import Agent
from sandreel.events import agent, checks, commands, fleet, life, workspace
from sandreel.events.base import Event, Record, TimerFired
from sandreel.events.spec import RunSpec, chain_of
from sandreel.events.tally import Tally
from sandreel.events.values import Failure
from sandreel.events.writer import has_writer
from sandreel.replay.explaining.agent_faults import AgentFaults
from sandreel.replay.explaining.causes import REQUESTS
from sandreel.replay.explaining.evidence import Evidence
from sandreel.replay.explaining.explanation import Explanation, OpenTool, Step, last_lines, lines_of
from sandreel.replay.explaining.failed_runs import failures_of
from sandreel.replay.explaining.remedies import (
    Ending,
    next_for_fleet,
    next_for_run,
    settings_behind,
)
from sandreel.replay.logs.finding import name_of
from sandreel.replay.logs.ids import id_of
from sandreel.replay.lookup import Logs, logs_of
from sandreel.replay.wording import (
    count,
    duration,
    gist,
    moment,
    whereabouts,
)

MOST_STEPS = 12
LONG_SILENCE = 300
_BEGINNINGS: tuple[type[Event], ...] = (
    commands.CommandStarted,
    life.IterationStarted,
    fleet.CallAdmitted,
    *REQUESTS,
)
_PLUMBING = (
    commands.CommandRequested,
    commands.KillRequested,
    commands.CommandKilled,
    agent.AgentRequested,
    agent.ExpansionRequested,
    workspace.RefreshRequested,
    workspace.WorkspaceRefreshed,
    checks.SurveyRequested,
    checks.SetupSurveyed,
    TimerFired,
)
_ENDS = (life.RunEnded, fleet.FleetEnded)
_SIGNALS = (agent.SignalSeen, agent.SignalWithdrawn, agent.SignalIgnored)


def explain(logs: Logs, seq: int | None = None, *, adapters: Sequence[Agent] = ()) -> Explanation:
    """Explain the outcome, or event `seq` of the last log."""
    chain = logs_of(logs)
    alive = has_writer(chain[-1])  # Asked first: a run that ends meanwhile is then no crash.
    evidence = Evidence(chain[-1], seq, adapters)
    spec, (status, error) = evidence.spec, _ending(evidence, alive, seq)
    causes = _causes_of_end(evidence, status, error) if status else _causes_of_event(evidence)
    told = [one for one in causes if one is causes[-1] or not isinstance(one.event, _PLUMBING)]
    found = Explanation(
        id=chain_of(id_of(spec)),
        log=str(evidence.log),
        seq=evidence.record.seq,
        status=status,
        error=error,
        iteration=evidence.iteration,
        chain=_whole_chain(evidence, causes),
        steps=[Step(r.seq, r.clock, type(r.event).__name__, evidence.tell(r)) for r in told],
        settings=settings_behind(spec, [one.event for one in causes], status or "", error),
        open_tool=None if status == "completed" else _open_tool(evidence),
        last_words=last_lines(evidence.words, 5),
        stderr=last_lines(evidence.stderr, 5),
    )
    if status:
        _sum_up(found, evidence, status)
    else:
        where = f", in iteration {found.iteration}" if found.iteration else ""
        found.headline = f"Event {found.seq} of {found.id}{where}: {found.steps[-1].text}"
    found.notes += _notes(evidence)
    found.lines = lines_of(found)
    return found


def _ending(evidence: Evidence, alive: bool, seq: int | None) -> tuple[str | None, Failure | None]:
    if evidence.damage:
        return "damaged", None
    match evidence.record.event:
        case life.RunEnded(outcome):
            return outcome.status, outcome.error
        case fleet.FleetEnded(status=status, error=error):
            return status, error
    return None if seq else "running" if alive else "crashed", None


def _back_to(
    evidence: Evidence, seq: int, beginnings: tuple[type[Event], ...]
) -> list[Record[Event]]:
    found: list[Record[Event]] = []
    for record in islice(evidence.causes.back_from(seq), 3 * MOST_STEPS):
        found.append(record)
        if record.seq != seq and isinstance(record.event, beginnings):
            break
    return found


def _causes_of_event(evidence: Evidence) -> list[Record[Event]]:
    """As far back as the start of its attempt, which is seldom a cause itself."""
    found, began = (
        _back_to(evidence, evidence.record.seq, ()),
        evidence.causes.latest(life.IterationStarted),
    )
    if 0 < began < evidence.record.seq:
        found = [*(one for one in found if one.seq > began), evidence.causes.record(began)]
    while sum(not isinstance(one.event, _PLUMBING) for one in found) > MOST_STEPS:
        found.pop()
    return found[::-1]


def _causes_of_end(evidence: Evidence, status: str, error: Failure | None) -> list[Record[Event]]:
    """What decided the outcome. The saving and closing that follow are the same for every run."""
    causes, origins = evidence.causes, [evidence.record.seq]
    if error:
        origins = [evidence.origin_of(error)]
    elif status in ("completed", "finished"):
        origins = [causes.latest(agent.AgentFinished, life.CloseRequested)]
    if not error or error.kind in ("failure_signal", "question", "no_progress"):
        signal = causes.latest(*(_SIGNALS[:1] if status == "completed" else _SIGNALS))
        origins.append(signal if signal > causes.latest(life.IterationStarted) else 0)
    found = {one.seq: one for seq in origins for one in _back_to(evidence, seq, _BEGINNINGS)}
    return [
        record for _, record in sorted((found | {evidence.record.seq: evidence.record}).items())
    ]


def _whole_chain(evidence: Evidence, causes: list[Record[Event]]) -> list[int]:
    back = (record.seq for record in evidence.causes.back_from(evidence.record.seq))
    return sorted({*takewhile(causes[0].seq.__le__, back), *(one.seq for one in causes)})


def _open_tool(evidence: Evidence) -> OpenTool | None:
    call = evidence.open_tool
    if call is None:
        return None
    return OpenTool(call.began.seq, call.name, call.summary, evidence.tools.told(call).output)


def _sum_up(found: Explanation, evidence: Evidence, status: str) -> None:
    spec, tally, error = evidence.spec, evidence.tally, found.error
    what = "Fleet" if not isinstance(spec, RunSpec) else "Sandbox" if spec.mode == "hold" else "Run"
    how = {
        "failed": f"failed ({error.kind})" if error else "failed",
        "cancelled": "was cancelled",
        "finished": "finished without a completion signal" if what == "Run" else "finished",
        "running": "is still running",
        "damaged": "has a damaged log",
    }.get(status, status)
    where = f" in iteration {found.iteration}" if found.iteration else ""
    seconds = tally.progress.seconds if isinstance(tally, Tally) else tally.seconds
    called = f" ({gist(spec.name)})" if spec.name else ""
    found.headline = f"{what} {found.id}{called} {how}{where}, after {duration(seconds)}."
    if what != "Run":
        total, found.groups = failures_of(evidence)
        failed = sum(len(group.runs) for group in found.groups)
        if failed:
            found.headline += f" {failed} of {count(total, 'run')} went wrong."
        elif total and status in ("completed", "finished"):
            found.headline += f" Its {count(total, 'run')} ended well."
    if error and error.kind == "auth":
        found.notes.append("The provider refused the agent's key; see the one in .sandreel/.env.")
    if status == "crashed":
        found.notes.append(
            "The log has no end, and nothing writes to it: Sandreel was killed, its machine "
            "went down or its disk was full, or this is a copy of a run that was still going."
        )
    if status in ("crashed", "running", "damaged") and not isinstance(evidence.record.event, _ENDS):
        phase = next(iter(evidence.inspector.states.values()))["phase"]
        found.notes.append(
            f"At its last event, {evidence.record.time:%Y-%m-%d %H:%M %Z}, it was {phase}."
        )
    if evidence.model and (waiting := evidence.model.queue.waiting):
        place = f"number {waiting.position} " if waiting.position else ""
        verb = "is" if status == "running" else "was"
        found.notes.append(f"It {verb} {place}in the merge queue, waiting for {waiting.words}.")
    if wait := evidence.quota_wait:
        found.notes.append(f"The agent's quota was spent, until {moment(wait.until)}.")
    if isinstance(tally, Tally):
        found.work = _work(evidence, tally, status)
        found.refused = list(tally.refusals)
        warnings = (tally.outcome or tally.progress).warnings
        found.warnings = [warning for warning in warnings if warning not in tally.refusals]
    _suggest(found, evidence, status)
    hung = _suggest_for_hang(found, evidence)
    if isinstance(tally, Tally) and what == "Run":
        AgentFaults(found, evidence, tally, hung).explain()


def _suggest(found: Explanation, evidence: Evidence, status: str) -> None:
    spec, tally, name = evidence.spec, evidence.tally, name_of(evidence.log)
    instead: list[str] | None = None
    if name != found.id:  # Only a log in its own repository can be resumed.
        instead = []
    elif isinstance(spec, RunSpec) and spec.owner:
        instead = [f"sandreel why {shlex.quote(chain_of(spec.owner))}"]
    if isinstance(tally, Tally):
        ending = Ending(name, status, found.error, found.settings, tally.progress.usage, instead)
        ending = ending._replace(of_task=tally.spec.task is not None)
        ending = ending._replace(unlisted_hosts=list(evidence.unlisted_hosts))
        file = tally.spec.prompt.file if name == found.id else None
        found.next = next_for_run(ending, found.iteration, file)
    else:
        ending = Ending(name, status, found.error, found.settings, tally.usage, instead)
        found.next = next_for_fleet(ending, takes_flags=bool(tally.spec.origin.table))
        if found.error and found.error.kind == "budget" and not tally.spec.origin.table:
            found.notes.append("Raise the budget in the script or config.toml before you resume.")


def _suggest_for_hang(found: Explanation, evidence: Evidence) -> bool:
    """A time budget that is shorter than the timeouts ends a hang before they can."""
    budget = found.settings.get("budget-seconds")
    if not budget or evidence.silence < min(budget / 2, LONG_SILENCE):
        return False
    during = f", in its {gist(found.open_tool.name)} call" if found.open_tool else ""
    found.notes.append(
        f"The agent had made no progress for {duration(evidence.silence)}{during}. "
        "If it hung, a longer budget would only wait longer."
    )
    run, iteration = name_of(evidence.log), found.iteration
    found.next = [
        f"sandreel show {run} --prompt {iteration}",
        f"sandreel fork {run} --iteration {iteration}",
    ]
    return True


def _work(evidence: Evidence, tally: Tally, status: str) -> str:
    outcome = tally.outcome or tally.outcome_so_far(None)
    folder, made = outcome.workspace, evidence.causes.last.get(workspace.WorkspaceCreated)
    if made and not tally.outcome and tally.workspace_matters:
        assert isinstance(made.event, workspace.WorkspaceCreated)
        folder = made.event.path
    place = Path(folder) if folder else None
    return whereabouts(status, len(outcome.commits), outcome.branch, outcome.saved_ref, place)


def _notes(evidence: Evidence) -> list[str]:
    verdict = evidence.verdict
    flaw = evidence.damage or (verdict.damage.message if verdict.damage else verdict.doubt)
    notes = [flaw] if flaw else []
    if evidence.restarts:
        kinds = ", ".join(evidence.restarts)
        notes.append(f"It had restarted {count(evidence.restarts.total(), 'time')}, after {kinds}.")
    if evidence.spec.parent:
        notes.append("It was resumed, and has an earlier log; `--log 1` explains the first.")
    if divergence := evidence.inspector.replayer.report.divergence:
        notes.append(f"Replay diverges at event {divergence.seq}. {divergence.note or ''}".strip())
    return notes
