"""Let a replayed script's calls return one at a time, in the order of the log."""

from collections import defaultdict
from collections.abc import Mapping

import trio

from sandreel.actors.fleet.machine import PATIENCE

Turn = tuple[str, str]
"""What is answered, and for the call of which key."""
_TICK = 0.05


class Turns:
    def __init__(self, order: Mapping[Turn, float]) -> None:
        """`order` has each turn, with the fleet's age when it came."""
        self._order = order
        self._asked: defaultdict[Turn, trio.Event] = defaultdict(trio.Event)
        self._given: defaultdict[Turn, trio.Event] = defaultdict(trio.Event)
        self._waiting = 0
        self._over = trio.Event()
        self.skipped: list[Turn] = []
        """Those for which the others waited in vain."""

    async def take(self, turn: Turn | None) -> None:
        """None comes after all others."""
        if turn:
            self.pass_on(turn)
        self._waiting += 1
        try:
            await (self._given[turn] if turn and turn in self._order else self._over).wait()
        finally:
            self._waiting -= 1

    def pass_on(self, turn: Turn) -> None:
        """Let no one wait any longer for this turn to be asked for."""
        self._asked[turn].set()

    async def give_all(self) -> None:
        for turn, age in self._order.items():
            if not await self._is_asked_for(turn, age):
                self.skipped.append(turn)
            self._given[turn].set()
            await self.settle()
        self._over.set()

    async def settle(self) -> None:
        """What one answer sets off comes before the next, as it did when runs took time."""
        from trio.testing import wait_all_tasks_blocked

        with trio.move_on_after(_TICK):
            await wait_all_tasks_blocked()

    async def _is_asked_for(self, turn: Turn, age: float) -> bool:
        # Ticks are counted, and not seconds, so that time at a breakpoint costs no patience.
        asked, waited = self._asked[turn], 0.0
        patience = 0 if self.skipped else PATIENCE
        while not asked.is_set():
            # The script may be in a sleep of its own, which cannot be longer than it was then.
            asleep = trio.lowlevel.current_statistics().seconds_to_next_deadline <= age - waited
            if self._waiting and patience <= 0 and not asleep:
                return False
            with trio.move_on_after(_TICK):
                await asked.wait()
            waited += _TICK
            patience -= _TICK if self._waiting and not asleep else 0
        return True
