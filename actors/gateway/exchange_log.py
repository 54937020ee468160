"""What the Gateway writes down about an exchange with the model, from its start to its end."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import trio

from sandreel.actors.gateway import answers, dialects
from sandreel.actors.gateway.bodies import Bodies
from sandreel.actors.job import Job
from sandreel.actors.runtime import Bus
from sandreel.events import gateway
from sandreel.events.base import Fact
from sandreel.events.life import FleetBudgetNoticed
from sandreel.events.recording import Recorder
from sandreel.events.spec import Budget

LARGEST_ANSWER = 128 << 20
LONGEST_RETRY = 366 * 24 * 3600
"""Seconds. No provider means more, and far more is no date that can be shown."""


def retry_after(headers: Mapping[bytes, bytes], now: datetime) -> float | None:
    """In seconds. The header gives those, or a date."""
    text, seconds = headers.get(b"retry-after", b"").decode("latin-1"), None
    with suppress(ValueError, TypeError, OverflowError):
        seconds = (parsedate_to_datetime(text) - now).total_seconds()
    with suppress(ValueError):
        seconds = float(text)
    return round(seconds, 3) if seconds is not None and 0 <= seconds < LONGEST_RETRY else None


class Answer:
    """An answer as far as it has come. `status` is null until it begins."""

    def __init__(
        self,
        exchange: int,
        tell: Callable[[Fact], object],
        interval: float,
        reserve: Callable[[int], bool],
    ) -> None:
        self._reserve = reserve
        self._exchange, self._tell, self._interval = exchange, tell, interval
        self._told_at = trio.current_time()
        self.was_asked_for = False
        self.status: int | None = None
        self.headers: dict[bytes, bytes] = {}
        self.body = bytearray()

    def take(self, piece: bytes) -> None:
        self.body += piece
        if len(self.body) > LARGEST_ANSWER:
            raise OSError(f"the answer is over {LARGEST_ANSWER} bytes")
        if not self._reserve(len(piece)):
            raise OSError("the run's open requests and answers take too much memory")
        now = trio.current_time()
        if now - self._told_at >= self._interval and answers.has_content(piece):
            self._told_at = now
            self._tell(gateway.AnswerArriving(self._exchange, len(self.body)))


class ExchangeLog:
    def __init__(self, bus: Bus, job: Job, tell: Callable[[Fact], object]) -> None:
        self._job, self._tell = job, tell
        self._recorder = Recorder(bus.path, bus.secrets)
        self._recording, self.bodies = trio.Lock(), Bodies()
        self._unrecorded: str | None = None
        self._allowance = FleetBudgetNoticed()

    def notice_allowance(self) -> None:
        """The fleet's other runs spend too, so this is copied in before each decision."""
        found = self._job.fleet_allowance()
        if found != self._allowance and found.allowance != Budget():
            self._allowance = found
            self._tell(found)

    def begin(self, asked: gateway.ExchangeRequested, reserve: Callable[[int], bool]) -> Answer:
        self.notice_allowance()
        rules = self._job.spec.rules
        interval = min(5, rules.idle_timeout / 4, rules.tool_timeout / 4)
        return Answer(asked.exchange, self._tell, interval, reserve)

    async def end(
        self, asked: gateway.ExchangeRequested, request: Any, answer: Answer, error: str | None
    ) -> None:
        dialect, metered, hashes = dialects.dialect_of(asked.method, asked.path), None, None
        if dialect and answer.was_asked_for:
            events, written = answers.join_deltas(dialect, answers.events_of(bytes(answer.body)))
            # A refusal is free. A request that got no answer in time may be billed all the same.
            if (answer.status or 200) < 300 and not dialects.is_free(asked.path):
                metered = answers.meter(dialect, events, asked.size, written)
            with trio.CancelScope(shield=True):
                hashes = await self._record(request, events)
        self.notice_allowance()
        ended = gateway.ExchangeEnded(
            asked.exchange,
            answer.status,
            len(answer.body),
            error,
            metered,
            retry_after(answer.headers, datetime.now(UTC)),
            request=hashes[0] if hashes else None,
            answer=hashes[1] if hashes else None,
            unrecorded=self._unrecorded,
        )
        self._tell(ended)

    async def _record(self, request: Any, events: Any) -> tuple[str, str] | None:
        async with self._recording:
            try:
                if not self._unrecorded:
                    return await trio.to_thread.run_sync(self._recorder.add, request, events)
            except (OSError, RecursionError) as error:
                self._unrecorded = getattr(error, "strerror", None) or str(error)
        return None

    async def close(self) -> None:
        async with self._recording:
            if not self._unrecorded:
                self._unrecorded = "the run has ended"
                with suppress(OSError):  # It can be read without its end.
                    await trio.to_thread.run_sync(self._recorder.close)
