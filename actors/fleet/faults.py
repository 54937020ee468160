"""When a fleet stops admitting runs: once failures show that the next run would fail too."""

from sandreel.events.fleet import AdmissionStopped, Call
from sandreel.events.values import Failure

IN_A_ROW = 5
_SHARED = ("hook", "sandbox", "agent", "idle_timeout", "rate_limit", "overloaded", "forge")
"""Failures of what all runs share. A check, a conflict or a question is about one task."""


def _of_the_account(failure: Failure) -> bool:
    return failure.kind == "auth" or (failure.kind == "rate_limit" and bool(failure.resets_at))


def is_shared_fault(call: Call) -> bool:
    failure = call.failed_with if call.status == "failed" else None
    if failure is None:
        return False
    # A check whose program the sandbox lacks has judged no work: it is the set-up that failed.
    lacks_program = failure.kind == "check" and failure.data.get("reason") == "program"
    return failure.kind in _SHARED or lacks_program or _of_the_account(failure)


class Faults:
    def __init__(self) -> None:
        self.stopped: AdmissionStopped | None = None
        self._in_a_row: list[str] = []

    def see(self, call: Call, had_agent: bool) -> AdmissionStopped | None:
        if self.stopped:
            return None
        if not is_shared_fault(call):
            if had_agent and call.kind == "run" and call.settled:
                self._in_a_row = []
            return None
        assert call.failed_with
        self._in_a_row.append(call.key)
        if _of_the_account(call.failed_with):
            why = f"`{call.key}` met a fault of the account"
        elif len(self._in_a_row) >= IN_A_ROW:
            why = f"{IN_A_ROW} in a row had failed, the last being `{call.key}`"
        else:
            return None
        kind, said = call.failed_with.kind, call.failed_with.message
        message = (
            f"The fleet started no more runs after {why} ({kind}): {said}\n"
            "Fix that, and continue with `sandreel resume`."
        )
        failure = Failure("halted", message, data={"cause": kind, "key": call.key})
        self.stopped = AdmissionStopped(failure, tuple(self._in_a_row))
        return self.stopped
