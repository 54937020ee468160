"""What the Gateway has seen of one agent process. It goes before the process's own word."""

from sandreel.actors.agent.meter import Meter, call_of
from sandreel.events.gateway import ExchangeEnded, ExchangeRequested
from sandreel.events.values import Failure


class SeenExchanges:
    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.open: dict[int, ExchangeRequested] = {}
        self.quota: Failure | None = None
        """The provider's last answer, if that was a rate limit with a time to come back."""

    def end(self, ended: ExchangeEnded, unix_time: float) -> None:
        asked = self.open.pop(ended.exchange)
        if ended.metered:
            self.meter.take(call_of(asked, ended.metered))
        if ended.status == 429 and ended.retry_after is not None:
            message = f"The provider limits {asked.model} for {ended.retry_after:g} s more."
            self.quota = Failure("rate_limit", message, round(unix_time + ended.retry_after, 3))
        elif ended.status:
            self.quota = None
