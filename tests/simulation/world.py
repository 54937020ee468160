"""All that lies outside the machines, and the luck that the seed gives it."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from random import Random

from sandreel.events.spec import RunSpec
from tests.simulation.clock import Clock
from tests.simulation.repository import Repository

EPOCH = 1_800_000_000
BLOWS = ("kill", "power", "disk", "stop")
"""kill -9; a power cut, which also takes the log's unsynced end; a full disk; Ctrl-C."""

# How likely each fault is at each chance of it, in a world that has that fault at all.
FAULTS = {
    "lose sandbox": 0.04,
    "sandbox does not start": 0.25,
    "git fails": 0.02,
    "disk fails": 0.02,
    "hook fails": 0.15,
    "git hook refuses": 0.4,
    "expression fails": 0.1,
    "command is slow": 0.15,
    "agent fails": 0.35,
    "agent is silent": 0.08,
    "agent hangs with heartbeats": 0.03,
    "all is frozen": 0.05,
    "agent stays": 0.5,
    "agent does nothing": 0.7,
    "agent makes a mess": 0.2,
    "agent writes a bug": 0.4,
    "agent installs": 0.15,
    "agent weakens the check": 0.3,
    "check is flaky": 0.2,
    "program is missing": 0.1,
    "hook holds a port": 0.7,
    "cluster is full": 0.3,
    "bad output": 0.5,
    "quota is spent": 0.25,
    "user commits": 0.4,
    "user takes a commit out": 0.4,
    "agent merges": 0.5,
    "agent resets softly": 0.4,
    "user has edits": 0.1,
    "queue is busy": 0.5,
    "script changes": 0.3,
    "commands use the network": 0.7,
    "user tells the agent": 0.6,
    "agent asks": 0.3,
}


class Crash(BaseException):
    """The process is gone."""


class Violation(BaseException):
    def __init__(self, invariant, message):
        super().__init__(f"{invariant}: {message}")
        self.invariant = invariant


@dataclass(slots=True, eq=False)
class Attempt:
    """What the agent really did in one attempt at an iteration."""

    number: int
    pieces: int = 0
    sound: bool = False
    """Its last process did its job, and so its work may land."""
    done: bool = False
    """That one, or one before it, gave the signal and did not take it back."""
    missed: bool = False
    """Its first process mentioned the signal, and ended well without giving it."""
    answer: int | None = None
    tokens: int = 0
    """The least that it has reported."""
    met_quota: bool = False
    cut_off: bool = False
    """Its process ended with no report of its usage."""
    interrupted: bool = False
    """The provider cut it short, so the next attempt may take over its pieces."""
    inherited: int = 0
    """Those of its pieces that it took over."""
    owed: int = 0
    """The pieces that the next attempt must find, as they were saved after an interruption."""
    set_aside: bool = False
    """It failed, and a retry went back to the iteration before it."""
    told: bool = False
    """A message came, so the next attempt may take over its pieces."""
    asked: bool = False
    """It stopped to ask, and its work is a draft."""
    agent: int = 0
    conversation: str | None = None
    """The conversation that this agent's next attempt must go on with, while its sandbox lasts."""


@dataclass(slots=True, eq=False)
class Task:
    """A run with its resumptions."""

    spec: RunSpec
    names: list = field(default_factory=list)
    logs: list = field(default_factory=list)
    """With `attempts`, those since it last started afresh."""
    attempts: list = field(default_factory=list)
    retried: list = field(default_factory=list)
    """The logs that a retry went on from, though they may have ended."""
    most_tokens: int = 0
    """With `most_usd`, all that its agents have ever reported."""
    most_usd: float = 0
    told: list = field(default_factory=list)
    """The ids of all messages for it. `inbox` has those that no log has yet."""
    inbox: list = field(default_factory=list)
    heard: set = field(default_factory=set)
    """Those that its latest conversation was given."""

    @property
    def latest(self):
        """The last attempt at each iteration."""
        return {attempt.number: attempt for attempt in self.attempts}

    @property
    def counted(self):
        """Of those, the ones that a result speaks of."""
        return {number: one for number, one in self.latest.items() if not one.set_aside}


class World:
    def __init__(self, seed, blows, faults=None, rules=None, settings=None):
        """`blows` maps a position to what strikes there. The rest overrules the seed."""
        self.rules, self.settings = rules or {}, settings or {}
        self.random = random = Random(seed)
        self.clock, self.repository = Clock(random), Repository()
        share, scale = random.choice((0.1, 0.25, 0.25, 0.5)), random.choice((1, 1, 2))
        self.faults = {
            name: min(rate * scale, 0.8) for name, rate in FAULTS.items() if random.random() < share
        }
        self.faults = self.faults if faults is None else faults
        self.is_focused = faults is not None
        self.has_shells = "a person enters" in faults if faults is not None else seed % 7 == 3
        self.git_hooks = "git hook refuses" in self.faults
        """Whether the workspaces have any."""
        self.unfit = {}
        """Commits of leftovers that must never land, and why."""
        self.position, self._blows = 0, blows
        self.struck = []
        self.logs, self.tasks, self.sites = [], [], {}
        self.quotas, self.queues = {}, defaultdict(list)
        self.passed = set()
        """The commits on which the check really passed."""
        self.passed_after = set()
        """Each of those, with the hooks that had run in the check's sandbox."""
        self.agent = self.check_seconds = None
        """For a story with an agent of its own, or a check of a fixed length."""
        self.is_crowd = False
        """In a crowd, agents write halves of bugs, and the script cancels a run that waits."""
        self.destroyed = self.doomed = 0
        """Pieces that went with a remote sandbox, and pieces that must never land."""
        self.causes = set()
        """The kinds of failure for which the world has given cause."""
        self.story = []
        self.forge = None
        """Set by a story that has one."""
        self._time = (None, None)

    @property
    def time(self):
        if self._time[0] != self.clock.now:
            self._time = self.clock.now, datetime.fromtimestamp(EPOCH + self.clock.now, UTC)
        return self._time[1]

    def pick(self, *choices):
        return choices[int(self.random.random() * len(choices))]

    def chance(self, rate):
        return self.random.random() < rate

    def fault(self, name, *causes):
        if name not in self.faults or self.random.random() >= self.faults[name]:
            return False
        self.causes.update(causes)
        self.tell(name)
        return True

    def moment(self):
        """With no delay at all, a fact races the actors' inboxes."""
        return self.pick(0, 0, 0.001, 0.02, 0.5)

    def about(self, seconds):
        """A time that races a timer of that length, or lies far past it."""
        return seconds + self.pick(-0.001, 0, 0.001, 0.001, 0.02, 0.02, 1e5, 1e5)

    def tell(self, text):
        self.story.append((self.position, self.clock.now, None, text))

    def step(self, log, what):
        """A position: a line has just been written, or an effect has happened and has no fact."""
        self.position += 1
        self.story.append((self.position, self.clock.now, log, what))
        if blow := self._blows.get(self.position):
            self.struck.append(blow)
            self.tell(f"*** {blow} ***")
            if blow == "disk":
                log.disk_full = True
            elif blow == "stop":
                self.clock.soon(log.stop)
            else:
                raise Crash

    def crash(self):
        for site in self.sites.values():
            site.processes.clear()
            site.die()
            if site.check:
                site.check.processes.clear()
                site.check.die()
        self.clock.drop_everything()
        self.queues.clear()
        for log in self.logs:
            log.crash(power_cut=self.struck[-1] == "power")
        self.clock.now += 60
