"""Virtual time. What is due at the same moment runs in an order drawn from the seed, as in trio."""

from functools import partial
from heapq import heappop, heappush
from itertools import count

MOST_STEPS = 50_000


class Flag:
    def __init__(self, clock):
        self.is_set, self.waiters, self._clock = False, [], clock

    def set(self):
        self.is_set = True
        while self.waiters:
            self._clock.soon(self.waiters.pop())


class Clock:
    def __init__(self, random):
        self.now, self.most_steps = 0.0, MOST_STEPS
        self._random, self._ready, self._later, self._order = random, [], [], count()
        self.soon = self._ready.append

    def after(self, seconds, call):
        if seconds > 0:
            heappush(self._later, (round(self.now + seconds, 6), next(self._order), call))
        else:
            self.soon(call)

    def spawn(self, task):
        """A task is a generator. It yields seconds to sleep, or a flag to wait for."""
        self.soon(partial(self._advance, task))

    def _advance(self, task):
        wait = next(task, None)
        if wait is None:
            return
        go_on = partial(self._advance, task)
        if type(wait) is not Flag:
            self.after(wait, go_on)
        elif wait.is_set:
            self.soon(go_on)
        else:
            wait.waiters.append(go_on)

    def run(self):
        """Return whether everything came to rest."""
        ready, later, draw = self._ready, self._later, self._random.random
        for _ in range(self.most_steps):
            if not ready:
                if not later:
                    return True
                self.now = later[0][0]
                while later and later[0][0] == self.now:
                    ready.append(heappop(later)[2])
            ready.pop(int(draw() * len(ready)))()
        return False

    def drop_everything(self):
        self._ready.clear()
        self._later.clear()
