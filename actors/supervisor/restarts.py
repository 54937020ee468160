"""What follows a fault: wait for a quota, restart, fall back to another agent, or give up."""

from hashlib import sha256

from sandreel.actors.script import Failed
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.events.life import QuotaParked, RestartScheduled
from sandreel.events.spec import AgentSpec
from sandreel.events.values import INTERRUPTED, Failure

CLOCK_SKEW = 1.0
JUST_PAST = 10.0
"""A quota that came back this few seconds ago is no reason to spend a restart."""


class Restarts:
    def __init__(self, context: Context) -> None:
        self._context, self._policy = context, context.rules.restarts
        self.agent = 0
        """Which of the run's agents is in use."""
        self._times: list[float] = []
        self._parked = 0.0

    @property
    def agent_name(self) -> str:
        return self.agent_spec.name if self._context.spec.mode != "hold" else "the sandbox"

    @property
    def agent_spec(self) -> AgentSpec:
        return self._context.spec.agents[self.agent]

    @property
    def count(self) -> int:
        """Those that count against `max_restarts`."""
        return len(self._times)

    def recover(self, failure: Failure) -> Script[None]:
        """Return once it is time for another attempt, or raise why there is none."""
        context, policy = self._context, self._policy
        if failure.kind == INTERRUPTED.kind:  # No fault, so it costs no restart and no wait.
            context.raise_if_halted()
            return
        if context.halt or context.spec.mode == "interactive":
            # A fault that comes with a stop may be caused by it, and must not bar a resume.
            raise Failed(context.hard_halt or failure)
        if failure.resets_at is not None and failure.resets_at > context.unix_time - JUST_PAST:
            yield from self._wait_for_quota(failure, failure.resets_at)
            return
        if failure.kind == "auth":  # No wait mends an account, but another agent may have its own.
            yield from self._fall_back(failure)
            return
        if failure.final or failure.kind not in policy.restart_on:
            raise Failed(failure)
        if policy.within is not None:
            self._times = [time for time in self._times if context.clock - time < policy.within]
        if len(self._times) >= policy.max_restarts:
            yield from self._fall_back(failure)
            return
        delay = self._backoff()
        self._times.append(context.clock)
        yield RestartScheduled(failure, delay, self.agent_name)
        yield from context.sleep(delay, "waiting to restart")

    def raise_if_quota_spent(self) -> None:
        until = self._context.quotas.pop(self.agent_spec.account, 0)
        if until > self._context.unix_time and self._context.spec.mode == "run":
            raise Failed(Failure("rate_limit", "Another run found this quota spent.", until))

    def _wait_for_quota(self, failure: Failure, until: float) -> Script[None]:
        delay = round(max(until - self._context.unix_time, 0) + CLOCK_SKEW, 3)
        if self._parked + delay > self._policy.max_quota_wait:
            message = (
                f"{failure.message}\nThe quota comes back in {delay:.0f} s, which is past "
                f"`max_quota_wait` ({self._policy.max_quota_wait:g} s in all)."
            )
            data = {"limit": "max_quota_wait", "delay": delay, "waited": self._parked}
            yield from self._fall_back(Failure(failure.kind, message, until, data=data))
            return
        self._parked += delay
        yield QuotaParked(self.agent_spec.account, until, delay)
        yield from self._context.sleep(delay, "waiting for the quota")

    def _fall_back(self, failure: Failure) -> Script[None]:
        # Another agent is no help against a sandbox that keeps dying.
        if self.agent + 1 >= len(self._context.spec.agents) or failure.kind == "sandbox":
            raise Failed(failure)
        self.agent += 1
        self._times = []
        yield RestartScheduled(failure, 0, self.agent_spec.name)
        yield self._context.warn(f"Fell back to {self.agent_spec.name} after: {failure.message}")

    def _backoff(self) -> float:
        policy, count = self._policy, len(self._times)
        # Up to a quarter more, so that the runs of a fleet do not all come back at once.
        jitter = sha256(f"{self._context.spec.nonce}{count}".encode()).digest()[0] / 1024
        delay = policy.backoff * policy.backoff_factor ** min(count, 50) * (1 + jitter)
        return round(min(delay, policy.max_backoff), 3)
