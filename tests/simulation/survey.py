"""Play many seeds, and add up what happened in them."""

import time
from collections import Counter
from dataclasses import dataclass, field

from sandreel.events.base import Record
from sandreel.events.fleet import FleetEnded
from sandreel.events.life import RunEnded
from tests.simulation.histories import histories


@dataclass
class Survey:
    counts: Counter = field(default_factory=Counter)
    seen: set = field(default_factory=set)
    """Names of event types, statuses, kinds of error and faults."""
    failures: list = field(default_factory=list)
    """For each failing seed: its number, what broke, and the command that shows it."""

    def add(self, other):
        self.counts += other.counts
        self.seen |= other.seen
        self.failures += other.failures


def survey(seeds, sweep_every, **focus):
    found, kinds, began = Survey(), set(), time.process_time()
    for seed in seeds:
        found.counts["seeds"] += 1
        for history in histories(seed, sweep=seed % sweep_every == 0, **focus):
            world = history.world
            found.counts.update(histories=1, positions=world.position, blows=len(world.struck))
            for _, _, log, what in world.story:
                if type(what) is Record:
                    kinds.add(type(what.event))
                    if type(what.event) is RunEnded:
                        outcome = what.event.outcome
                        found.seen.add(outcome.error.kind if outcome.error else outcome.status)
                    elif type(what.event) is FleetEnded and what.event.error:
                        found.seen.add(what.event.error.kind)
                elif not log and (what in world.faults):
                    found.seen.add(what)
            found.seen.update(world.struck)
            if history.violation:
                found.failures.append((seed, str(history.violation), history.command))
                break
    found.seen |= {kind.__name__ for kind in kinds}
    found.counts["seconds"] = time.process_time() - began
    return found
