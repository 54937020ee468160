"""Check a log's chain of hashes, and the hashes that it gives for other logs."""

from pathlib import Path
from typing import Literal

import msgspec

from sandreel.actors.folders import LOG
from sandreel.events.base import Event
from sandreel.events.fleet import CallEnded, FleetEnded, FleetStarted
from sandreel.events.life import RunEnded, RunLeft, RunStarted
from sandreel.events.reader import LogError, LogReader
from sandreel.events.writer import has_writer


class Verification(msgspec.Struct, kw_only=True):
    """`hash` is of the last whole line. `named` are the logs that this one vouches for."""

    log: str
    state: Literal["finished", "running", "unfinished", "damaged"] = "unfinished"
    events: int = 0
    hash: str = ""
    torn: bool = False
    problem: str | None = None
    line: int | None = None
    named: list["Verification"] = []
    missing: list[str] = []

    @property
    def intact(self) -> bool:
        return self.state != "damaged"


def _named_in(event: Event) -> dict[str, str]:
    match event:
        case RunStarted(spec=spec) if spec.parent:
            return {spec.parent.run_id: spec.parent.hash}
        case FleetStarted(spec=fleet) if fleet.parent:
            return {fleet.parent.fleet_id: fleet.parent.hash}
        case CallEnded(call) if call.run_id and call.hash:
            return {call.run_id: call.hash}
        case RunLeft():
            return {event.run_id: event.hash}
    return {}


def verify(log: Path | str) -> Verification:
    """Named logs are looked for beside this one. One that is not there is listed as `missing`."""
    return _verify(Path(log), {})


def _verify(log: Path, seen: dict[Path, Verification]) -> Verification:
    found = seen[log] = Verification(log=str(log))
    reader, named = LogReader(log), dict[str, str]()
    if has_writer(log):
        found.state = "running"
    try:
        for record in reader:
            if found.state == "finished":
                raise LogError(log, record.seq, "a line was added after the end")
            if isinstance(record.event, RunEnded | FleetEnded):
                found.state = "finished"
            named |= _named_in(record.event)
        if reader.torn and found.state == "finished":
            raise LogError(log, reader.count + 1, "bytes were added after the end")
    except LogError as error:
        found.state, found.problem, found.line = "damaged", str(error), error.line
    found.events, found.hash, found.torn = reader.count, reader.hash, reader.torn
    for run_id, expected in named.items() if found.intact else ():
        path = log.parent.parent / Path(run_id).name / LOG
        if not path.is_file():
            found.missing.append(run_id)
            continue
        if path not in seen:
            found.named.append(_verify(path, seen))
        other = seen[path]
        if found.intact and (not other.intact or other.hash != expected):
            found.state = "damaged"
            found.problem = other.problem or f"{path} does not end in the hash that {log} names."
    return found
