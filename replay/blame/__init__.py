"""The run, iteration, prompt, model and tool calls behind a commit or a line."""

import os
from datetime import datetime
from pathlib import Path

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.events.spec import Person, chain_of
from sandreel.replay.blame.history import Commit, History, Line
from sandreel.replay.blame.search import SLACK, By, Match, Search, claimed_runs
from sandreel.replay.blame.trail import Attempt, Kind, read_attempt
from sandreel.replay.index.runs import fleet_of
from sandreel.replay.logs.verify import State, verify
from sandreel.replay.wording import as_text


class Origin(Attempt, kw_only=True):
    """`kind` is what made the commit `original`, and `matched_by` how the query leads to that.

    `seq` is the event of `log` that recorded it, and `seal` what `verify` says of the run.
    """

    run_id: str
    name: str | None
    status: str
    started: datetime
    started_by: Person | None
    fleet_id: str | None
    warm_sandbox: str | None
    forked_from: str | None
    prompt_file: str | None
    kind: Kind
    matched_by: By
    original: str
    log: str
    seq: int | None
    seal: State


class Blame(msgspec.Struct, kw_only=True):
    """`origin` is None if no run made it. `commit` is None for a line that is not committed.

    `damaged` are the logs that could not be searched to their end.
    """

    commit: str | None = None
    subject: str | None = None
    author: str | None = None
    file: str | None = None
    line: int | None = None
    text: str | None = None
    origin: Origin | None = None
    warnings: list[str] = []
    damaged: list[str] = []


def blame(target: str, *, cwd: str | os.PathLike[str] = ".") -> Blame:
    """`target` is anything that git takes for a commit, or FILE:LINE with FILE from `cwd`."""
    git, found, line = History(Path(cwd).absolute()), Blame(), None
    name, _, number = target.rpartition(":")
    if number.isdecimal() and len(number) < 20 and os.path.isfile(Path(cwd, name)):
        line = git.line(Path(cwd, name), int(number))
        found.file, found.line = as_text(name), int(number)
        found.text = line.text.decode(errors="replace")
        commit = git.resolve(line.commit) if line.commit else None
        if line.boundary and git.is_shallow():
            found.warnings.append("This clone is shallow, so the line may be from an older commit.")
    elif not (commit := git.resolve(target)):
        raise UsageError(
            f"{target!r} is neither a commit nor a line of a file here; give COMMIT or FILE:LINE."
        )
    search = Search(git)
    if commit:
        match = search.find(commit, line)
    else:
        assert line
        match = search.written_in_place(line, None)
    found.origin = _origin(search, match, line) if match else None
    found.damaged = [
        as_text(log) for log, link in search.links.values() if link.status == "damaged"
    ]
    if commit:
        found.commit, found.subject, found.author = commit.id, commit.subject, commit.author
        found.warnings += _doubts(commit, found.origin)
    return found


def _origin(search: Search, match: Match, line: Line | None) -> Origin:
    trail, began, spec = match.trail, match.began, match.trail.spec
    attempt, asked = Attempt(), {spec.run_id}
    if match.kind not in ("setup", "exec"):
        # A resume may only have saved or landed what the agent did before the crash.
        while not began and (parent := trail.spec.parent) and parent.run_id not in asked:
            asked.add(parent.run_id)
            trail = search.trail(parent.run_id) or trail
            began = trail.last_began
        if began:
            attempt = read_attempt(trail, began, line)
    run = search.runs[chain_of(spec.run_id)]
    return Origin(
        **msgspec.structs.asdict(attempt),
        run_id=run.id,
        name=spec.name,
        status=run.status,
        started=run.first.started,
        started_by=trail.spec.started_by,
        fleet_id=fleet_of(run, search.runs),
        warm_sandbox=run.owner if spec.borrowed else None,
        forked_from=spec.forked_from.run_id if spec.forked_from else None,
        prompt_file=spec.prompt.file,
        kind=match.kind,
        matched_by=match.by,
        original=match.original,
        log=as_text(str(match.trail.log)),
        seq=match.seq,
        seal=_seal(Path(run.logs[-1])),
    )


def _seal(log: Path) -> State:
    try:
        return verify(log).state
    except OSError:
        return "incomplete"


def _doubts(commit: Commit, origin: Origin | None) -> list[str]:
    if not origin:
        return [
            f"Its message names run {claimed}, but no log here shows that run making it."
            for claimed in claimed_runs(commit)
        ]
    has_its_date = origin.matched_by not in ("squash", "text")
    if has_its_date and commit.written < origin.started.timestamp() - SLACK:
        return ["It is dated before the run, so the agent may only have brought it in."]
    return []
