"""Check a log's chain and seal, and the logs that it names."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.events import keys as keyring
from sandreel.events import seal
from sandreel.events.base import Event, Record
from sandreel.events.fleet import CallEnded, FleetEnded, FleetStarted
from sandreel.events.gateway import ExchangeEnded
from sandreel.events.life import RunEnded, RunLeft, RunStarted
from sandreel.events.reader import LogError, LogReader
from sandreel.events.recording import RECORDING, Recording
from sandreel.events.spec import chain_of
from sandreel.events.writer import has_writer
from sandreel.replay.logs.finding import chain, is_among_runs, log_beside, opening_of
from sandreel.replay.logs.ids import id_of, member_in

State = Literal[
    "sealed", "vouched", "unknown_key", "unsealed", "running", "unfinished", "incomplete", "altered"
]
_GOOD = ("sealed", "vouched")


class Verification(msgspec.Struct, kw_only=True):
    """`state` is the verdict on this log and all that it names. `problem` explains a bad one.

    `named` are those other logs, each judged alone. Only they can be `vouched`: crashed, but named
    by hash in a log with a trusted seal. The other fields are of this log: `hash` is of its last
    whole line, `key` sealed it, and `signer` says whose that is if it is trusted.
    """

    log: str
    state: State = "unfinished"
    problem: str | None = None
    line: int | None = None
    events: int = 0
    hash: str = ""
    torn: bool = False
    ended: bool = False
    key: str | None = None
    signer: str | None = None
    named: list["Verification"] = []
    missing: list[str] = []

    @property
    def ok(self) -> bool:
        return self.state in _GOOD

    @property
    def intact(self) -> bool:
        return self.state != "altered"


def trusted_keys(given: Iterable[str | Path] = ()) -> dict[str, str]:
    try:
        return keyring.trusted_keys([given] if isinstance(given, str | Path) else given)
    except keyring.BadKey as error:
        raise UsageError(*error.args) from None


def verify(
    log: Path | str, *, keys: Iterable[str | Path] = (), head: str | None = None
) -> Verification:
    """Named logs are looked for beside this one.

    `keys` are more public keys to trust, or files of them. `head` is a `hash` that an earlier call
    gave: the log must end in it.
    """
    if head is not None and not re.fullmatch("[0-9a-f]{64}", head := head.strip().lower()):
        raise UsageError("A head hash is 64 hex digits; give the last hash that `verify` printed.")
    family = _Family(Path(log), trusted_keys(keys))
    found = family.first
    if found.intact and head not in (None, found.hash):
        why = "this is not the last line that the head hash names"
        _mark_altered(found, LogError(Path(log), found.events, why))
    _hold_against_namers(found)
    if not found.intact:
        return found
    family.follow()
    if altered := next((other for other in found.named if not other.intact), None):
        found.state, found.problem = "altered", altered.problem
    elif found.missing:
        found.state = "incomplete"
        found.problem = f"{log} names files that are not beside it: {', '.join(found.missing)}."
    elif found.ok and (weak := next((other for other in found.named if not other.ok), None)):
        found.state, found.problem = weak.state, weak.problem
    return found


def namers_of(log: Path) -> list[Path]:
    """The logs beside this one that may give its last hash: its owner's, and its resumptions."""
    try:
        spec = opening_of(log).spec
    except (LogError, OSError):
        return []
    runs, owner = log.absolute().parent.parent, getattr(spec, "owner", None)
    links = chain(runs, id_of(spec))
    if log.absolute() not in links:
        return []
    return [*links[links.index(log.absolute()) + 1 :][:1], *(chain(runs, owner) if owner else ())]


def _hold_against_namers(found: Verification) -> None:
    """Whoever rewrites a log can drop its seal, but not the hash that its fleet's log holds."""
    log = Path(found.log)
    for namer in namers_of(log) if found.intact and found.state != "running" else ():
        with suppress(LogError, OSError):  # A damaged log proves nothing against another.
            named = filter(None, (named_by(record.event) for record in CheckedLog(namer)))
            hashes = {hash for run_id, hash in named if run_id == log.absolute().parent.name}
            if hashes - {found.hash}:
                _mark_other_end(found, str(namer))


class CheckedLog(LogReader):
    """Also checks what a chain cannot: its end, its seal, and that it is the log of `run_id`.

    Among a repository's runs, that is its folder's name. `key` made the seal, trusted or not.
    """

    def __init__(self, path: Path, run_id: str | None = None) -> None:
        super().__init__(path)
        self._run_id = path.absolute().parent.name if is_among_runs(path) else run_id
        self.ended = False
        self.key: str | None = None

    def __iter__(self) -> Iterator[Record[Event]]:
        log, run_id = self.path, self._run_id
        for record in super().__iter__():
            if self.ended:
                raise LogError(log, record.seq, "a line was added after the end")
            if record.seq == 1 and run_id not in (None, own_id := _id_in(record.event)):
                raise LogError(log, 1, f"this is the log of {own_id}, in the place of {run_id}'s")
            self.ended = isinstance(record.event, (RunEnded, FleetEnded))
            yield record
        self.key = _sealer(self, self.ended)


def verify_alone(
    log: Path,
    trusted: Mapping[str, str],
    see: Callable[[Record[Event]], object] = lambda _: None,
    run_id: str | None = None,
) -> Verification:
    """One file, without the logs that it names. `see` gets each record, to spare a second read."""
    found, reader = Verification(log=str(log)), CheckedLog(log, run_id)
    running = has_writer(log)  # Asked first: a run that ends meanwhile is then no crash.
    recorded: dict[str, int] = {}
    try:
        for record in reader:
            see(record)
            if type(event := record.event) is ExchangeEnded and event.request and event.answer:
                recorded |= {event.request: record.seq, event.answer: record.seq}
        if recorded:
            _check_recording(found, recorded)
    except LogError as error:
        _mark_altered(found, error)
    found.events, found.hash, found.torn = reader.count, reader.hash, reader.torn
    found.ended, found.key = reader.ended, reader.key
    if found.intact:
        found.signer = trusted.get(found.key or "")
        found.state, why = _judge(found, running)
        found.problem = why and f"{log} {why}."
    return found


