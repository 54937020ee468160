"""People who open a shell in a run's sandbox, at any moment, and stay for any time."""

from functools import partial

from sandreel.events.shells import ShellRequested
from sandreel.events.spec import Person

PERSON = Person(login="user", host="host")


class Shells:
    def __init__(self, run):
        self._run, self._count = run, 0

    def watch(self, record):
        world = self._run.world
        if world.has_shells and self._count < 3 and self._run.site.alive and world.chance(0.04):
            self._count += 1
            world.clock.soon(partial(self._enter, f"shell-{self._count}"))

    def _enter(self, name):
        if self._run.outcome is None:
            self._run.log.post("user", ShellRequested(name, ("sh",), PERSON))
