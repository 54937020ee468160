"""Which hosts a run reached or was refused, and whether the Gateway was its only way out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from sandreel.events import gateway
from sandreel.events.life import RunStarted
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import RunSpec
from sandreel.replay.auditing.examine import Finding
from sandreel.replay.index.runs import Run
from sandreel.replay.logs.finding import opening_of


class HostUse(msgspec.Struct):
    """A run's connections or model requests to one host. `seq` is the event of the first.

    `reason` is why they were allowed or refused. `sent` and `received` are in bytes.
    """

    run_id: str
    seq: int
    host: str
    allowed: bool
    reason: str
    count: int = 0
    sent: int = 0
    received: int = 0


def _logs(runs: Sequence[Run]) -> Iterator[Path]:
    return (Path(log) for run in runs if run.first.kind != "fleet" for log in run.logs)


def hosts_of(runs: Sequence[Run]) -> list[HostUse]:
    found: dict[tuple[object, ...], HostUse] = {}
    for log in _logs(runs):
        with suppress(LogError, OSError):  # The damage is a finding of its own.
            if log.is_file():  # Opening a pipe would wait for ever.
                _read(log, found)
    return list(found.values())


def _read(log: Path, found: dict[tuple[object, ...], HostUse]) -> None:
    records = iter(LogReader(log))
    if not isinstance(first := next(records).event, RunStarted):
        return
    run_id, routes = first.spec.run_id, dict(enumerate(first.spec.gateway.routes))
    connections: dict[int, HostUse] = {}
    exchanges: dict[int, HostUse] = {}
    asked: dict[int, tuple[str, int]] = {}

    def note(host: str, allowed: bool, reason: str) -> HostUse:
        new = HostUse(run_id, record.seq, host, allowed, reason)
        use = found.setdefault((run_id, host, allowed, reason), new)
        use.count += 1
        return use

    for record in records:
        match event := record.event:
            case gateway.ConnectionAllowed():
                use = note(f"{event.host}:{event.port}", True, event.ground)
                connections[event.connection] = use
            case gateway.ConnectionRefused():
                note(f"{event.host}:{event.port}", False, event.objection)
            case gateway.ConnectionClosed() if event.connection in connections:
                use = connections.pop(event.connection)
                use.sent, use.received = use.sent + event.sent, use.received + event.received
            case gateway.ExchangeRequested() if event.route in routes:
                asked[event.exchange] = routes[event.route].host, event.size
            case gateway.ExchangeAllowed() if event.exchange in asked:
                host, size = asked.pop(event.exchange)
                exchanges[event.exchange] = use = note(host, True, "model")
                use.sent += size
            case gateway.ExchangeRefused() if event.exchange in asked:
                note(asked.pop(event.exchange)[0], False, event.reason)
            case gateway.ExchangeEnded() if event.exchange in exchanges:
                exchanges.pop(event.exchange).received += event.received


def ungated(runs: Sequence[Run]) -> Iterator[Finding]:
    for log in _logs(runs):
        with suppress(LogError, OSError):
            spec = opening_of(log).spec
            if isinstance(spec, RunSpec) and not spec.gateway.confined:
                message = "It had a network of its own, so its traffic did not pass the Gateway."
                yield Finding(spec.run_id, 1, "no_gateway", message)