def _check_recording(found: Verification, lines: dict[str, int]) -> None:
    """`lines` has the hash of each request and answer, with the line of the log that names it."""
    log = Path(found.log)
    if log.with_name(RECORDING).is_file():
        recording = Recording(log)
        if lost := [line for name, line in lines.items() if name not in recording]:
            raise LogError(log, min(lost), f"{RECORDING} no longer holds this exchange as it was")
    elif is_among_runs(log):
        raise LogError(log, min(lines.values()), f"{RECORDING}, which held this exchange, is gone")
    else:  # A log may be handed on by itself.
        found.missing.append(RECORDING)


def named_by(event: Event) -> tuple[str, str] | None:
    """The id of another log and the hash of its last line, if the event gives them."""
    match event:
        case RunStarted(spec=spec) if spec.parent:
            return spec.parent.run_id, spec.parent.hash
        case FleetStarted(spec=fleet) if fleet.parent:
            return fleet.parent.fleet_id, fleet.parent.hash
        case CallEnded(call) if call.run_id and call.hash:
            return call.run_id, call.hash
        case RunLeft():
            return event.run_id, event.hash
    return None


def _id_in(first: Event) -> str:
    assert isinstance(first, RunStarted | FleetStarted)
    return id_of(first.spec)


def _sealer(reader: LogReader, ended: bool) -> str | None:
    log, last = reader.path, reader.count
    if ended and reader.torn:
        raise LogError(log, last + 1, "bytes were added after the end")
    if ended:
        try:
            return seal.sealer_of(reader.line)
        except seal.BrokenSeal as error:
            raise LogError(log, last, str(error)) from None
    # No crash leaves a whole seal anywhere but at the close of a proper last line.
    if seal.has_seal(reader.line):
        raise LogError(log, last, "this line has a seal but no end event, so it was changed")
    if reader.torn and (tail := _tail(log))[-1:] != b"\n" and seal.has_seal(tail[:-1] + b"\n"):
        raise LogError(log, last + 1, "the byte after the seal was changed")
    return None


def _tail(log: Path) -> bytes:
    with log.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - seal.TAIL))
        return file.read()


def _judge(found: Verification, running: bool) -> tuple[State, str | None]:
    if found.signer:
        return "sealed", None
    if found.key:
        return "unknown_key", f"is sealed by a key that you have not trusted, {found.key}"
    if found.ended:
        return "unsealed", "has no seal: its writer had no usable key, or the seal was removed"
    if running:
        return "running", "is still being written"
    return "unfinished", "has no end: its run crashed, or the log was cut short"


def _mark_altered(found: Verification, error: LogError) -> None:
    found.state, found.problem, found.line = "altered", str(error), error.line


def _mark_other_end(found: Verification, namer: str) -> None:
    why = f"this is not the last line whose hash {namer} gives"
    _mark_altered(found, LogError(Path(found.log), found.events, why))


class _Family:
    """A log, and those that it names, and those that they name in turn."""

    def __init__(self, log: Path, trusted: Mapping[str, str]) -> None:
        self._runs, self._trusted = log.absolute().parent.parent, trusted
        self._hashes: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        self._unhashed: dict[tuple[Path, str], None] = {}
        self._found: dict[str, Verification | None] = {}
        self.first = self._read(log, None)

    def follow(self) -> None:
        self._follow_hashes(self.first)
        # A crash leaves runs that began, of which no log gives a hash. Their own seals must do.
        while self._unhashed:
            logs = chain(self._runs, self._unhashed.popitem()[0][1])
            run_id = logs[-1].parent.name if logs else None
            if run_id and run_id not in self._found and (other := self._open(run_id)):
                self._follow_hashes(other)
        self._vouch()

    def _follow_hashes(self, start: Verification) -> None:
        waiting = [start]
        for namer in waiting:
            for run_id, expected in self._hashes[namer.log] if namer.intact else ():
                is_new, other = run_id not in self._found, self._open(run_id)
                if other and other.intact and other.hash != expected:
                    _mark_other_end(other, namer.log)
                if other and is_new:
                    waiting.append(other)

    def _vouch(self) -> None:
        vouchers = [found for found in (self.first, *self.first.named) if found.ok]
        for voucher in vouchers:
            for run_id, _ in self._hashes[voucher.log]:
                if (other := self._found[run_id]) and other.state == "unfinished":
                    other.state, other.problem = "vouched", None
                    vouchers.append(other)

    def _open(self, run_id: str) -> Verification | None:
        if run_id not in self._found:
            if log := log_beside(Path(self.first.log), run_id):
                self.first.named.append(other := self._read(log, run_id))
                self._found[run_id] = other
            else:
                self.first.missing.append(run_id)
                self._found[run_id] = None
        return self._found[run_id]

    def _read(self, log: Path, run_id: str | None) -> Verification:
        hashes = self._hashes[str(log)]

        def see(record: Record[Event]) -> None:
            event = record.event
            if named := named_by(event):
                hashes.append(named)
                self._unhashed.pop((log, chain_of(named[0])), None)
            elif member := member_in(event):
                self._unhashed[log, chain_of(member)] = None

        return verify_alone(log, self._trusted, see, run_id)
