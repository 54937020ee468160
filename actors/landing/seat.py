"""A run's side of its fleet's queue: the reports that it sends, and the orders that it has got."""

from collections import deque

from sandreel.actors.landing.inputs import Script
from sandreel.actors.script import Await, Failed
from sandreel.events.base import Decision
from sandreel.events.queue import Order, OrderReceived, Report, ReportKind, ReportSent
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure

LAST_ORDERS = ("landed", "at_fault", "released")
"""Each ends the run's time in the line."""


class CalledOff(Failed):
    """The check that was ordered can no longer tell anything."""

    def __init__(self) -> None:
        super().__init__(Failure("cancelled", "The check was no longer needed."))


class Seat:
    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._orders: deque[Order] = deque()
        self._may_withdraw = self._in_line = False
        self.may_check = spec.queue is None
        """Whether `max_checks` allows this run a check now."""
        self.called_off = False
        self.has_waited = False
        """Whether the fleet may have given the run's slot to another."""

    @property
    def group(self) -> int | None:
        """`collect` takes files from the run's own check, so such a run shares none."""
        queue, spec = self._spec.queue, self._spec
        return None if queue is None or (spec.collect and spec.rules.check) else queue.group

    def receive(self, order: Order) -> None:
        if order.kind in ("call_off", *LAST_ORDERS):
            self.called_off = self._in_line
        elif order.kind == "check":
            self.called_off = False
        if order.kind in LAST_ORDERS or not self._in_line:
            self._may_withdraw &= order.kind == "call_off"
        if order.kind != "call_off":
            self._orders.append(order)

    def next_order(self) -> Script[Order]:
        while not self._orders:
            yield Await(OrderReceived)
        return self._orders.popleft()

    def withdraw(self) -> list[Decision]:
        """The last order still comes, and is `landed` if the branch was already moving."""
        may, self._may_withdraw = self._may_withdraw, False
        return [ReportSent(Report("withdrawn"))] if may else []

    def join(self, branch: str) -> ReportSent:
        self._in_line = True
        return self._wait("joined", branch, None)

    def ask_for_check(self, branch: str | None, commit: str | None) -> ReportSent:
        return self._wait("wants_check", branch, commit)

    def _wait(self, kind: ReportKind, branch: str | None, commit: str | None) -> ReportSent:
        assert self._spec.queue
        self._orders.clear()
        self._may_withdraw = self.has_waited = True
        check, shares_ports = bool(self._spec.rules.check), self._spec.queue.shares_ports
        return ReportSent(Report(kind, branch, None, commit, check, self.group, shares_ports))

    def leave(self) -> ReportSent:
        self._in_line = self.may_check = self.called_off = False
        return ReportSent(Report("left"))

    def ask_for_slot(self) -> ReportSent:
        self._orders.clear()
        self.has_waited = False
        return ReportSent(Report("wants_slot"))

    @property
    def has_order(self) -> bool:
        return bool(self._orders)
