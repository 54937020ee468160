"""Play a seed's histories, and tell one that went wrong."""

import traceback
from dataclasses import dataclass
from random import Random

import msgspec

from sandreel.events.base import Record
from tests.simulation import checks
from tests.simulation.fleets import Fleet
from tests.simulation.stories import Alone, Proposed, Warm
from tests.simulation.world import BLOWS, Crash, Violation, World

STORIES = (Alone,) * 6 + (Proposed,) + (Warm,) * 2 + (Fleet,)

IDLE = {"faults": {"agent does nothing": 0.8}, "rules": {"max_stalled": 2, "max_iterations": 3}}
"""Too rare to count on: an agent that changes nothing, and says nothing, twice in a row."""


@dataclass
class History:
    seed: int
    blows: dict
    world: World
    violation: Violation | None = None

    @property
    def command(self):
        blows = ",".join(f"{blow}@{position}" for position, blow in self.blows.items())
        return f"python -m tests.simulation --seed {self.seed} --blows {blows or 'none'}"

    def tell(self):
        lines = [f"Faults: {', '.join(self.world.faults) or 'none'}", "position, seconds, log, seq"]
        for position, now, log, what in self.world.story:
            if isinstance(what, Record):
                fields = msgspec.to_builtins(what.event)
                what = f"{what.seq:3} {fields.pop('type')} {_brief(fields)}"
            else:
                what = f"    ({what})"
            lines.append(
                f"{position if log else '':4} {now:9.3f} {log.name if log else '':7} {what}"
            )
        if self.violation:
            lines += [f"Broken: {self.violation}", f"To see it again: {self.command}"]
        return "\n".join(lines)


def _brief(value):
    if isinstance(value, dict):
        shown = {key: one for key, one in value.items() if one or str(one) == "0"}
        parts = (
            f"{key}=({_brief(one)})" if isinstance(one, dict) else f"{key}={_brief(one)}"
            for key, one in shown.items()
            if key not in ("settings", "limits", "argv", "env", "usage")
        )
        return " ".join(filter(lambda part: not part.endswith("=()"), parts))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_brief, value))}]"
    text = str(value)
    return repr(text[:100]) if " " in text or "\n" in text else text


def play(seed, blows, stories=STORIES, **focus):
    """`blows` maps positions to what strikes there. Up to the first, all of a seed's are alike."""
    world = World(seed, blows, **focus)
    history = History(seed, blows, world)
    try:
        _live_through(world, world.pick(*stories)(world))
        checks.at_rest(world)
    except Violation as violation:
        history.violation = violation
    except Exception:
        history.violation = Violation("ends once", f"it raised\n{traceback.format_exc()}")
    return history


def _live_through(world, story):
    while True:
        struck = len(world.struck)
        world.clock.spawn(story.live())
        try:
            if not world.clock.run():
                checks.fail("does not hang", "it goes on for ever")
        except Crash:
            world.crash()
        if len(world.struck) == struck or not all(
            log.ended.is_set or log.crashed for log in world.logs
        ):
            return


def histories(seed, sweep, **focus):
    """The seed unharmed; then struck at random, or, to `sweep`, twice at every position."""
    unharmed = play(seed, {}, **focus)
    yield unharmed
    random, positions = Random(f"blows {seed}"), unharmed.world.position

    def struck(position, blow):
        blows = {position: blow}
        while random.random() < 0.4:  # The wind-up, or the resumed run, is struck too.
            position += random.randint(1, 30)
            blows[position] = random.choice(BLOWS)
        return play(seed, blows, **focus)

    if not sweep:
        yield struck(random.randint(1, positions), random.choice(BLOWS))
        return
    for position in range(1, positions + 1):
        yield struck(position, "kill")
        yield struck(position, random.choice(BLOWS[1:]))
