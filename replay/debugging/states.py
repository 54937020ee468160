"""Each actor's state at a point of a log, as the real machines give it."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.machine import MOST_NAMES, Snapshot
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandOutput
from sandreel.events.fleet import FleetEnded
from sandreel.events.life import RunEnded, RunStarted
from sandreel.events.reader import LogReader
from sandreel.replay.debugging.recompute import Replayer

State: TypeAlias = Snapshot
States: TypeAlias = dict[str, State]

_UNKNOWN: State = {"phase": "unknown: give its adapter", "waits_for": [], "deadline": None}


class Inspector:
    """Replays a log record by record, past any divergence, and says how the machines stand."""

    def __init__(self, log: Path, first: Event, adapters: Sequence[Agent] = ()) -> None:
        self.replayer = Replayer(log, first, adapters)
        self._states: States = {actor: {} for actor in self.replayer.machines}
        if isinstance(first, RunStarted):
            self._states.setdefault("agent", _UNKNOWN)
        self._stale = set(self.replayer.machines)
        self._ended = False

    def see(self, record: Record[Event]) -> list[tuple[str, Event]]:
        replayer, stale = self.replayer, self._stale
        takers = replayer.takers(record)
        made = replayer.follow(record)
        if type(record.event) is CommandOutput:  # The others only gather it.
            stale.update(("sandbox", "agent"), (actor for actor, _ in made))
        else:
            stale.update(machine.actor for machine in takers)
            stale.add(record.actor)
        if isinstance(record.event, RunEnded | FleetEnded):
            self._ended = True
            stale.update(replayer.machines)
        return made

    @property
    def states(self) -> States:
        """An actor's state is the same object for as long as nothing has touched it."""
        for actor in self._stale & self.replayer.machines.keys():
            self._states[actor] = self._read(actor)
        self._stale.clear()
        return dict(self._states)

    def _read(self, actor: str) -> State:
        machine, crash = self.replayer.machines[actor], self.replayer.crashed.get(actor)
        state = machine.snapshot()
        state["deadline"] = machine.deadline and round(machine.deadline, 6)
        # A machine is ahead of the log by what it has decided and its shell has yet to post.
        decided = islice(self.replayer.expected[actor], MOST_NAMES)
        state["about_to_post"] = [type(event).__name__ for _, event in decided]
        if crash and crash.recomputed:
            state |= {"phase": "crashed", "waits_for": [], "raised": crash.recomputed["raised"]}
        elif self._ended:
            state |= {"phase": "ended", "waits_for": [], "deadline": None}
        return state


def no_such_event(seq: int, count: int) -> UsageError:
    return UsageError(f"There is no event {seq}; this log has 1 to {count}.")


def position(log: Path, seq: int, adapters: Sequence[Agent] = ()) -> tuple[Record[Event], States]:
    inspector = None
    for record in LogReader(log):
        inspector = inspector or Inspector(log, record.event, adapters)
        inspector.see(record)
        if record.seq == seq:
            return record, inspector.states
    raise no_such_event(seq, record.seq)


def states_at(log: Path | str, seq: int, adapters: Sequence[Agent] = ()) -> States:
    """Each actor's state after event `seq`. For many positions, use a `Debugger`."""
    return position(Path(log), seq, adapters)[1]
