"""A turn at a branch that the runs of a fleet share: the fleet's queue orders each step.

- A candidate that is built on other runs' work decides nothing by itself. Whatever is wrong with
  it counts only once this run is first, and its candidate stands on the branch's own tip.
- The first run holds the branch's lock, as a run outside a fleet does, and moves it for all.
- A run leaves only when the queue says so, since its work may be in a batch that is landing.
"""

from contextlib import suppress

from sandreel.actors.landing.context import Held
from sandreel.actors.landing.inputs import Script
from sandreel.actors.landing.seat import LAST_ORDERS, CalledOff
from sandreel.actors.landing.turn import MOST_RACES, QUEUED, Turn
from sandreel.actors.script import Failed, ask
from sandreel.events import landing
from sandreel.events.life import WarningRaised
from sandreel.events.queue import BatchLanded, Order, Report, ReportKind, ReportSent
from sandreel.events.values import Failure


class QueuedTurn(Turn):
    _built: Report | None = None
    _warnings: tuple[str, ...] = ()
    """Of a candidate that may yet be built again."""
    _races = 0
    _has_moved = False

    def _try_to_land(self, reason: Failure | None) -> Script[Failure | None]:
        # The first in the queue has the lock for a whole check, which these need not wait for.
        self._only_looks = bool(reason) or self._request.check_only
        if reason:
            return (yield from super()._try_to_land(reason))
        if self._request.check_only:
            return (yield from self._run_check((yield from self._candidate(None))))
        seat = self._context.seat
        self._work = self._head, self._commits
        self._context.raise_if_stopped()
        yield seat.join(self._branch)
        try:
            while (last := (yield from seat.next_order())).kind not in LAST_ORDERS:
                yield from self._obey(last)
        except (Held, Failed):
            yield from seat.withdraw()
            while (last := (yield from seat.next_order())).kind not in LAST_ORDERS:
                if last.kind == "move":
                    yield _report("raced")
            if last.kind != "landed":
                yield seat.leave()
                yield from self._drop_speculation()
                raise
        yield seat.leave()
        if last.kind == "released":
            yield from self._drop_speculation()
            raise Failed(self._context.stop or Failure("cancelled", "Stopped."))
        yield from self._tell_warnings()
        if last.kind == "at_fault":
            assert self._built and self._built.commit
            yield landing.QueueLeft()  # Others may have the branch while the cause is sought.
            return (yield from self._run_check(self._built.commit))
        yield from self._note_landing(last)
        return None

    def _obey(self, order: Order) -> Script[None]:
        if self._context.stop:  # It has withdrawn, and this order crossed that report.
            if order.kind == "move":
                yield _report("raced")
        elif order.kind == "lead":
            yield from self._lead()
        elif order.kind == "build":
            yield from self._speculate(order.commit)
        elif order.kind == "check":
            yield from self._try_check(order)
        elif order.kind == "move":
            yield from self._move_batch(order)

    def _lead(self) -> Script[None]:
        self._onto, built = None, self._built
        if built and built.commit:
            found = yield from ask(landing.CandidateRequested(self._branch, None, None))
            if found.tip == built.onto:
                yield ReportSent(built)
                return
        yield ReportSent((yield from self._build()))

    def _speculate(self, onto: str | None) -> Script[None]:
        self._onto = onto
        report = Report("blocked", onto=onto)
        with suppress(Held, Failed):  # If that is this work's own doing, it shows at the front.
            report = yield from self._build()
        yield ReportSent(report)

    def _build(self) -> Script[Report]:
        context, request = self._context, self._request
        self._head, self._commits = self._work
        self._built, self._warnings, self._may_leak = None, (), True
        commit = yield from self._candidate(None)
        yield from self._guard(commit)
        group, needs_check = context.seat.group, self._needs_check(commit)
        if needs_check:
            # Work that changes the check must pass the old one too, and could let others pass.
            compared = yield from self._check.compare(request, self._tip, commit)
            group = None if compared.restored else group
        elif context.rules.check:
            group = None  # It adds nothing, and its going unchecked must not count for others.
        self._built = Report("built", None, self._tip, commit, needs_check, group)
        return self._built

    def _try_check(self, order: Order) -> Script[None]:
        context, seat = self._context, self._context.seat
        assert order.commit
        seat.may_check, context.phase = True, "running the check"
        verdict: ReportKind = "called_off"
        with suppress(CalledOff):
            passes = yield from self._check.passes(order.commit, order.tip)
            verdict = "passed" if passes else "failed"
        seat.may_check = seat.called_off = False
        context.phase = QUEUED
        yield _report(verdict)

    def _move_batch(self, order: Order) -> Script[None]:
        assert order.commit and self._built
        is_own = order.commit == self._built.commit
        yield from self._vouch(order)
        try:
            self._has_moved = yield from self._move(order.commit, unless_checked_out=False)
        except (Held, Failed):
            yield _report("raced" if is_own or self._context.stop else "refused")
            if is_own:
                raise
            return
        yield _report("moved" if self._has_moved else "raced")
        self._races += not self._has_moved
        if self._races >= MOST_RACES:
            raise self._kept_moving()

    def _vouch(self, order: Order) -> Script[None]:
        assert order.commit and self._built
        if self._built.needs_check:
            yield from self._check.passed(order.commit, order.by)

    def _note_landing(self, order: Order) -> Script[None]:
        assert order.commit and self._built
        self._context.former[order.commit] = None
        if self._built.needs_check:
            self._checked = order.commit
        if not self._has_moved:
            yield from self._vouch(order)
            yield from ask(BatchLanded(self._branch, order.commit))

    def _warn(self, message: str) -> Script[None]:
        self._warnings += (message,)
        yield from ()

    def _tell_warnings(self) -> Script[None]:
        warnings, self._warnings = self._warnings, ()
        yield from map(WarningRaised, warnings)

    def _drop_speculation(self) -> Script[None]:
        """Copies and warnings hold only if they were made for the branch's own tip."""
        if self._onto:
            self._head, self._commits = self._work
        else:
            yield from self._tell_warnings()


def _report(kind: ReportKind) -> ReportSent:
    return ReportSent(Report(kind))
