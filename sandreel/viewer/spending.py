"""What a run or a fleet had spent by each event, for the timeline."""

from msgspec.structs import replace

from sandreel.events.agent import UsageReported
from sandreel.events.base import Event
from sandreel.events.fleet import CallEnded, CallSpent, FleetStarted
from sandreel.events.life import RunStarted
from sandreel.events.values import Usage

_TELLING = frozenset({UsageReported, RunStarted, FleetStarted, CallSpent, CallEnded})


class Spending:
    def __init__(self) -> None:
        self.points: list[tuple[int, float | None, int, bool, bool]] = []
        """The event, the dollars, the tokens, and whether the sum is partial, and estimated."""
        self._partial: set[str] = set()
        self._calls: dict[str, Usage] = {}
        self._spent = Usage()

    def see(self, index: int, event: Event) -> None:
        if type(event) not in _TELLING:
            return
        before = self._spent
        match event:
            case UsageReported(total):
                self._spent = total
            case RunStarted(spec=spec):
                self._spent = spec.progress.usage
            case FleetStarted(spec=fleet) if fleet.parent:
                for call in fleet.parent.calls:
                    self._charge(call.key, call.usage)
            case CallSpent(key, usage):
                self._charge(key, usage)
            case CallEnded(call):
                self._charge(call.key, call.usage)
        if (spent := self._spent) != before and any(spent.amounts):
            self.points.append(
                (index, spent.cost_usd, spent.tokens, spent.partial, spent.estimated)
            )

    def _charge(self, key: str, usage: Usage) -> None:
        self._spent += usage - self._calls.get(key, Usage())
        self._calls[key] = usage
        # A call's sum is partial while it runs, and may be exact once it has ended.
        (self._partial.add if usage.partial or usage.unpriced else self._partial.discard)(key)
        self._spent = replace(self._spent, partial=bool(self._partial))
