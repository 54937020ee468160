"""Runs as OpenTelemetry traces, in OTLP/JSON.

That is protobuf's JSON, with 64-bit integers as strings, but ids are hex and enums are numbers.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.events.base import VERSION
from sandreel.events.reader import LogError
from sandreel.events.spec import RunSpec, chain_of
from sandreel.replay.logs.finding import log_beside, opening_of
from sandreel.replay.logs.verify import verify
from sandreel.replay.tracing.spans import Span, span_id, spans_of, trace_id

_INTERNAL, _ERROR = 1, 2
_EPOCH = datetime.fromtimestamp(0, UTC)
_encode = msgspec.json.Encoder().encode


def write_otlp(logs: list[Path], out: BinaryIO) -> None:
    """Write one `ExportTraceServiceRequest` on one line. An altered log is refused."""
    resource = {"attributes": _attributes({"service.name": "sandreel"})}
    scope = {"name": "sandreel", "version": VERSION}
    # Framed by hand, so that a log's spans are never all in memory.
    out.write(b'{"resourceSpans":[{"resource":%b,' % _encode(resource))
    out.write(b'"scopeSpans":[{"scope":%b,"spans":[' % _encode(scope))
    comma, owner_in = b"", cache(_owner_in)

    def trace_of(log: Path | None, run_id: str) -> str:
        for _ in range(2):  # A run is in a warm sandbox, which is in a fleet.
            if log and (owner := owner_in(log)):
                log, run_id = log_beside(log, owner), owner
        return trace_id(run_id)

    for log in dict.fromkeys(map(Path, logs)):
        trace = trace_of(log, opening_of(log).id)
        for span in spans_of(log):
            links = [
                {"traceId": trace_of(log_beside(log, other), other), "spanId": span_id(other)}
                for other in span.links
            ]
            out.write(comma + _encode(_as_json(span, trace, links)))
            comma = b","
    # Each log was checked by itself on the way. This holds them against one another.
    own = chain_of(Path(logs[0]).parent.name)
    newest = [log for log in map(Path, logs) if chain_of(log.parent.name) == own][-1]
    if not (found := verify(newest)).intact:
        raise UsageError(f"An altered log is not traced. {found.problem}")
    out.write(b"]}]}]}\n")


def _owner_in(log: Path) -> str | None:
    with suppress(OSError, ValueError, LogError):
        spec = opening_of(log).spec
        return spec.owner if isinstance(spec, RunSpec) else None
    return None


def _as_json(span: Span, trace: str, links: list[dict[str, str]]) -> dict[str, Any]:
    error = span.error
    fields = {
        "traceId": trace,
        "spanId": span.id,
        "parentSpanId": span.parent,
        "name": span.name,
        "kind": _INTERNAL,
        "startTimeUnixNano": _nanoseconds(span.start),
        "endTimeUnixNano": _nanoseconds(span.end or span.start),
        "attributes": _attributes(span.attributes | {"error.type": error and error.kind}),
        "events": [
            {"timeUnixNano": _nanoseconds(time), "name": name, "attributes": _attributes(values)}
            for time, name, values in span.events
        ],
        "links": links,
        "status": error and {"code": _ERROR, "message": error.message},
    }
    return {name: value for name, value in fields.items() if value}


def _nanoseconds(time: datetime) -> str:
    return str((time - _EPOCH) // timedelta(microseconds=1) * 1000)


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(one)} for key, one in values.items() if one is not None]


def _value(value: Any) -> dict[str, Any]:
    match value:
        case bool():
            return {"boolValue": value}
        case int() if abs(value) < 1 << 63:
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case tuple():
            return {"arrayValue": {"values": list(map(_value, value))}}
    return {"stringValue": str(value)}
