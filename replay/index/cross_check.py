"""Hold each log against the logs that name it, as `verify` does, but from their summaries."""

from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from sandreel.events.values import Failure
from sandreel.replay.index.summary import Summary
from sandreel.replay.logs.finding import is_among_runs, log_beside


def cross_check(logs: list[tuple[str, Summary]]) -> list[tuple[str, Summary]]:
    """The same paths and summaries, where those that cannot be believed have become `damaged`."""
    known = {summary.run_id: summary for _, summary in logs}
    judged, namers = dict(known), defaultdict[str, list[str]](list)
    for path, log in logs:
        if not log.named or log.status == "damaged":
            continue
        missing = []
        for name, hash in log.named:
            other = known.get(name)
            namers[name].append(log.run_id)
            # A run may have begun or ended between the reading of its log and of this one.
            if not hash or (other and other.status in ("damaged", "running")):
                continue
            if other and other.hash != hash:
                problem = f"The log of {name} does not end in the hash that {log.run_id} gives."
                judged[name] = _damaged(other, "altered", problem, other.events)
            elif not other and not log_beside(Path(path), name):
                missing.append(name)
        if missing and judged[log.run_id].flaw != "altered":
            problem = f"The log names others that are gone: {', '.join(missing)}."
            judged[log.run_id] = _damaged(log, "incomplete", problem, log.events)
            if not is_among_runs(Path(path)):  # A log may be handed on by itself.
                judged[log.run_id] = replace(log, flaw="incomplete", problem=problem)
    altered = [log for log in judged.values() if log.flaw == "altered"]
    for log in altered:  # What a fleet says of its runs is only as good as their logs.
        for name in namers.pop(log.run_id, ()):
            if judged[name].flaw != "altered":
                judged[name] = _damaged(judged[name], "altered", log.problem or "", None)
                altered.append(judged[name])
    return [(path, judged[log.run_id] if known[log.run_id] is log else log) for path, log in logs]


def _damaged(log: Summary, flaw: str, problem: str, line: int | None) -> Summary:
    error = Failure("log", problem)
    return replace(log, status="damaged", error=error, flaw=flaw, problem=problem, line=line)
