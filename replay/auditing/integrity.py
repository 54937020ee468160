"""Whether the logs that an audit has read can be believed, from their summaries alone."""

from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from sandreel.replay.auditing.examine import Finding
from sandreel.replay.index.runs import Run
from sandreel.replay.index.summary import Summary
from sandreel.replay.logs.finding import log_beside

WORST_FIRST = (
    *("altered", "unreadable", "incomplete", "unfinished", "unsealed", "unknown_key"),
    *("running", "vouched", "sealed"),
)
DOUBTS = {
    "unfinished": "The log has no end: the run crashed, or the log was cut short.",
    "unsealed": "The log has no seal: its writer had no key, or the seal was removed.",
    "unknown_key": "The log is sealed by {key}, which you have not trusted.",
}


class Integrity:
    """`states` has each log's, as `verify` names them, and `findings` what is wrong with each."""

    def __init__(self, runs: Sequence[Run], trusted: Container[str]) -> None:
        logs = {link.run_id: link for run in runs for link in run.links}
        self._paths = {
            link.run_id: path
            for run in runs
            for link, path in zip(run.links, run.logs, strict=True)
        }
        self.states = {name: _state(log, trusted) for name, log in logs.items()}
        self.findings: dict[str, Finding] = {}
        naming = [log for log in logs.values() if log.named]
        for log in naming:
            self._compare(log, logs)
        # A log that resumes a crashed one vouches for it, and does so while it still runs.
        vouchers = [log for log in naming if self.states[log.run_id] in ("sealed", "running")]
        for voucher in vouchers:
            for name, hash in voucher.named:
                if hash and self.states.get(name) == "unfinished":
                    self.states[name] = "vouched"
                    vouchers.append(logs[name])
        for name, state in self.states.items():
            log = logs[name]
            if log.status == "damaged" and log.error:
                self.findings[name] = Finding(name, log.line, state, log.error.message)
            elif state in DOUBTS:
                self.findings[name] = Finding(
                    name, log.events, state, DOUBTS[state].format(key=log.key)
                )

    def of(self, run: Run) -> str:
        if len(run.links) == 1:
            return self.states[run.links[0].run_id]
        worst = min((self.states[link.run_id] for link in run.links), key=WORST_FIRST.index)
        return "sealed" if worst == "vouched" else worst

    def _compare(self, log: Summary, logs: Mapping[str, Summary]) -> None:
        if log.status == "damaged":
            return
        missing = []
        for name, hash in log.named:
            other = logs.get(name)
            # A run may have begun or ended between the reading of its log and of this one.
            if not hash or (other and other.status in ("damaged", "running")):
                continue
            if other and other.hash != hash:
                message = f"The log does not end in the hash that {log.run_id} gives for it."
                self._mark(Finding(name, other.events, "altered", message))
            elif not other and not log_beside(Path(self._paths[log.run_id]), name):
                missing.append(name)
        if missing and self.states[log.run_id] != "altered":
            message = f"The log names others that are gone: {', '.join(missing)}."
            self._mark(Finding(log.run_id, log.events, "incomplete", message))

    def _mark(self, finding: Finding) -> None:
        self.states[finding.run_id], self.findings[finding.run_id] = finding.rule, finding


def _state(log: Summary, trusted: Container[str]) -> str:
    if log.status == "damaged":
        return "altered" if log.line else "unreadable"
    if log.status in ("running", "crashed"):
        return "running" if log.status == "running" else "unfinished"
    return "unsealed" if not log.key else "sealed" if log.key in trusted else "unknown_key"
