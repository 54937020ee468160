"""Whether the logs that an audit has read can be believed, from their summaries alone."""

from collections.abc import Container, Sequence

from sandreel.replay.auditing.examine import Finding
from sandreel.replay.index.runs import Run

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
        self.states = {name: log.integrity(trusted) for name, log in logs.items()}
        self.findings: dict[str, Finding] = {}
        # A log that resumes a crashed one vouches for it, and does so while it still runs.
        vouchers = [log for name, log in logs.items() if self.states[name] in ("sealed", "running")]
        for voucher in vouchers:
            for name, hash in voucher.named:
                if hash and self.states.get(name) == "unfinished":
                    self.states[name] = "vouched"
                    vouchers.append(logs[name])
        for name, state in self.states.items():
            log = logs[name]
            # One that only names an altered log has no line to show, and no finding of its own.
            if log.problem and (log.line or state != "altered"):
                self.findings[name] = Finding(name, log.line, state, log.problem)
            elif state in DOUBTS:
                self.findings[name] = Finding(
                    name, log.events, state, DOUBTS[state].format(key=log.key)
                )

    def of(self, run: Run) -> str:
        if len(run.links) == 1:
            return self.states[run.links[0].run_id]
        worst = min((self.states[link.run_id] for link in run.links), key=WORST_FIRST.index)
        return "sealed" if worst == "vouched" else worst
