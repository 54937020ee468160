"""A log in memory with its actors' inboxes and alarms: what `Bus` does, on the virtual clock."""

from collections import defaultdict, deque
from functools import partial

from sandreel.events.base import Decision, Record, TimerFired
from sandreel.events.catalog import as_reply
from sandreel.events.fleet import FleetEnded
from sandreel.events.life import RunEnded, StopRequested
from sandreel.events.values import Failure
from tests.simulation.clock import Flag
from tests.simulation.world import Violation

FULL = Failure("log", "The log cannot be written.")
_WANTED = defaultdict(dict)
"""Each machine's answers to `wants`, by type of event."""


class _Actor:
    def __init__(self, machine, carry_out):
        self.machine, self.carry_out = machine, carry_out
        self.inbox = deque()
        self.wanted = _WANTED[type(machine)]
        self.alarm = None


class Log:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.lines = []
        """What is on disk."""
        self.observers = []
        self.ended = Flag(world.clock)
        self.disk_full = self.crashed = self.power_cut = False
        self.broken = self.ended_with = None
        self._actors, self._epoch = [], world.clock.now
        self._seq, self._synced = 0, 1
        world.logs.append(self)

    def begin(self, actor, first, shells):
        """`shells` has each machine with what carries out its decisions."""
        self._actors = [_Actor(*pair) for pair in shells]
        self.post(actor, first)

    def post(self, actor, event, cause=None, reply_to=None):
        world = self.world
        if self.ended.is_set:
            if isinstance(event, Decision):
                raise Violation("ends once", f"{self.name} went on after its end, with {event}")
            return None
        self._seq += 1
        clock = round(world.clock.now - self._epoch, 6)
        record = Record(self._seq, world.time, clock, actor, event, cause, reply_to)
        if not self.disk_full:
            self.lines.append(record)
        kind = type(event)
        for one in self._actors:
            if kind is TimerFired or kind not in one.wanted:
                one.wanted[kind] = one.machine.wants(record)
            if one.wanted[kind]:
                one.inbox.append(record)
                if len(one.inbox) == 1:
                    world.clock.soon(partial(self._step, one))
        if kind is RunEnded or kind is FleetEnded:
            self.ended_with = event
            self.ended.set()
        for observer in self.observers:
            observer(record)
        breaks = self.disk_full and not self.broken
        world.step(self, record)
        if breaks:
            self.broken = FULL
            world.causes.add("log")
            self.post("log", StopRequested(FULL))
        return record

    def reply(self, actor, request, fact):
        self.post(actor, as_reply(request.event, fact), reply_to=request.seq)

    def stop(self):
        self.world.causes.add("cancelled")
        self.post("user", StopRequested(Failure("cancelled", "Stopped.")))

    def sync(self):
        self._synced = len(self.lines)

    def crash(self, power_cut):
        if self.ended.is_set or self.crashed:
            return
        self.crashed, self.power_cut = True, power_cut
        if power_cut:
            del self.lines[self.world.random.randint(self._synced, len(self.lines)) :]

    def _step(self, actor):
        record = actor.inbox[0]
        decisions = actor.machine.take(record)
        if actor.carry_out:
            actor.carry_out(record)
        for index, decision in enumerate(decisions):
            if isinstance(decision, RunEnded | FleetEnded):
                self.world.clock.spawn(self._end(actor, decisions[index:], record.seq))
                return
            if isinstance(decision, Decision):
                posted = self.post(actor.machine.actor, decision, record.seq)
                if actor.carry_out:
                    actor.carry_out(posted)
        deadline = actor.machine.deadline
        if deadline is not None and deadline != actor.alarm:
            actor.alarm = deadline
            wait = max(self._epoch + deadline - self.world.clock.now, 0)
            ring = partial(self._ring, actor.machine, deadline)
            self.world.clock.after(wait + self.world.pick(0.001, 0.02), ring)
        elif deadline is None:
            actor.alarm = None
        actor.inbox.popleft()
        if actor.inbox:
            self.world.clock.soon(partial(self._step, actor))

    def _end(self, actor, decisions, cause):
        """The last line follows every other actor's last decision."""
        while any(other.inbox for other in self._actors if other is not actor):
            yield 0
        for decision in decisions:
            self.post(actor.machine.actor, decision, cause)

    def _ring(self, machine, deadline):
        if machine.deadline == deadline:
            self.post(machine.actor, TimerFired(deadline))
